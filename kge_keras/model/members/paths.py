"""A graph network over the anchor's neighbourhood, after NBFNet (Zhu et al., 2021)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kge_keras.graph import HEAD, Renumbering, distinct, questions, rows_of, triples
from kge_keras.io.progress import progress_bar
from kge_keras.model.fact_index import FactIndex, Ids, inverse, read
from kge_keras.model.losses import IGNORED
from kge_keras.model.member import Context, Reason
from kge_keras.model.members.linear import IDS
from kge_keras.model.members.sparse import Sparse
from kge_keras.model.members.subgraph import Subgraphs, explore, likeliest_paths
from kge_keras.model.newcomers import Newcomers, view
from kge_keras.model.tracing import traced
from kge_keras.recipes import PathSettings

NODE_INPUTS = 5
FLOOR = -12.0  # a lower log-probability counts as this
NOTABLE = 0.02  # the probability from which a path is worth showing
AT_ONCE = 32  # questions, whose states then stay in the processor's cache
TOWERS = 2  # parts of a batch, which run side by side, since most of their ops use one core
WARM_UP, PROBES = 30, 256  # steps; questions by which the neighbourhoods' size is judged
LINKED_SHARE = 0.15  # of the questions that one other fact answers: rules know those already
BY_RELATION = ("starts", "asked", "followed", "messages", "output_biases")


class Paths(Sparse):
    """Passes messages from the anchor along the facts, and reads each node's state as its chance
    of being the answer. It has no row for an entity, and learns from each training fact with that
    fact hidden. A known answer counts as certain.
    """

    FEATURES, is_optional = {"reached": 0.0, "log_share": 0.3, "share": 0.0}, True
    _is_pilot = False

    def __init__(
        self, num_entities: int, num_relations: int, sizes: list, limits: Any = (), **kwargs: Any
    ) -> None:
        super().__init__(num_entities, num_relations, sizes, **kwargs)
        self.limits = PathSettings(**dict(limits))
        self.facts = FactIndex(self.sizes[0], num_entities, num_relations)
        self.network = {
            name: self.add_weight(shape, "zeros", trainable=False, name=name)
            for name, (shape, _) in self._layout().items()
        }
        self.add_feature_weights()

    @classmethod
    def suits(cls, context: Context) -> bool:
        return 2 * len(context.facts) <= context.recipe.paths.max_degree * context.sizes[0]

    @classmethod
    def create(cls, name: str, context: Context) -> Self:
        return cls._trained(name, context, context.recipe.paths.pilot)

    def matured(self, context: Context) -> Self:
        return self._trained(self.name, context, self.limits.questions) if self._is_pilot else self

    def warm_start(self, context: Context, old_ids: Renumbering) -> Self:
        if old_ids.is_large:
            return self.handed_to(self._trained(self.name, context, self.limits.questions), old_ids)
        heir = self._untrained(self.name, context, self.limits)
        for name, own in self.network.items():
            is_by_relation = name in BY_RELATION
            heir.network[name].assign(
                rows_of(own.numpy(), old_ids.directed) if is_by_relation else own
            )
        return self.handed_to(heir, old_ids)

    def reasons(self, asked: np.ndarray, context: Context) -> Iterator[Reason]:
        """The path that a walk is likeliest to take, where the network thinks much of its end."""
        shares = self.features(*tf.constant(asked.T[:2]), asked[:, 2:])[:, -1, 0].numpy()
        rows = np.flatnonzero(shares >= NOTABLE)
        found = explore(self.facts, asked[rows], self.limits)
        for row, (entities, body) in zip(rows, likeliest_paths(found, asked[rows, 2]), strict=True):
            if len(body):
                facts = triples(entities[:-1], body, entities[1:])
                facts = facts[::-1] if asked[row, 1] % 2 == HEAD else facts
                yield Reason(row, "path", "", facts, rule=np.append(asked[row, 1], body))

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Self:
        return view(self, num_entities=new.total, facts=new.added_to(self.facts))

    @classmethod
    def _trained(cls, name: str, context: Context, most: int) -> Self:
        self = cls._untrained(name, context, limits := context.recipe.paths)
        rng = np.random.default_rng(context.recipe.seed_of(name))
        probes = tf.constant(rng.permutation(questions(context.facts))[:PROBES], tf.int32)
        allowed = limits.mean_edges * len(probes)
        while limits.edges > 1 and len(explore(self.facts, probes, limits).sources) > allowed:
            self.limits = limits = replace(limits, edges=limits.edges // 2)
        batches = _lessons(self.facts, limits, rng)
        # A pilot of nearly the whole would save nothing.
        self._is_pilot = 2 * (steps := -(-most // limits.batch_size)) < len(batches)
        self._fit(batches[:steps] if self._is_pilot else batches, rng, context.verbose)
        return self

    @classmethod
    def _untrained(cls, name: str, context: Context, limits: PathSettings) -> Self:
        facts = distinct(context.facts, *context.sizes)
        self = cls(*context.sizes, [len(facts)], vars(limits), name=name)
        self.facts.keys.assign(FactIndex.of_distinct(facts, *context.sizes).keys)
        return self

    def _layout(self) -> dict[str, tuple[tuple[int, ...], float]]:
        """Each weight's shape, and its spread before training."""
        dim, hops, directed = self.limits.dim, self.limits.hops, 2 * self.num_relations
        return {
            "starts": ((directed, dim), 1),
            "inputs": ((NODE_INPUTS, dim), 0.3),
            # A message's factor is the edge's own, plus a term of it and the question together.
            "messages": ((directed, hops * dim), 1),
            "asked": ((directed, 2 * dim), 1),
            "followed": ((directed, 2 * dim), 1),
            "pairs": ((2 * dim, hops * dim), 0.02),
            "kernels": ((hops, dim, dim), dim**-0.5),
            "biases": ((hops, dim), 0),
            "output_kernel": ((dim, dim), dim**-0.5),
            "output_biases": ((directed, dim), 0.3),
            "output": ((dim, 1), 0.1),
        }

    @tf.function(input_signature=[IDS, IDS], autograph=False)  # traced once, since that is slow
    def _of_pairs(self, anchors: Ids, directed: Ids) -> tuple[tf.Tensor, tf.Tensor]:
        weights = {name: read(own) for name, own in self.network.items()}

        def some(start: tf.Tensor, *parts: tf.TensorArray) -> tuple:
            asked = anchors[start : start + AT_ONCE], directed[start : start + AT_ONCE]
            found, logits, total = self._logits(weights, *asked, -tf.ones_like(asked[0]))
            log_share = tf.where(logits > IGNORED, logits - tf.gather(total, found.rows), 0.0)
            features = tf.ones_like(logits), tf.maximum(log_share - FLOOR, 0), tf.exp(log_share)
            own = self.key(found.rows + start, found.entities), tf.stack(features, 1)
            return start + AT_ONCE, *(
                p.write(start // AT_ONCE, v) for p, v in zip(parts, own, strict=True)
            )

        size = tf.maximum(-(-tf.size(anchors) // AT_ONCE), 1)
        empty = (tf.TensorArray(dtype, size, infer_shape=False) for dtype in (tf.int64, tf.float32))
        _, keys, values = tf.while_loop(
            lambda start, *_: start < size * AT_ONCE, some, (0, *empty), parallel_iterations=TOWERS
        )
        return tf.reshape(keys.concat(), [-1]), tf.reshape(
            values.concat(), [-1, len(self.FEATURES)]
        )

    def _logits(
        self, weights: dict, anchors: Ids, directed: Ids, hidden: Ids
    ) -> tuple[Subgraphs, tf.Tensor, tf.Tensor]:
        """The nodes, their logits, and each question's log-total, with 0 for "none of them"."""
        found = explore(self.facts, tf.stack([anchors, directed, hidden], 1), self.limits)
        count = tf.size(anchors)
        asked, hops = tf.gather(directed, found.rows), self.limits.hops
        first = self._node_inputs(found, asked, tf.gather(hidden, found.rows)) @ weights["inputs"]
        width, asked_by_edge = 2 * self.num_relations, tf.gather(asked, found.sources)
        pairs, kinds = tf.unique(asked_by_edge * width + found.directed)
        factors = _rows(weights["asked"], pairs // width) * _rows(
            weights["followed"], pairs % width
        )
        factors = factors @ weights["pairs"] + _rows(weights["messages"], pairs % width)

        states = first[:count] + _rows(weights["starts"], directed)
        kernels, biases, sizes = map(
            tf.unstack,
            (weights["kernels"], weights["biases"], tf.ensure_shape(found.sizes, [hops, 2])),
        )
        for own, kernel, bias, size in zip(
            tf.split(factors, hops, 1), kernels, biases, sizes, strict=True
        ):
            nodes, edges = tf.unstack(size)
            messages = _rows(states, found.sources[:edges]) * _rows(own, kinds[:edges])
            states = tf.concat([states, first[tf.shape(states)[0] : nodes]], 0)
            update = (
                states + tf.math.unsorted_segment_sum(messages, found.targets[:edges], nodes)
            ) @ kernel
            update *= tf.math.rsqrt(tf.reduce_mean(tf.square(update), 1, keepdims=True) + 0.01)
            states += tf.nn.relu(tf.nn.bias_add(update, bias))
        states = states @ weights["output_kernel"] + _rows(weights["output_biases"], asked)
        logits = tf.reshape(tf.nn.relu(states) @ weights["output"], [-1]) - 3

        known = found.targets[(found.sources < count) & (found.directed == asked_by_edge)]
        is_known = tf.scatter_nd(known[:, None], tf.ones_like(known), tf.shape(logits)) > 0
        logits = tf.where(is_known, IGNORED, logits)
        top = tf.math.unsorted_segment_max(tf.stop_gradient(logits), found.rows, count)
        top = tf.maximum(top, 0)
        shares = tf.exp(logits - tf.gather(top, found.rows))
        total = tf.math.unsorted_segment_sum(shares, found.rows, count) + tf.exp(-top)
        return found, logits, top + tf.math.log(total)

    def _node_inputs(self, found: Subgraphs, asked: Ids, hidden: Ids) -> tf.Tensor:
        is_anchor = tf.range(tf.size(asked)) == found.rows
        counts = (
            self.facts.count(found.entities, asked) - tf.cast(is_anchor & (hidden >= 0), tf.int32),
            self.facts.count(found.entities, inverse(asked))
            - tf.cast(found.entities == hidden, tf.int32),
        )
        columns = [tf.math.log1p(tf.cast(own, tf.float32)) for own in counts]
        columns += [tf.math.log1p(found.degrees) - 1.5, tf.math.log(found.visits + 1e-6) / 3 + 1.5]
        return tf.stack([*columns, tf.ones_like(found.visits)], 1)

    def _fit(self, batches: np.ndarray, rng: np.random.Generator, verbose: bool) -> None:
        weights = {
            name: tf.Variable(spread * rng.normal(size=shape), dtype=tf.float32)
            for name, (shape, spread) in self._layout().items()
        }
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, max(1, len(batches)), warmup_target=self.limits.learning_rate, warmup_steps=WARM_UP
        )
        optimizer = keras.optimizers.Adam(rate, global_clipnorm=1.0)
        optimizer.build(variables := [*weights.values()])

        def gradients(batch: Ids) -> list[tf.Tensor]:
            anchors, directed, answers = tf.unstack(batch, axis=1)
            with tf.GradientTape() as tape:
                own = {name: tf.convert_to_tensor(weight) for name, weight in weights.items()}
                found, logits, total = self._logits(own, anchors, directed, answers)
                is_answer = found.entities == tf.gather(answers, found.rows)
                loss = tf.reduce_sum(total) - tf.reduce_sum(tf.where(is_answer, logits, 0.0))
                loss /= self.limits.batch_size
            return tape.gradient(loss, variables)

        tower = traced(gradients, (None, 3))

        def step(batch: Ids) -> None:
            towers = zip(*map(tower, tf.unstack(batch)), strict=True)
            optimizer.apply([tf.add_n(own) for own in towers], variables)

        learn = traced(step, batches.shape[1:])
        with progress_bar(self.name, batches[..., 0].size, "questions", verbose) as bar:
            for batch in batches:
                learn(tf.constant(batch))
                bar.update(batch[..., 0].size)
        for name, own in weights.items():
            self.network[name].assign(own)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "limits": vars(self.limits).copy()}


def _lessons(index: FactIndex, limits: PathSettings, rng: np.random.Generator) -> np.ndarray:
    """Rows of (anchor, directed, answer), as [batches, towers, questions, 3]."""
    asked = questions(index.triples())
    pairs = asked[:, 0].astype(np.int64) * index.num_entities + asked[:, 2]
    _, which, links = np.unique(pairs, return_inverse=True, return_counts=True)
    chances = np.where(links[which] > 1, LINKED_SHARE, 1)
    size = min(limits.questions, max(limits.epochs * chances.sum(), min(limits.pilot, len(asked))))
    shape = -int(-size // limits.batch_size), TOWERS, -(-limits.batch_size // TOWERS), 3
    passes = [
        np.flatnonzero(rng.random(len(asked)) < chances)
        for _ in range(int(size / chances.sum()) + 1)
    ]
    order = np.concatenate([rng.permutation(own) for own in passes])
    return np.resize(asked[order] if len(order) else asked, shape).astype(np.int32)


@tf.custom_gradient
def _rows(table: tf.Tensor, ids: Ids) -> tuple:
    """`tf.gather` with a dense gradient."""
    return tf.gather(table, ids), lambda up: (
        tf.math.unsorted_segment_sum(up, ids, tf.shape(table)[0]),
        None,
    )
