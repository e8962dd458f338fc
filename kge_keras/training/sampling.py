"""The tf.data pipeline that pairs facts with corrupted heads and tails."""

from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from kge_keras.graph.directed import group
from kge_keras.model.multistep import MultiBatch, prefetched
from kge_keras.recipes import Sampling

STEPS_PER_CALL = 128  # batches made and trained on in one call, since each call has a fixed cost
# Multiplying by a prime above n permutes the numbers modulo n.
PRIMES = 2**31 + np.array([-1, 11, 45, 65, 95, 129, 135], np.int64)


class Sampler:
    """Makes epochs of batches. An epoch holds each fact once, and depends on its seed alone.

    With several replicas, a step's facts are shared out as that many batches in a row, each with
    negatives of its own.
    """

    def __init__(
        self,
        facts: Any,
        num_entities: int,
        sampling: Sampling,
        seed: int = 0,
        replicas: int = 1,
        weights: Any = None,
        most_per_call: int = STEPS_PER_CALL,
    ) -> None:
        facts = np.asarray(facts)
        _check(facts, num_entities, weights)
        self.sampling, self.num_entities, self.seed = sampling, num_entities, seed
        self.num_facts, self.replicas = len(facts), replicas
        share = max(1, sampling.batch_size // replicas)
        order = np.random.default_rng(seed).permutation(len(facts))
        order = order[np.argsort(facts[order, 1], kind="stable")]
        facts = facts[order].astype(np.int32)
        self._weights = None if weights is None else tf.constant(np.asarray(weights, "f")[order])
        self.size = 1 if sampling.pool == "fact" else min(sampling.group_size, share)
        places, real = group(facts[:, 1], self.size)
        self.num_groups = len(places)
        self.groups_per_batch = min(share // self.size, self.num_groups)
        self.steps = -(-self.num_groups // (self.groups_per_batch * replicas))
        self.num_calls = -(-self.steps // most_per_call)
        self.steps_per_call = -(-self.steps // self.num_calls)
        counts = np.bincount(facts[:, 1])
        self.num_relations = len(counts)
        self._facts = tf.constant(facts)
        self._starts = tf.constant(places[:, 0], tf.int64)
        self._lengths = tf.constant(real.sum(1), tf.int64)
        self._counts = tf.constant(counts, tf.int64)
        self._firsts = tf.constant(np.cumsum(counts) - counts, tf.int64)
        self._uses_everyone = sampling.negatives >= num_entities
        # A drawn entity stands for 1 over the number of times that it is expected in a pool.
        frequency = np.bincount(facts[:, ::2].ravel(), minlength=num_entities) / (2 * len(facts))
        self._frequent = round(sampling.negatives * sampling.by_frequency)
        expected = self._frequent * frequency + (sampling.negatives - self._frequent) / num_entities
        corrections = -np.log(np.maximum(expected, 1e-30)) * (not self._uses_everyone)
        self._corrections = tf.constant(corrections, tf.float32)

    def multi_batches(self, epochs: tf.data.Dataset) -> tf.data.Dataset:
        """The epochs with these numbers, as pairs of a count and a multi-step batch.

        Each has one shape; the batches past the count are padding.
        """
        return prefetched(epochs.flat_map(self._epoch))

    def _epoch(self, number: tf.Tensor) -> tf.data.Dataset:
        seed = tf.stack([tf.constant(self.seed, tf.int64), number])
        order_seed, mixing_seed, draw_seed = tf.unstack(tf.random.split(seed, 3))
        order = tf.random.experimental.stateless_shuffle(tf.range(self.num_groups), order_seed)
        shape = [self.num_calls, self.steps_per_call * self.replicas, self.groups_per_batch]
        order = tf.pad(order, [[0, np.prod(shape) - self.num_groups]], constant_values=-1)
        order = tf.reshape(order, shape)
        mixing = tf.random.stateless_uniform([2], mixing_seed, 0, 2**31, tf.int64)

        def several(index: tf.Tensor) -> tuple[tf.Tensor, MultiBatch]:
            count = tf.minimum(self.steps - index * self.steps_per_call, self.steps_per_call)
            return count, self._batches(order[index], mixing, tf.random.fold_in(draw_seed, index))

        return tf.data.Dataset.range(self.num_calls).map(several)

    def _batches(self, groups: tf.Tensor, mixing: tf.Tensor, seed: tf.Tensor) -> MultiBatch:
        is_real, groups = groups >= 0, tf.maximum(groups, 0)
        starts, column = tf.gather(self._starts, groups), tf.range(self.size, dtype=tf.int64)
        relations = tf.gather(self._facts, starts)[..., 1]
        first, count = (tf.gather(t, relations)[..., None] for t in (self._firsts, self._counts))
        # Shuffles each relation's facts among its groups, with no sort.
        stride = tf.gather(PRIMES, mixing[0] % len(PRIMES)) % count
        places = first + ((starts[..., None] + column) * stride + mixing[1]) % count
        facts = tf.gather(self._facts, places)
        in_group = column < tf.gather(self._lengths, groups)[..., None]
        entity_seed, relation_seed = tf.unstack(tf.random.split(seed, 2))
        steps = groups.shape[0]
        negatives = self._negatives(steps, entity_seed)
        batches = {
            "heads": facts[..., 0],
            "relations": relations,
            "tails": facts[..., 2],
            "weights": tf.cast(in_group & is_real[..., None], tf.float32),
            "negatives": negatives,
            "corrections": tf.gather(self._corrections, negatives),
        }
        if self._weights is not None:
            batches["weights"] *= tf.gather(self._weights, places)
        if self.sampling.rival_relations:
            wanted, limit = self.sampling.rival_relations, self.num_relations
            rivals = _draw([steps, wanted], limit, relation_seed, wanted >= limit)
            batches["rival_relations"] = rivals
        return batches

    def _negatives(self, steps: int, seed: tf.Tensor) -> tf.Tensor:
        pools = [steps, *((1, 1) if self.sampling.pool == "batch" else (2, self.groups_per_batch))]
        uniform_seed, frequency_seed = tf.unstack(tf.random.split(seed, 2))
        shape = [*pools, self.sampling.negatives - self._frequent]
        uniform = _draw(shape, self.num_entities, uniform_seed, self._uses_everyone)
        if self._uses_everyone:
            return uniform
        picks = _draw([*pools, self._frequent], 2 * self.num_facts, frequency_seed)
        ends = tf.gather(tf.reshape(self._facts, [-1]), picks // 2 * 3 + picks % 2 * 2)
        return tf.concat([uniform, ends], -1)


def corrupted_batches(
    facts: Any, num_entities: int, *, seed: int = 0, weights: Any = None, **sampling: Any
) -> tf.data.Dataset:
    """A data set for `Committee.fit`: one epoch, shuffled and corrupted afresh on every pass.

    Args:
        facts: Rows of (head, relation, tail) ids.
        num_entities: Corruptions are drawn from the ids below this.
        seed: Fixes every pass.
        weights: A confidence from 0 to 1 for each fact, which scales its loss.
        **sampling: The fields of `Sampling`.
    """
    sampler = partial(Sampler, facts, num_entities, Sampling(**sampling), seed, weights=weights)
    whole, numbers = sampler(), tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    batches = whole.multi_batches(numbers.take(1)).map(lambda count, several: several)
    batches = batches.unbatch().take(whole.steps)
    batches = batches.apply(tf.data.experimental.assert_cardinality(whole.steps))
    # `fit` takes the epochs as they are made, unless the data set has been changed in some way.
    batches.in_calls = cache(lambda size: sampler(most_per_call=size).multi_batches(numbers))
    return batches


def _draw(shape: list[int], limit: int, seed: tf.Tensor, each_once: bool = False) -> tf.Tensor:
    """Random ids below `limit`, or along the last axis, each of them once."""
    if each_once:
        return tf.broadcast_to(tf.range(limit), [*shape[:-1], limit])
    return tf.random.stateless_uniform(shape, seed, 0, limit, tf.int32)


def _check(facts: np.ndarray, num_entities: int, weights: Any) -> None:
    if facts.ndim != 2 or facts.shape[1] != 3 or not len(facts) or facts.dtype.kind not in "iu":
        raise ValueError(
            "facts must be one or more rows of three integer ids. "
            f"Received: shape {facts.shape}, dtype {facts.dtype}"
        )
    if facts.min() < 0 or facts[:, ::2].max() >= num_entities:
        raise ValueError(f"Ids start at 0, and entity ids must be below {num_entities}.")
    if weights is not None and np.shape(weights) != (len(facts),):
        raise ValueError(f"weights must have one for each fact. Received: {np.shape(weights)}")
