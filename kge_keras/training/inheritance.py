"""Moves what a committee has learned to the ids of a changed graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kge_keras.committee import Committee
from kge_keras.errors import UserError
from kge_keras.graph import Graph
from kge_keras.graph.splits import is_among
from kge_keras.graph.updating import carried, translate
from kge_keras.members import Embedding, Structure
from kge_keras.members.rules import END, HOPS
from kge_keras.ranking.answers import Calibration
from kge_keras.recipes import Recipe

# Rules, weights and calibration are kept until this share of the facts has changed, in all.
MAX_DRIFT = 0.1


@dataclass
class Inheritance:
    """An earlier model, its graph, and the graph that follows.

    `drift` is the share of facts added or retracted since the weights were last fitted.
    """

    committee: Committee
    calibration: Calibration
    old: Graph
    new: Graph
    drift: float

    @cached_property
    def fresh(self) -> np.ndarray:
        """Which training facts need learning: the added ones, and those beside a retracted one."""
        sizes = len(self.new.entities), len(self.new.relations)
        trained = carried(self.old.learned, self.old, self.new)
        gone = trained[~is_among(trained, self.new.train, *sizes)]
        degree = np.bincount(self.new.train[:, ::2].ravel(), minlength=sizes[0])
        # A hub hardly changes with one fact, so of the two ends the smaller is relearned.
        smaller = np.where(degree[gone[:, 0]] <= degree[gone[:, 2]], gone[:, 0], gone[:, 2])
        is_beside = np.isin(self.new.train[:, ::2], smaller).any(axis=1)
        return is_beside | ~is_among(self.new.train, trained, *sizes)

    @property
    def can_refit(self) -> bool:
        """Whether the user's own validation facts, which no model has learned, are still there.
        Those that were drawn from the data have been folded in."""
        enough = max(1, len(self.old.learnable_valid) // 2)
        return "valid" not in self.new.drawn and len(self.new.learnable_valid) >= enough

    @property
    def is_spent(self) -> bool:
        """Whether the weights are out of date, and only new members could be weighed."""
        return self.drift > MAX_DRIFT and not self.can_refit

    @property
    def keeps_fit(self) -> bool:
        """Whether the weights and the calibration carry over."""
        return self.keeps_rules or not self.can_refit

    @property
    def keeps_rules(self) -> bool:
        return self.drift <= MAX_DRIFT and not (self._relations < 0).any()

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe whose members have other shapes."""
        shapes = {
            member.name: (type(member).__name__.lower(), member.dim, member.reciprocal)
            for member in self.committee.members
            if isinstance(member, Embedding)
        }
        wanted = {name: (m.scorer, m.dim, m.reciprocal) for name, m in recipe.members.items()}
        has_structure = len(shapes) < len(self.committee.members)
        if list(shapes.items()) != list(wanted.items()) or has_structure != recipe.structure:
            raise UserError(
                "An update keeps the earlier run's members, with their scorer, dim and reciprocal, "
                "and its structure setting. To change those, train without --from."
            )

    def bequeath_rows(self, member: Embedding) -> None:
        """Give a new member the rows of the labels that its predecessor was trained on."""
        old = next(own for own in self.committee.members if own.name == member.name)
        entities = translate(self.new.entities, self.old.entities)
        relations = self._slots if member.reciprocal else self._relations
        for table, source, ids in (
            (member.entities, old.entities, entities),
            (member.relations, old.relations, relations),
        ):
            table.assign(np.where(ids[:, None] >= 0, source.numpy()[ids], table.numpy()))

    def rules(self) -> pd.DataFrame | None:
        """The earlier rules whose relations remain, or None if they should be mined again."""
        structure = self.committee.members[-1]
        if not (self.keeps_rules and isinstance(structure, Structure)):
            return None
        rules, columns = structure.rule_table(), ["slot", *HOPS]
        old = rules[columns].to_numpy()
        new = _slots_of(translate(self.old.relations, self.new.relations))[old]
        rules[columns] = np.where(old == END, END, new)
        return rules[((new >= 0) | (old == END)).all(axis=1)]

    def bequeath_fit(self, committee: Committee) -> Calibration:
        """Give the new committee the earlier weights, and return the earlier calibration."""
        committee.say.assign(_rows(self.committee.say.numpy(), self._slots))
        if isinstance(structure := committee.members[-1], Structure):
            weights = self.committee.members[-1].feature_weights.numpy()
            structure.feature_weights.assign(_rows(weights, self._slots))
        own = self.calibration
        ids = dict.fromkeys(
            ("verdict", "verdict_schema", "threshold"), self._relations
        ) | dict.fromkeys(
            ("sharpness", "missing", "review", "review_schema", "answerable"), self._slots
        )
        return own._replace(**{name: _rows(getattr(own, name), ids[name]) for name in ids})

    @cached_property
    def _relations(self) -> np.ndarray:
        """Each new relation's old id, or −1."""
        return translate(self.new.relations, self.old.relations)

    @property
    def _slots(self) -> np.ndarray:
        return _slots_of(self._relations)


def _slots_of(relations: np.ndarray) -> np.ndarray:
    """Both slots of each relation; those of −1 are negative too."""
    return (2 * relations[:, None] + np.arange(2)).ravel()


def _rows(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Rows by id, and the median row for a negative id."""
    return np.concatenate([table, np.median(table, axis=0)[None]])[np.where(ids < 0, -1, ids)]
