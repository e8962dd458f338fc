"""What an update keeps of an earlier run."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kge_keras.errors import UserError
from kge_keras.graph import Graph, Renumbering, is_among, rows_of
from kge_keras.graph.updating import carried, following, share_changed, succeeding, translate
from kge_keras.io import migration
from kge_keras.model import Committee
from kge_keras.recipes import Recipe
from kge_keras.run.run import Run
from kge_keras.tasks.calibration import carried_over, to_arrays
from kge_keras.tasks.feedback import sharpened
from kge_keras.tasks.knowledge import Calibration

# Rules, weights and calibration are kept until this share of the facts has changed, in all.
MAX_DRIFT = 0.1


@dataclass
class WarmStart:
    """An earlier run, and the graph that follows its own.

    `drift` is the share of facts added or retracted since the weights were last fitted.
    """

    run: Run
    new: Graph
    drift: float

    @cached_property
    def old_ids(self) -> Renumbering:
        relations = translate(self.new.relations, self.run.graph.relations)
        is_large = self.drift > MAX_DRIFT or bool((relations < 0).any())
        entities = translate(self.new.entities, self.run.graph.entities)
        return Renumbering(entities, relations, is_large)

    @cached_property
    def fresh(self) -> np.ndarray:
        """Which training facts need learning: the added ones, and those beside a retracted one."""
        sizes, train = self.new.sizes, self.new.train
        trained = carried(self.run.graph.learned, self.run.graph, self.new)
        gone = trained[~is_among(trained, train, *sizes)]
        degree = np.bincount(train[:, ::2].ravel(), minlength=sizes[0])
        # A hub hardly changes with one fact, so of the two ends the smaller is relearned.
        smaller = np.where(degree[gone[:, 0]] <= degree[gone[:, 2]], gone[:, 0], gone[:, 2])
        return np.isin(train[:, ::2], smaller).any(axis=1) | ~is_among(train, trained, *sizes)

    @property
    def can_refit(self) -> bool:
        """Whether the user's own validation facts, which no model has learned, are still there.
        Those that were drawn from the data have been folded in."""
        enough = max(1, len(self.run.graph.learnable_valid) // 2)
        return "valid" not in self.new.drawn and len(self.new.learnable_valid) >= enough

    @property
    def keeps_fit(self) -> bool:
        """Whether the weights and the calibration carry over."""
        return not (self.old_ids.is_large and self.can_refit)

    def hand_fit_to(self, committee: Committee) -> Calibration:
        """Give the new committee the earlier weights, and return the earlier calibration, with
        what any new decisions teach."""
        weights = self.run.committee.ensemble_weights.numpy()
        committee.ensemble_weights.assign(rows_of(weights, self.old_ids.directed))
        decided = replace(self.run.graph, decisions=self.new.decisions).decided
        calibration = self.run.calibration
        if len(self.new.decisions):
            calibration = sharpened(self.run.knowledge, decided("accept"), decided("reject"))
        fitted = migration.without_stand_ins(to_arrays(calibration))
        return carried_over(fitted, committee, self.old_ids)


def plan_update(graph: Graph, run: Run, recipe: Recipe) -> tuple[Graph, WarmStart | None]:
    """The graph to train on, and what it keeps: nothing, if the members must start afresh."""
    before, now = (
        [own.encoder, *own.scorers.items(), *((m.dim, m.reciprocal) for m in own.members.values())]
        for own in (run.recipe, recipe)
    )
    if before != now:
        raise UserError(
            "An update keeps the earlier run's members, with their scorer, dim and reciprocal, "
            "and its structure setting and encoder. To change those, train without --from."
        )
    graph = following(graph, run.graph)
    drift = run.metrics["drift"] + share_changed(graph, run.graph)
    earlier = WarmStart(run, succeeding(graph, run.graph, recipe.seed), drift)
    if drift <= MAX_DRIFT or earlier.can_refit:
        return earlier.new, earlier
    note = (
        f"{drift:.0%} of the facts have changed since the members were weighed. That needs facts "
        "which they have never learned, so they are trained afresh."
    )
    return replace(graph, notes=(*graph.notes, note)), None
