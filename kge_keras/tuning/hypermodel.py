"""The committee as a KerasTuner `HyperModel`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np

from kge_keras.errors import Diverged, UserError
from kge_keras.graph import Graph
from kge_keras.model import Committee, FactIndex, Member, scorer_class
from kge_keras.recipes import Recipe, load_recipe
from kge_keras.run.stages import Stages
from kge_keras.scoring import Evaluator, metrics
from kge_keras.training.memory import require_memory
from kge_keras.training.monitor import Monitor
from kge_keras.training.sizing import fit_to
from kge_keras.tuning.space import Space

MIN_VALID, MAX_SCORED = 20, 5000


def searchable(recipe: str | Path | Recipe) -> Recipe:
    """Its members stay, and grow no larger than the search makes them."""
    return load_recipe(recipe, {"pretraining.min_dim": 0, "pretraining.max_dim": 0})


class CommitteeHyperModel(keras_tuner.HyperModel):
    """Trains variations of a recipe, and scores each by `val_mrr`, its filtered MRR.

    Half of the validation facts stop the training and fit the members' weights; the score comes
    from the other half. The optional members, which have nothing to tune, sit the trials out.
    A tuner's `epochs` count in parts of the recipe's own: `FULL` is all.

    Args:
        graph: The facts. Its test split is not read.
        recipe: The recipe that trials vary.
        space: A search space's file; by default, the shipped one.
    """

    FULL = 9
    OBJECTIVE = keras_tuner.Objective("val_mrr", "max")

    def __init__(
        self, graph: Graph, recipe: str | Path | Recipe = "default", space: str | Path | None = None
    ) -> None:
        super().__init__()
        self.space = Space(searchable(recipe), space)
        valid = np.random.default_rng(0).permutation(graph.learnable_valid)
        if len(valid) < MIN_VALID:
            raise UserError(f"A search needs {MIN_VALID} validation facts, and has {len(valid)}.")
        self.scored, fitted = np.split(valid, [min(len(valid) // 2, MAX_SCORED)])
        self.graph = replace(graph, valid=fitted, test=graph.test[:0])
        self._known = np.concatenate([graph.train, graph.valid])
        self._readers: dict[tuple, Member] = {}  # mined once, since they learn nothing in a trial

    def build(self, hp: keras_tuner.HyperParameters) -> Committee:
        stages, members = self._stages(recipe := self.space.recipe(hp)), []
        for name, scorer in recipe.scorers.items():
            key = name, recipe.members.get(name), recipe.rules, recipe.max_hops, recipe.seed
            member = self._readers.get(key) or scorer_class(scorer).create(name, stages.context)
            if not member.is_differentiable:
                member = self._readers.setdefault(key, member).refreshed(stages.context)
            members.append(member)
        return Committee(members)

    def fit(
        self,
        hp: keras_tuner.HyperParameters,
        model: Committee,
        epochs: int = FULL,
        initial_epoch: int = 0,
        callbacks: list[keras.callbacks.Callback] | None = None,
        **_: Any,
    ) -> dict[str, float]:
        """To the callbacks, the whole training is one epoch. A diverged trial scores 0."""
        listeners = keras.callbacks.CallbackList(callbacks, model=model)
        listeners.on_train_begin()
        listeners.on_epoch_begin(epochs - 1)
        mrr = self._train(model, self.space.recipe(hp), (epochs - initial_epoch) / self.FULL)
        listeners.on_epoch_end(epochs - 1, {"val_mrr": mrr})
        listeners.on_train_end({"val_mrr": mrr})
        return {"val_mrr": mrr}

    def score(self, recipe: Recipe) -> float:
        """The `val_mrr` of a recipe trained from scratch at its full budget."""
        return self._train(Committee([*self._stages(recipe).new_members()]), recipe, 1.0)

    def _stages(self, recipe: Recipe, share: float = 1.0) -> Stages:
        recipe = fit_to(self.graph, recipe)[0]
        require_memory(self.graph, recipe)
        own = recipe.members.items()
        members = {name: replace(m, epochs=int(np.ceil(m.epochs * share))) for name, m in own}
        return Stages(self.graph, replace(recipe, members=members, optional=()), Monitor())

    def _train(self, committee: Committee, recipe: Recipe, share: float) -> float:
        stages = self._stages(recipe, share)
        try:
            committee.ensemble_weights.assign(stages.fit(committee.members).ensemble_weights)
        except Diverged:
            return 0.0
        known = FactIndex.of(self._known, *self.graph.sizes)
        ranks = Evaluator(committee, known, ["committee"], stages.num_trained).ranks(self.scored)
        return metrics(ranks["committee"]["filtered"])["mrr"]
