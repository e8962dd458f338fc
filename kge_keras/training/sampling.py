"""The tf.data pipeline that pairs facts with corrupted heads and tails."""

from typing import Any

import numpy as np
import tensorflow as tf

from kge_keras.committee import Batch
from kge_keras.recipes import Sampling
from kge_keras.slots import group

STACK_SIZE = 128  # batches made and trained on in one call, since each call has a fixed cost
# Multiplying by a prime above n permutes the numbers modulo n.
PRIMES = tf.constant(
    [2147483647, 2147483659, 2147483693, 2147483713, 2147483743, 2147483777, 2147483783], tf.int64
)


class Sampler:
    """Makes epochs of batches. An epoch holds each fact once, and depends on its seed alone.

    With several replicas, a step's facts are shared out as that many batches in a row, each with
    negatives of its own.
    """

    def __init__(
        self, facts: Any, num_entities: int, sampling: Sampling, seed: int = 0, replicas: int = 1
    ) -> None:
        facts = np.asarray(facts)
        _check(facts, num_entities)
        self.sampling, self.num_entities, self.seed = sampling, num_entities, seed
        self.num_facts, self.replicas = len(facts), replicas
        share = max(1, sampling.batch_size // replicas)
        facts = np.random.default_rng(seed).permutation(facts).astype(np.int32)
        facts = facts[np.argsort(facts[:, 1], kind="stable")]
        self.size = 1 if sampling.pool == "fact" else min(sampling.group_size, share)
        places, real = group(facts[:, 1], self.size)
        self.num_groups = len(places)
        self.groups_per_batch = min(share // self.size, self.num_groups)
        self.steps = -(-self.num_groups // (self.groups_per_batch * replicas))
        self.num_stacks = -(-self.steps // STACK_SIZE)
        self.stack_size = -(-self.steps // self.num_stacks)
        counts = np.bincount(facts[:, 1])
        self.num_slots = 2 * len(counts)
        self._facts = tf.constant(facts)
        self._starts = tf.constant(places[:, 0], tf.int64)
        self._lengths = tf.constant(real.sum(1), tf.int64)
        self._counts = tf.constant(counts, tf.int64)
        self._firsts = tf.constant(np.cumsum(counts) - counts, tf.int64)
        frequency = np.bincount(facts[:, ::2].ravel(), minlength=num_entities) / (2 * len(facts))
        mix = sampling.by_frequency
        odds = np.maximum(1 - mix + mix * frequency * num_entities, 1e-30)
        self._corrections = tf.constant(
            np.log(max(1, num_entities / sampling.negatives)) * min(sampling.correct, 1)
            - np.log(odds),
            tf.float32,
        )

    def stacks(self, epochs: tf.data.Dataset) -> tf.data.Dataset:
        """The epochs with these numbers, as pairs of a count and a stack of batches.

        Every stack has one shape; the batches past the count are padding.
        """
        return epochs.flat_map(self._epoch).prefetch(2)

    def _epoch(self, number: tf.Tensor) -> tf.data.Dataset:
        seed = tf.stack([tf.constant(self.seed, tf.int64), number])
        order_seed, mixing_seed, draw_seed = tf.unstack(tf.random.split(seed, 3))
        order = tf.random.experimental.stateless_shuffle(tf.range(self.num_groups), order_seed)
        shape = [self.num_stacks, self.stack_size * self.replicas, self.groups_per_batch]
        order = tf.pad(order, [[0, np.prod(shape) - self.num_groups]], constant_values=-1)
        order = tf.reshape(order, shape)
        mixing = tf.random.stateless_uniform([2], mixing_seed, 0, 2**31, tf.int64)

        def stack(index: tf.Tensor) -> tuple[tf.Tensor, Batch]:
            count = tf.minimum(self.steps - index * self.stack_size, self.stack_size)
            return count, self._batches(order[index], mixing, tf.random.fold_in(draw_seed, index))

        return tf.data.Dataset.range(self.num_stacks).map(stack)

    def _batches(self, groups: tf.Tensor, mixing: tf.Tensor, seed: tf.Tensor) -> Batch:
        is_real, groups = groups >= 0, tf.maximum(groups, 0)
        starts, column = tf.gather(self._starts, groups), tf.range(self.size, dtype=tf.int64)
        relations = tf.gather(self._facts, starts)[..., 1]
        first, count = (tf.gather(t, relations)[..., None] for t in (self._firsts, self._counts))
        # Shuffles each relation's facts among its groups, with no sort.
        stride = PRIMES[mixing[0] % len(PRIMES)] % count
        places = first + ((starts[..., None] + column) * stride + mixing[1]) % count
        facts = tf.gather(self._facts, places)
        in_group = column < tf.gather(self._lengths, groups)[..., None]
        entity_seed, relation_seed = tf.unstack(tf.random.split(seed, 2))
        steps = groups.shape[0]
        negatives = self._negatives(steps, entity_seed)
        corrections = tf.gather(self._corrections, negatives)
        if self.sampling.pool == "concept":
            k = self.sampling.negatives // 4
            pick = (
                first
                + tf.random.stateless_uniform(
                    [steps, self.groups_per_batch, k], relation_seed, 0, 2**31, tf.int64
                )
                % count
            )
            f = tf.gather(self._facts, pick)
            negatives = tf.concat([tf.stack([f[..., 2], f[..., 0]], 1), negatives[..., k:]], -1)
            corrections = tf.zeros_like(negatives, tf.float32)
        batches = {
            "heads": facts[..., 0],
            "relations": relations,
            "tails": facts[..., 2],
            "weights": tf.cast(in_group & is_real[..., None], tf.float32),
            "negatives": negatives,
            "corrections": corrections,
        }
        if self.sampling.rival_relations:
            wanted = [self.sampling.rival_relations]
            batches["rival_slots"] = _draw(steps, wanted, self.num_slots, relation_seed)
        return batches

    def _negatives(self, steps: int, seed: tf.Tensor) -> tf.Tensor:
        pools = [1, 1] if self.sampling.pool == "batch" else [2, self.groups_per_batch]
        wanted = self.sampling.negatives
        uniform_seed, frequency_seed = tf.unstack(tf.random.split(seed, 2))
        frequent = round(wanted * self.sampling.by_frequency)
        uniform = _draw(steps, [*pools, wanted - frequent], self.num_entities, uniform_seed)
        if not frequent:
            return uniform
        picks = _draw(steps, [*pools, frequent], 2 * len(self._facts), frequency_seed)
        ends = tf.gather(tf.reshape(self._facts, [-1]), picks // 2 * 3 + picks % 2 * 2)
        return tf.concat([uniform, ends], -1)


def corrupted_batches(
    facts: Any, num_entities: int, *, seed: int = 0, **sampling: Any
) -> tf.data.Dataset:
    """A data set for `Committee.fit`: one epoch, shuffled and corrupted afresh on every pass.

    Args:
        facts: Rows of (head, relation, tail) ids.
        num_entities: Corruptions are drawn from the ids below this.
        seed: Fixes every pass.
        **sampling: The fields of `Sampling`.
    """
    sampler = Sampler(facts, num_entities, Sampling(**sampling), seed)
    number = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1)
    batches = sampler.stacks(number).map(lambda count, stack: stack).unbatch().take(sampler.steps)
    return batches.apply(tf.data.experimental.assert_cardinality(sampler.steps))


def _draw(steps: int, shape: list[int], limit: int, seed: tf.Tensor) -> tf.Tensor:
    """Ids below `limit` for each step; each of them once, where there are no more than wanted."""
    if shape[-1] >= limit:
        return tf.broadcast_to(tf.range(limit), [steps, *shape[:-1], limit])
    return tf.random.stateless_uniform([steps, *shape], seed, 0, limit, tf.int32)


def _check(facts: np.ndarray, num_entities: int) -> None:
    if facts.ndim != 2 or facts.shape[1] != 3 or not len(facts) or facts.dtype.kind not in "iu":
        raise ValueError(
            "facts must be one or more rows of three integer ids. "
            f"Received: shape {facts.shape}, dtype {facts.dtype}"
        )
    if facts.min() < 0 or facts[:, ::2].max() >= num_entities:
        raise ValueError(f"Ids start at 0, and entity ids must be below {num_entities}.")
