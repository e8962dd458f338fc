"""Scores every entity as an answer, for a block of questions at a time."""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kge_keras.graph.directed import group
from kge_keras.model import Committee
from kge_keras.model.tracing import Traced, traced
from kge_keras.scoring.block import Block, scanned

QUESTIONS = 512  # in a block: enough for the matrix product to run at full speed
# For each member in a block. The first outweighs the cost of a call, and the second bounds memory.
MIN_SCORES, MAX_SCORES = 2**22, 2**25
XLA_SCORES = 2**26  # of all members in a scan: with fewer, compiling costs more than it saves
GROUP_COST = 0.5  # a group's own work, in questions
AT_ONCE = 2  # blocks: many steps use one core, and the other block's work fills the gaps

# Tracing the members takes longer than a small scan, so a committee's scans share the result.
_scorers: weakref.WeakKeyDictionary[Committee, Traced] = weakref.WeakKeyDictionary()


class Scan:
    """Applies `reduce(block, *extras)` to blocks of questions.

    `reduce` returns tensors, in any nest, with one row for each question. `extras` are the further
    columns of the questions.
    """

    def __init__(self, committee: Committee, reduce: Callable) -> None:
        self.committee, self.reduce = committee, reduce
        self._reducers: dict[tuple, Callable] = {}

    def __call__(self, questions: np.ndarray, bar: tqdm | None = None) -> Any:
        """The results for one or more rows of (anchor, directed, ...), in their order."""
        most = block_size(self.committee.num_entities)
        counts = np.unique(questions[:, 1], return_counts=True)[1]
        sizes = (2**power for power in range(most.bit_length()))
        size = min(sizes, key=lambda size: (-(-counts // size)).sum() * (size + GROUP_COST))
        places, real = group(questions[:, 1], size)
        groups = min(most // size, len(places))
        padding = ((0, -len(places) % groups), (0, 0))
        places, real = np.pad(places, padding, "edge"), np.pad(real, padding)
        scores = len(questions) * self.committee.num_entities * len(self.committee.members)
        run = self._runner(questions.shape[1], xla=scores > XLA_SCORES)

        def answer(start: int) -> tuple[np.ndarray, Any]:
            block, keep = places[start : start + groups], real[start : start + groups].ravel()
            results = run(questions[block].astype(np.int32))
            return block.ravel()[keep], tf.nest.map_structure(lambda r: r.numpy()[keep], results)

        first = answer(0)  # alone, since it may trace
        samples = tf.nest.flatten(first[1])
        gathered = [np.empty((len(questions), *own.shape[1:]), own.dtype) for own in samples]
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            rest = pool.map(answer, range(groups, len(places), groups))
            for rows, results in chain([first], rest):
                for whole, result in zip(gathered, tf.nest.flatten(results), strict=True):
                    whole[rows] = result
                if bar is not None:
                    bar.update(len(rows))
        finally:
            pool.shutdown(cancel_futures=True)
        return tf.nest.pack_sequence_as(first[1], gathered)

    def _runner(self, columns: int, xla: bool) -> Callable:
        model = cast(Committee, weakref.proxy(self.committee))  # or `_scorers` would keep it alive

        def reduce(questions: tf.Tensor, *flat: tf.Tensor) -> Any:
            anchors, directed, *extras = tf.unstack(questions, axis=-1)
            found = tf.nest.pack_sequence_as(scorer.structured_outputs, flat)
            block = Block(model, (anchors, directed[:, 0]), found, xla)
            return self.reduce(block, *(tf.reshape(column, [-1]) for column in extras))

        if self.committee not in _scorers:
            _scorers[self.committee] = traced(partial(scanned, model), (None, None), (None,))
        scorer = _scorers[self.committee]
        if (columns, xla) not in self._reducers:
            scores = map(tf.TensorSpec.from_tensor, tf.nest.flatten(scorer.structured_outputs))
            self._reducers[columns, xla] = traced(reduce, (None, None, columns), *scores)
        reducer = self._reducers[columns, xla]

        def run(block: np.ndarray) -> Any:
            found = scorer(tf.constant(block[..., 0]), tf.constant(block[:, 0, 1]))
            return reducer(tf.constant(block), *tf.nest.flatten(found))

        return run


def scan_in_graph(committee: Committee, reduce: Callable, dtypes: Any, *columns: tf.Tensor) -> Any:
    """`Scan` for a graph that must run without Python or XLA, on one or more questions.

    `columns` are the anchors, the directed relations and any extras; `dtypes` are those of the
    results, which are matrices.
    """
    order = tf.argsort(columns[1], stable=True)
    anchors, directed, *extras = (tf.gather(column, order) for column in columns)
    ends, most = tf.searchsorted(directed, directed, "right"), block_size(committee.num_entities)

    def step(start: tf.Tensor, parts: list[tf.TensorArray]) -> tuple:
        stop = tf.minimum(ends[start], start + most)
        asked = anchors[None, start:stop], directed[start][None]
        block = Block(committee, asked, scanned(committee, *asked), False)
        results = tf.nest.flatten(reduce(block, *(column[start:stop] for column in extras)))
        return stop, [part.write(part.size(), r) for part, r in zip(parts, results, strict=True)]

    flat = tf.nest.flatten(dtypes)
    empty = [tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False) for dtype in flat]
    total = tf.size(directed)
    _, parts = tf.while_loop(lambda i, _: i < total, step, (0, empty), parallel_iterations=1)
    back = tf.math.invert_permutation(order)
    results = [tf.gather(tf.ensure_shape(part.concat(), [None, None]), back) for part in parts]
    return tf.nest.pack_sequence_as(dtypes, results)


def block_size(num_entities: int) -> int:
    """A power of two, so that groups of any size make blocks of one shape."""
    wanted = np.clip(MIN_SCORES // num_entities, QUESTIONS, 4 * QUESTIONS)
    return 2 ** int(np.log2(np.clip(MAX_SCORES // num_entities, 1, wanted)))


def affordable_facts(num_entities: int, scores: int, least: int) -> int:
    """How many facts can have both of their questions ranked within so many scores."""
    return max(least, scores // (2 * num_entities))
