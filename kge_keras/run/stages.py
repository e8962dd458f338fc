"""The stages of learning, and their order. `train` and `tune` both go through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from kge_keras.fitting.ensemble import affordable_sample, fit_ensemble, yield_to_best
from kge_keras.fitting.second_look import with_second_look
from kge_keras.graph import Graph
from kge_keras.graph.descriptions import Descriptions
from kge_keras.model import Committee, Context, FactIndex, Member, scorer_class
from kge_keras.model.sharing import sharing
from kge_keras.recipes import Recipe, Stage
from kge_keras.scoring import Evaluator, metrics
from kge_keras.training.loop import Trainer
from kge_keras.training.monitor import Monitor

LOGGED = ("mrr", "hits@1", "hits@3", "hits@10")
REPLAY = 3  # older facts replayed for each fresh one, so that they are not forgotten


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
        self.strategy = strategy or tf.distribute.get_strategy()
        self.graph, self.described = graph, Descriptions(graph, monitor.verbose)
        self.context = self._context(graph.train)
        self.valid, self.num_trained = graph.learnable_valid, graph.num_trained_entities
        self.known = FactIndex.of(np.concatenate([graph.train, graph.valid]), *graph.sizes)
        self.left_out: list[str] = []  # the optional members that did not help
        self.best_epochs: dict[str, int] = {}  # of fine-tuning, 0 if none gained

    def new_members(self) -> Iterator[Member]:
        """One at a time, so that none takes up memory while those before it are trained."""
        for name, scorer in self.recipe.scorers.items():
            yield scorer_class(scorer).create(name, self.context)

    def fit(self, members: Iterable[Member], on_weighed: Callable = lambda _: None) -> Committee:
        """Train new members alone, weigh them, and then train them together."""
        trained = []
        for member in members:
            if member.is_differentiable:
                name = member.name
                self._run(name, Committee([member]), self.recipe.members[name], [name])
            trained.append(member)
        committee = self.weighed(trained)
        if self.recipe.finetuning.epochs:
            on_weighed(committee)
            self.finetune(committee)
        return committee

    def finetune(self, committee: Committee) -> None:
        names = ["committee", *(member.name for member in committee.members)]
        trainee = committee.with_members(committee.members)  # which keeps the optimizer to itself
        self._run("finetuning", trainee, self.recipe.finetuning, names, warm=True)

    def fold_in(self, committee: Committee) -> Committee:
        """The committee, once it has also learned the facts that were held out by seed."""
        self.monitor.say("Folding the held-out facts in.")
        facts = self.graph.learned
        context = self._context(facts)
        is_new = np.arange(len(facts)) >= len(self.graph.train)
        members = (member.refreshed(context) for member in committee.members)
        refreshed = [self.refresh(member, facts, is_new, "all_facts") for member in members]
        return committee.with_members(refreshed)

    def weighed(self, members: list[Member]) -> Committee:
        """The committee of these trained members, and of the optional ones that help them."""
        recipe, members = self.recipe, [member for member in members if not member.reranks]
        tried = recipe.candidates * (len(self.valid) >= recipe.ensemble.min_facts)
        for name in (n for n in tried if n not in {"second_look", *(m.name for m in members)}):
            if (kind := scorer_class(name)).suits(self.context):
                self.monitor.say(f"Preparing the {name} member.")
                members.append(kind.create(name, self.context))
        committee, self.left_out = Committee(members), []
        if recipe.learn_say:
            self.monitor.say("Weighing the members on the validation facts.")
            fitted_on = self.valid, self.known, self.num_trained, recipe.ensemble
            self.left_out = fit_ensemble(committee, *fitted_on, may_leave_out=True)
            kept = [member for member in members if member.name not in self.left_out]
            committee = committee.with_members(kept) if self.left_out else committee
            if (members := [member.matured(self.context) for member in kept]) != kept:
                fit_ensemble(committee := Committee(members), *fitted_on)
            if beaten := yield_to_best(committee, *fitted_on):
                committee = committee.with_members([m for m in members if m.name not in beaten])
                self.left_out += beaten
        sample = affordable_sample(self.valid, self.known, recipe.ensemble)
        if "second_look" in tried and len(sample) >= recipe.ensemble.second_look_facts:
            committee = with_second_look(committee, self.context, self.valid, self.known)
            self.left_out += [] if committee.reranker() else ["second_look"]
        if self.monitor.logs and (validate := self._validator(committee, ["committee"])):
            with sharing(None):  # only the chief has logs
                self.monitor.level("committee", validate()[1])
        return committee

    def refresh(self, member: Member, facts: np.ndarray, is_fresh: np.ndarray, why: str) -> Member:
        """Briefly teach a trained member the fresh ones among `facts`."""
        stage, name = self.recipe.members.get(member.name), f"{member.name}_{why}"
        if not (stage and stage.epochs and member.is_differentiable and is_fresh.any()):
            return member
        fresh, passes, seed = facts[is_fresh], -(-stage.epochs // 5), self.recipe.seed_of(name)
        older = np.random.default_rng(seed).permutation(facts[~is_fresh])
        replayed = passes * min(REPLAY * len(fresh), len(older))
        stream = np.concatenate([np.tile(fresh, (passes, 1)), np.resize(older, (replayed, 3))])
        stage = replace(stage, epochs=1, decay=True)
        limit = facts[:, ::2].max() + 1
        trainer = self._trainer(Committee([member]), stream, limit, stage, seed)
        trainer.committee.optimizer.row_rates = member.row_rates(
            _plasticity(facts[:, ::2], fresh[:, ::2], member.num_entities),
            _plasticity(facts[:, 1], fresh[:, 1], member.num_relations),
        )
        trainer.run(name, None, self.monitor, self._checkpoint(name))
        return member

    def _context(self, facts: np.ndarray) -> Context:
        """A member that reads facts takes each as certain, so it gets none that is doubtful."""
        sure = facts[~self.graph.is_doubtful(facts)] if len(self.graph.weights) else facts
        return Context(sure, self.graph.concepts, self.graph.sizes, self.recipe, self.described)

    def _trainer(
        self, committee: Committee, facts: np.ndarray, limit: int, stage: Stage, seed: int
    ) -> Trainer:
        weights = self.graph.weights_of(facts)
        return Trainer(committee, facts, limit, stage, seed, self.strategy, weights)

    def _run(
        self, name: str, committee: Committee, stage: Stage, names: list[str], warm: bool = False
    ) -> None:
        seed, validate = self.recipe.seed_of(name), self._validator(committee, names)
        trainer = self._trainer(committee, self.graph.train, self.num_trained, stage, seed)
        progress = trainer.run(name, validate, self.monitor, self._checkpoint(name), warm)
        if progress.checked_epoch < stage.epochs:
            self.monitor.say(
                f"{name} stopped after {progress.checked_epoch} of {stage.epochs} epochs, since "
                "validation had ceased to gain. A higher `patience` goes on for longer."
            )
        self.best_epochs[name] = progress.best_epoch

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
