"""Builds a recipe's members, and takes them through pre-training and fine-tuning."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from kge_keras.committee import Committee
from kge_keras.errors import UserError
from kge_keras.graph import Graph
from kge_keras.members import SCORERS, Embedding, FactIndex
from kge_keras.ranking.evaluation import Evaluator, metrics
from kge_keras.recipes import Recipe, Stage
from kge_keras.training.loop import Progress, Trainer
from kge_keras.training.monitor import Monitor


def scorer_class(name: str) -> type[Embedding]:
    if name not in SCORERS:
        raise UserError(f"Unknown scorer {name!r}. Known: {', '.join(sorted(SCORERS))}.")
    return SCORERS[name]


class Stages:
    """The training of one recipe on one graph. It never reads the test facts."""

    def __init__(
        self, graph: Graph, recipe: Recipe, monitor: Monitor, checkpoints: Path | None = None
    ) -> None:
        self.recipe, self.monitor, self.checkpoints = recipe, monitor, checkpoints
        self.sizes = len(graph.entities), len(graph.relations)
        self.train, self.num_trained = graph.train, graph.num_trained_entities
        self.known = FactIndex.of(np.concatenate([graph.train, graph.valid]), *self.sizes)
        self.watched = np.random.default_rng(recipe.seed).permutation(graph.learnable_valid)
        self.watched = self.watched[: recipe.check_facts]

    def new_member(self, name: str) -> Embedding:
        own = self.recipe.members[name]
        return scorer_class(own.scorer)(
            *self.sizes,
            own.dim,
            reciprocal=own.reciprocal,
            regularizer=own.regularizer,
            regularization=own.regularization,
            initial_scale=own.initial_scale,
            seed=self._seed(name),
            name=name,
        )

    def pretrain(self, member: Embedding) -> Progress:
        stage = self.recipe.members[member.name]
        return self._run(member.name, Committee([member]), stage, [member.name])

    def finetune(self, committee: Committee) -> Progress:
        """Train the members together, and keep the result only if validation gains."""
        names = ["committee", *(member.name for member in committee.members)]
        return self._run("finetuning", committee, self.recipe.finetuning, names, warm=True)

    def fold_in(self, member: Embedding, facts: np.ndarray) -> None:
        """Briefly train a finished member on more facts. Nothing is left to validate it on."""
        stage, name = self.recipe.members[member.name], f"{member.name}_all_facts"
        stage = replace(
            stage, epochs=-(-stage.epochs // 4), learning_rate=stage.learning_rate / 3, decay=True
        )
        trainer = Trainer(Committee([member]), facts, self.sizes[0], stage, self._seed(name))
        trainer.run(name, None, self.monitor, self._checkpoint(name))

    def _checkpoint(self, name: str) -> Path | None:
        return self.checkpoints and self.checkpoints / f"{name}.npz"

    def _run(
        self, name: str, committee: Committee, stage: Stage, names: list[str], warm: bool = False
    ) -> Progress:
        trainer = Trainer(committee, self.train, self.num_trained, stage, self._seed(name))
        validate = self._validator(committee, names)
        return trainer.run(name, validate, self.monitor, self._checkpoint(name), warm)

    def _validator(self, committee: Committee, names: list[str]) -> Callable | None:
        """Gives the first name's MRR, and figures for all."""
        if not len(self.watched):
            return None
        evaluator = Evaluator(committee, self.known, names, self.num_trained)

        def validate() -> tuple[float, dict[str, float]]:
            ranks = evaluator.ranks(self.watched)
            each = {name: metrics(ranks[name][self.recipe.stop_on]) for name in names}
            figures = {
                f"{'validation' if name == names[0] else f'member_{name}'}/{key}": each[name][key]
                for name in names
                for key in ("mrr", "hits@1", "hits@3", "hits@10")
            }
            return each[names[0]]["mrr"], figures

        return validate

    def _seed(self, name: str) -> int:
        """A stage's seed does not depend on which other members there are."""
        return int(np.random.default_rng([self.recipe.seed, *name.encode()]).integers(2**30))
