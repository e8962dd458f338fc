"""Builds a recipe's committee, and takes it through each stage of learning."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.graph import Graph
from kge_keras.members import Embedding, FactIndex, Member, Structure, scorer_class
from kge_keras.ranking.evaluation import Evaluator, metrics
from kge_keras.ranking.say import fit_say
from kge_keras.recipes import Recipe, Stage
from kge_keras.training.loop import Trainer
from kge_keras.training.monitor import Monitor

LOGGED = ("mrr", "hits@1", "hits@3", "hits@10")
REVISION = 3  # older facts rehearsed for each fresh one, so that they are not forgotten


def _plasticity(ids: np.ndarray, fresh_ids: np.ndarray, size: int) -> tf.Tensor:
    """Each row's share of the learning rate, which grows with its share of fresh facts.

    At the full rate, a short training undoes more than it teaches, and leaves new entities with
    long, noisy rows that outrank true answers.
    """
    fresh, total = (np.bincount(part.ravel(), minlength=size) for part in (fresh_ids, ids))
    return tf.constant(np.clip((fresh / np.maximum(total, 1)) ** 2, 0.01, 0.1), tf.float32)


class Stages:
    """The training of one recipe on one graph. Only `refresh` is ever given test facts."""

    def __init__(
        self,
        graph: Graph,
        recipe: Recipe,
        monitor: Monitor,
        checkpoints: Path | None = None,
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        self.recipe, self.monitor, self.checkpoints = recipe, monitor, checkpoints
        self.strategy = strategy
        self.sizes = len(graph.entities), len(graph.relations)
        self.train, self.valid, self.concepts = graph.train, graph.learnable_valid, graph.concepts
        self.num_trained = graph.num_trained_entities
        self.known = FactIndex.of(np.concatenate([graph.train, graph.valid]), *self.sizes)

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

    def assemble(
        self, embeddings: list[Embedding], facts: np.ndarray, rules: pd.DataFrame | None = None
    ) -> Committee:
        """The embeddings, then the recipe's structure member over `facts`, if it has one."""
        members: list[Member] = list(embeddings)
        if self.recipe.structure:
            hops, seed = self.recipe.max_hops, self.recipe.seed
            members.append(Structure.of(facts, *self.sizes, self.concepts, hops, seed, rules))
        return Committee(members)

    def pretrain(self, member: Embedding) -> int:
        """Train a member alone, and return the epoch that was kept."""
        stage = self.recipe.members[member.name]
        return self._run(member.name, Committee([member]), stage, [member.name])

    def weigh(self, committee: Committee) -> None:
        if self.recipe.learn_say:
            self.monitor.say("Weighing the members on the validation facts.")
            fit_say(committee, self.valid, self.known, self.num_trained)
        if self.monitor.logs and (validate := self._validator(committee, ["committee"])):
            self.monitor.level("committee", validate()[1])

    def finetune(self, committee: Committee) -> int:
        """Train the members together. Returns the epoch that was kept: 0 if none gained."""
        names = ["committee", *(member.name for member in committee.members)]
        return self._run("finetuning", committee, self.recipe.finetuning, names, warm=True)

    def refresh(self, member: Embedding, facts: np.ndarray, is_fresh: np.ndarray, why: str) -> None:
        """Briefly teach a trained member the fresh ones among `facts`."""
        stage, name = self.recipe.members[member.name], f"{member.name}_{why}"
        fresh, older = facts[is_fresh], facts[~is_fresh]
        passes = -(-stage.epochs // 5)
        if not len(fresh) * passes:
            return
        older = np.random.default_rng(self._seed(name)).permutation(older)
        rehearsed = passes * min(REVISION * len(fresh), len(older))
        stream = np.concatenate([np.tile(fresh, (passes, 1)), np.resize(older, (rehearsed, 3))])
        stage = replace(stage, epochs=1, decay=True)
        limit = facts[:, ::2].max() + 1
        trainer = Trainer(
            Committee([member]), stream, limit, stage, self._seed(name), self.strategy
        )
        relations = _plasticity(facts[:, 1], fresh[:, 1], self.sizes[1])
        trainer.committee.optimizer.row_rates = (
            _plasticity(facts[:, ::2], fresh[:, ::2], self.sizes[0]),
            tf.repeat(relations, 2 if member.reciprocal else 1),
        )
        trainer.run(name, None, self.monitor, self._checkpoint(name))

    def _run(
        self, name: str, committee: Committee, stage: Stage, names: list[str], warm: bool = False
    ) -> int:
        seed, validate = self._seed(name), self._validator(committee, names)
        trainer = Trainer(committee, self.train, self.num_trained, stage, seed, self.strategy)
        progress = trainer.run(name, validate, self.monitor, self._checkpoint(name), warm)
        if progress.checked_epoch < stage.epochs:
            self.monitor.say(
                f"{name} stopped after {progress.checked_epoch} of {stage.epochs} epochs, since "
                "validation had ceased to gain. A higher `patience` goes on for longer."
            )
        return progress.best_epoch

    def _validator(self, committee: Committee, names: list[str]) -> Callable | None:
        """Gives the first name's MRR, and figures for all."""
        if not len(self.valid):
            return None
        facts = np.random.default_rng(0).permutation(self.valid)[: self.recipe.check_facts]
        evaluator = Evaluator(committee, self.known, names, self.num_trained)

        def validate() -> tuple[float, dict[str, float]]:
            ranks = evaluator.ranks(facts)
            each = {name: metrics(ranks[name][self.recipe.stop_on]) for name in names}
            figures = {
                f"{'validation' if name == names[0] else f'member_{name}'}/{key}": each[name][key]
                for name in names
                for key in LOGGED
            }
            return each[names[0]]["mrr"], figures

        return validate

    def _checkpoint(self, name: str) -> Path | None:
        return self.checkpoints and self.checkpoints / f"{name}.npz"

    def _seed(self, name: str) -> int:
        """A stage's seed does not depend on which other members there are."""
        return int(np.random.default_rng([self.recipe.seed, *name.encode()]).integers(2**30))
