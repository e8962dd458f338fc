"""Trains one stage: compiled multi-step calls, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kge_keras.errors import Diverged, UserError
from kge_keras.io.progress import progress_bar
from kge_keras.io.storage import load_arrays, save_arrays
from kge_keras.model import Committee
from kge_keras.model.losses import LOSSES
from kge_keras.model.multistep import MultiStep
from kge_keras.recipes import Stage
from kge_keras.training.distribution import copy_weights, from_every_replica, is_chief, mirrored
from kge_keras.training.monitor import Monitor
from kge_keras.training.optimizers import OPTIMIZERS
from kge_keras.training.sampling import Sampler

CHECKPOINT_SECONDS = 30
CHECKPOINT_SHARE = 0.05  # of the time at most, so a large table is saved less often
# Compiling takes longer than a brief training does without it. A step costs as much as so many
# facts, at least. With many entities only XLA is sure not to copy a table.
XLA_FACTS, STEP_COST, XLA_ENTITIES = 50_000, 64, 10_000


class Progress(NamedTuple):
    """What early stopping has seen. The position in the data is the optimizer's step count."""

    checked_epoch: int = -1
    best_epoch: int = 0
    best_mrr: float = -1.0
    finished: bool = False
    best_weights: tuple[np.ndarray, ...] = ()


