"""Scores every entity, or those retrieved, as answers, for a block of questions at a time."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import joblib
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kge_keras.graph.directed import group
from kge_keras.model import Committee
from kge_keras.model.placing import has_gpu
from kge_keras.model.sharing import shared
from kge_keras.model.tracing import Traced, traced
from kge_keras.scoring.block import Block, scanned
from kge_keras.scoring.retrieval import Retriever

QUESTIONS = 512  # in a block: enough for the matrix product to run at full speed
RETRIEVED = 64  # in a block of retrieved candidates, whose rows then stay in the cache
# For each member in a block. The first outweighs the cost of a call, and the second bounds memory.
MIN_SCORES, MAX_SCORES = 2**22, 2**25
XLA_SCORES = 2**26  # of all members in a scan: with fewer, compiling costs more than it saves
GROUP_COST = 0.5  # a group's own work, in questions
GPU_SCALE = 2  # of a block: two such blocks, with all their scores, fit in 8 GB
# Blocks. Many steps use one core, and the other blocks' work fills the gaps.
AT_ONCE = int(np.clip(joblib.cpu_count() // 4, 2, 8))

# Tracing the members takes longer than a small scan, so a committee's scans share the result.
_scorers: weakref.WeakKeyDictionary[Committee, dict] = weakref.WeakKeyDictionary()


class Scan:
    """Applies `reduce(block, *extras)` to blocks of questions.

    `reduce` returns tensors, in any nest, with one row for each question. `extras` are the further
    columns of the questions. With a `retriever`, only its candidates are scored, and if the
    questions are `answered`, also the entity in their third column.
    """

    def __init__(
        self,
        committee: Committee,
        reduce: Callable,
        retriever: Retriever | None = None,
        answered: bool = False,
    ) -> None:
        self.committee, self.reduce = committee, reduce
        self.retriever, self.answered = retriever, answered
        self._reducers: dict[tuple, Traced] = {}

    def __call__(self, questions: np.ndarray, bar: tqdm | None = None) -> Any:
        """The results for one or more rows of (anchor, directed, ...), in their order."""
        blocks, scores = self._blocks(questions), len(questions) * self.committee.num_entities
        xla = not self.retriever and scores * len(self.committee.members) > XLA_SCORES
        scorer, reducer = self._graphs(questions.shape[1], xla)

        def answer(block: np.ndarray) -> list[np.ndarray]:
            given = block[..., 2].ravel() if self.answered else np.full(block[..., 0].size, -1, "i")
            found = scorer(*map(tf.constant, (block[..., 0], block[:, 0, 1], given)))
            results = reducer(tf.constant(block), *tf.nest.flatten(found))
            return [own.numpy() for own in tf.nest.flatten(results)]

        gathered: list[np.ndarray] = []
        asked = [questions[places].astype(np.int32) for places, _ in blocks]
        for results, (places, real) in zip(shared(answer, asked, AT_ONCE), blocks, strict=True):
            gathered = gathered or [
                np.empty((len(questions), *own.shape[1:]), own.dtype) for own in results
            ]
            for whole, result in zip(gathered, results, strict=True):
                whole[places[real]] = result[real.ravel()]
            if bar is not None:
                bar.update(real.sum())
        return tf.nest.pack_sequence_as(reducer.structured_outputs, gathered)

    def _blocks(self, questions: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each block's positions [groups, size], and which are real."""
        if self.retriever:  # nothing is compiled, so their shapes may differ
            groups = zip(*group(questions[:, 1], RETRIEVED), strict=True)
            return [(places[None, real], real[None, real]) for places, real in groups]
        most = block_size(self.committee.num_entities)
        counts = np.unique(questions[:, 1], return_counts=True)[1]
        sizes = (2**power for power in range(most.bit_length()))
        size = min(sizes, key=lambda size: (-(-counts // size)).sum() * (size + GROUP_COST))
        places, real = group(questions[:, 1], size)
        shape = -1, min(most // size, len(places)), size
        padding = ((0, -len(places) % shape[1]), (0, 0))
        places, real = np.pad(places, padding, "edge"), np.pad(real, padding)
        return [*zip(places.reshape(shape), real.reshape(shape), strict=True)]

    def _graphs(self, columns: int, xla: bool) -> tuple[Traced, Traced]:
        model = cast(Committee, weakref.proxy(self.committee))  # or `_scorers` would keep it alive

        def reduce(questions: tf.Tensor, *flat: tf.Tensor) -> Any:
            anchors, directed, *extras = tf.unstack(questions, axis=-1)
            found = tf.nest.pack_sequence_as(scorer.structured_outputs, flat)
            block = Block(model, (anchors, directed[:, 0]), found, xla)
            return self.reduce(block, *(tf.reshape(column, [-1]) for column in extras))

        scorers = _scorers.setdefault(self.committee, {})
        if self.retriever not in scorers:
            scan = partial(scanned, model, self.retriever)
            scorers[self.retriever] = traced(scan, (None, None), (None,), (None,))
        scorer = scorers[self.retriever]
        if (columns, xla) not in self._reducers:
            scores = map(tf.TensorSpec.from_tensor, tf.nest.flatten(scorer.structured_outputs))
            self._reducers[columns, xla] = traced(reduce, (None, None, columns), *scores)
        return scorer, self._reducers[columns, xla]

    def in_graph(self, dtypes: Any, *columns: tf.Tensor) -> Any:
        """The same for a graph that must run without Python or XLA, on one or more questions.

        `columns` are the anchors, the directed relations and any extras; `dtypes` are those of the
        results, which are matrices.
        """
        order, model = tf.argsort(columns[1], stable=True), self.committee
        anchors, directed, *extras = (tf.gather(column, order) for column in columns)
        given = extras[0] if self.answered else -tf.ones_like(anchors)
        ends = tf.searchsorted(directed, directed, "right")
        most = RETRIEVED if self.retriever else block_size(model.num_entities)

        def step(start: tf.Tensor, parts: list[tf.TensorArray]) -> tuple:
            stop = tf.minimum(ends[start], start + most)
            asked = anchors[None, start:stop], directed[start][None]
            found = scanned(model, self.retriever, *asked, given[start:stop])
            own = (column[start:stop] for column in extras)
            results = tf.nest.flatten(self.reduce(Block(model, asked, found, False), *own))
            return stop, [p.write(p.size(), r) for p, r in zip(parts, results, strict=True)]

        flat = tf.nest.flatten(dtypes)
        empty = [tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False) for dtype in flat]
        total = tf.size(directed)
        _, parts = tf.while_loop(lambda i, _: i < total, step, (0, empty), parallel_iterations=1)
        back = tf.math.invert_permutation(order)
        results = [tf.gather(tf.ensure_shape(part.concat(), [None, None]), back) for part in parts]
        return tf.nest.pack_sequence_as(dtypes, results)


def block_size(num_entities: int) -> int:
    """A power of two, so that groups of any size make blocks of one shape."""
    scale = GPU_SCALE if has_gpu() else 1
    wanted = scale * np.clip(MIN_SCORES // num_entities, QUESTIONS, 4 * QUESTIONS)
    return 2 ** int(np.log2(np.clip(scale * MAX_SCORES // num_entities, 1, wanted)))


def affordable_facts(num_entities: int, scores: int, least: int) -> int:
    """How many facts can have both of their questions ranked within so many scores."""
    return max(least, scores // (2 * num_entities))