class Trainer:
    """Drives `Committee.train_step` through a stage, many batches in each call."""

    def __init__(
        self,
        committee: Committee,
        facts: np.ndarray,
        num_entities: int,
        stage: Stage,
        seed: int = 0,
        strategy: tf.distribute.Strategy | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self.stage, self.strategy = stage, strategy or tf.distribute.get_strategy()
        self.original, self.committee = committee, mirrored(committee, self.strategy)
        replicas = self.strategy.num_replicas_in_sync
        self.sampler = Sampler(facts, num_entities, stage, seed, replicas, weights)
        rate, steps = stage.learning_rate, max(1, stage.epochs * self.sampler.steps)
        if stage.decay:
            rate = keras.optimizers.schedules.PolynomialDecay(rate, steps, rate / 100)
        options = {"margin": stage.margin} if stage.loss == "margin" else {}
        with self.strategy.scope():
            self.committee.compile(
                optimizer=OPTIMIZERS[stage.optimizer](rate),
                loss=LOSSES[stage.loss](temperature=stage.temperature, **options),
                relation_loss=stage.relation_loss,
            )
            self.committee.optimizer.build(self.committee.trainable_weights)
        self.progress = Progress()
        self._calls: tf.data.Iterator | None = None
        work = max(stage.epochs * len(facts), STEP_COST * steps)
        jit = work >= XLA_FACTS or committee.num_entities >= XLA_ENTITIES
        self._steps = MultiStep(self.committee, self.strategy, jit)

    @property
    def position(self) -> tuple[int, int]:
        """Whole epochs done, and steps done in the next."""
        return divmod(self._steps_done, self.sampler.steps)

    @property
    def _steps_done(self) -> int:
        return int(self.committee.optimizer.iterations.numpy())

    def epoch(self, on_call: Callable[[], None] = lambda: None) -> float:
        """Train to the end of the current epoch, and return its mean loss."""
        epoch, step = self.position
        done = step // self.sampler.steps_per_call
        if self._calls is None:
            epochs = tf.data.Dataset.counter(epoch)
            self._calls = iter(self.sampler.multi_batches(epochs).skip(done))
        self.committee.reset_metrics()
        for _ in range(done, self.sampler.num_calls):
            loss = float(self._steps(*next(self._calls)))
            if not math.isfinite(loss):
                names = ", ".join(member.name for member in self.committee.members)
                raise Diverged(
                    f"Training {names} stopped in epoch {epoch + 1}: the loss became {loss}. "
                    f"Try a learning_rate below {self.stage.learning_rate:g}."
                )
            on_call()
        return loss

    def run(
        self,
        name: str,
        validate: Callable[[], tuple[float, dict[str, float]]] | None,
        monitor: Monitor,
        checkpoint: Path | None = None,
        warm: bool = False,
    ) -> Progress:
        """Train until the stage ends, and keep the weights with the best validation MRR.

        Args:
            name: The stage's name in logs.
            validate: Gives the MRR to watch, and figures to log. With none, all epochs run.
            monitor: Is told of progress.
            checkpoint: The file to continue from, if it exists, and to save to.
            warm: The weights are already trained, so they compete with the later ones.
        """
        if checkpoint and checkpoint.exists():
            self._restore(checkpoint)
        where = self._steps_done + self.progress.checked_epoch
        if len(set(from_every_replica(self.strategy, where))) > 1:
            raise UserError("To resume on several hosts, each must be able to read the run folder.")
        save_at = time.monotonic() + CHECKPOINT_SECONDS

        def on_call() -> None:
            nonlocal save_at
            bar.update(self._steps_done / self.sampler.steps - bar.n)
            if (start := time.monotonic()) > save_at:
                self._save(checkpoint)
                spent = time.monotonic() - start
                save_at = start + spent + max(CHECKPOINT_SECONDS, spent / CHECKPOINT_SHARE)

        try:
            with progress_bar(name, self.stage.epochs, "epochs", monitor.verbose) as bar:
                while not self.progress.finished:
                    epoch, step = self.position
                    if not step and epoch > self.progress.checked_epoch:
                        figures = self._check(epoch, validate if epoch or warm else None)
                        monitor.scalars(name, epoch, figures)
                        if figures:
                            note = f"best validation MRR {self.progress.best_mrr:.3f}"
                            bar.set_postfix_str(note, refresh=False)
                        continue
                    start = time.perf_counter()
                    loss = self.epoch(on_call)
                    speed = self.sampler.num_facts / (time.perf_counter() - start)
                    monitor.scalars(name, epoch + 1, {"loss": loss, "facts_per_second": speed})
                bar.total = bar.n  # stopping early is finishing
        except KeyboardInterrupt:
            self._save(checkpoint)
            raise
        self._save(checkpoint)
        weights = self.committee.trainable_weights
        for weight, best in zip(weights, self.progress.best_weights, strict=False):
            weight.assign(best)
        copy_weights(self.committee, self.original)
        return self.progress

    def _check(self, epoch: int, validate: Callable | None) -> dict[str, float]:
        stage, figures = self.stage, {}
        every = max(1, math.ceil(stage.epochs / stage.checks))
        progress = self.progress._replace(checked_epoch=epoch, finished=epoch >= stage.epochs)
        if validate and (epoch % every == 0 or progress.finished):
            copy_weights(self.committee, self.original)
            mrr, figures = validate()
            mrr = from_every_replica(self.strategy, mrr)[0]
            if mrr > progress.best_mrr:
                weights = tuple(weight.numpy() for weight in self.committee.trainable_weights)
                progress = progress._replace(best_epoch=epoch, best_mrr=mrr, best_weights=weights)
            elif epoch - progress.best_epoch >= stage.patience * every:
                progress = progress._replace(finished=True)
        self.progress = progress  # in one go, so that an interrupt finds it whole
        return figures

    def _save(self, checkpoint: Path | None) -> None:
        if checkpoint and is_chief(self.strategy):
            *counters, best = self.progress
            state = [variable.numpy() for variable in self._variables(self.progress.finished, best)]
            save_arrays(checkpoint, np.array([*counters, len(best)], np.float64), *best, *state)

    def _restore(self, checkpoint: Path) -> None:
        counters, *arrays = load_arrays(checkpoint).values()
        checked, best_epoch, mrr, finished, num_best = counters
        best, state = tuple(arrays[: int(num_best)]), arrays[int(num_best) :]
        self.progress = Progress(int(checked), int(best_epoch), float(mrr), bool(finished), best)
        for variable, value in zip(self._variables(bool(finished), best), state, strict=True):
            variable.assign(value)

    def _variables(self, finished: bool, best: tuple) -> list:
        """The variables that a checkpoint must hold besides the best weights."""
        weights = self.committee.trainable_weights
        if finished:
            return [] if best else weights
        return weights + self.committee.optimizer.variables
