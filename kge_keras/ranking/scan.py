"""Scores every entity as an answer, for a block of questions at a time."""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import chain
from typing import cast

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kge_keras.committee import Committee, product_of_sigmoids
from kge_keras.ranking.tracing import Traced, compiled, traced
from kge_keras.slots import group

QUESTIONS = 512  # in a block: enough for the matrix product to run at full speed
# For each member in a block. The first outweighs the cost of a call, and the second bounds memory.
MIN_SCORES, MAX_SCORES = 2**22, 2**25
XLA_SCORES = 2**26  # of all members in a scan: with fewer, compiling costs more than it saves
GROUP_COST = 0.5  # a group's own work, in questions
AT_ONCE = 2  # blocks: many steps use one core, and the other block's work fills the gaps

# Tracing the members takes longer than a small scan, so a committee's scans share the result.
_scorers: weakref.WeakKeyDictionary[Committee, Traced] = weakref.WeakKeyDictionary()
_combine = compiled(product_of_sigmoids)


class Block:
    """Groups of questions, with anchors [groups, size] and slots [groups], and their scores.

    Its attributes are flat: one entry, or one row of scores over all entities, for each question.
    `xla` tells whether work on the scores is worth compiling.
    """

    def __init__(
        self,
        model: Committee,
        anchors: tf.Tensor,
        slots: tf.Tensor,
        xla: bool = False,
        members: list[tf.Tensor] | None = None,
    ) -> None:
        self.anchors, self.slots = tf.reshape(anchors, [-1]), tf.repeat(slots, tf.shape(anchors)[1])
        self.xla, self._model = xla, model
        self.members = members or _member_scores(model, anchors, slots)

    @cached_property
    def committee(self) -> tf.Tensor:
        return _combine(self.members, self._model.say_of(self.slots), xla=self.xla)


class Scan:
    """Applies `reduce(block, *extras)` to blocks of questions.

    `reduce` returns a list of tensors with one row for each question. `extras` are the further
    columns of the questions.
    """

    def __init__(self, committee: Committee, reduce: Callable) -> None:
        self.committee, self.reduce = committee, reduce
        self._reducers: dict[tuple, Callable] = {}

    def __call__(self, questions: np.ndarray, bar: tqdm | None = None) -> list[np.ndarray]:
        """The results for one or more rows of (anchor, slot, ...), in their order."""
        most = block_size(self.committee.num_entities)
        counts = np.unique(questions[:, 1], return_counts=True)[1]
        size = min(
            (2**power for power in range(most.bit_length())),
            key=lambda size: (-(-counts // size)).sum() * (size + GROUP_COST),
        )
        places, real = group(questions[:, 1], size)
        groups = min(most // size, len(places))
        padding = ((0, -len(places) % groups), (0, 0))
        places, real = np.pad(places, padding, "edge"), np.pad(real, padding)
        scores = len(questions) * self.committee.num_entities * len(self.committee.members)
        run = self._runner(questions.shape[1], xla=scores > XLA_SCORES)

        def answer(start: int) -> tuple[np.ndarray, list[np.ndarray]]:
            block, keep = places[start : start + groups], real[start : start + groups].ravel()
            results = run(questions[block].astype(np.int32))
            return block.ravel()[keep], [result.numpy()[keep] for result in results]

        first = answer(0)  # alone, since it may trace
        gathered = [np.empty((len(questions), *r.shape[1:]), r.dtype) for r in first[1]]
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            for rows, results in chain(
                [first], pool.map(answer, range(groups, len(places), groups))
            ):
                for whole, result in zip(gathered, results, strict=True):
                    whole[rows] = result
                if bar is not None:
                    bar.update(len(rows))
        finally:
            pool.shutdown(cancel_futures=True)
        return gathered

    def _runner(self, columns: int, xla: bool) -> Callable:
        model = cast(Committee, weakref.proxy(self.committee))  # or `_scorers` would keep it alive

        def reduce(questions: tf.Tensor, *members: tf.Tensor) -> list[tf.Tensor]:
            anchors, slots, *extras = tf.unstack(questions, axis=-1)
            block = Block(model, anchors, slots[:, 0], xla, list(members))
            return self.reduce(block, *(tf.reshape(column, [-1]) for column in extras))

        if self.committee not in _scorers:
            _scorers[self.committee] = traced(partial(_member_scores, model), (None, None), (None,))
        scorer = _scorers[self.committee]
        if (columns, xla) not in self._reducers:
            scores = map(tf.TensorSpec.from_tensor, scorer.structured_outputs)
            self._reducers[columns, xla] = traced(reduce, (None, None, columns), *scores)
        reducer = self._reducers[columns, xla]
        return lambda block: reducer(
            tf.constant(block), *scorer(tf.constant(block[..., 0]), tf.constant(block[:, 0, 1]))
        )


def scan_in_graph(
    committee: Committee, reduce: Callable, dtypes: list[tf.DType], *columns: tf.Tensor
) -> list[tf.Tensor]:
    """`Scan` for a graph that must run without Python or XLA, on one or more questions.

    `columns` are the anchors, the slots and any extras; `dtypes` are those of the results,
    which are matrices.
    """
    order = tf.argsort(columns[1], stable=True)
    anchors, slots, *extras = (tf.gather(column, order) for column in columns)
    ends, most = tf.searchsorted(slots, slots, side="right"), block_size(committee.num_entities)

    def step(start: tf.Tensor, parts: list[tf.TensorArray]) -> tuple:
        stop = tf.minimum(ends[start], start + most)
        block = Block(committee, anchors[None, start:stop], slots[start][None])
        results = reduce(block, *(column[start:stop] for column in extras))
        return stop, [part.write(part.size(), r) for part, r in zip(parts, results, strict=True)]

    empty = [tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False) for dtype in dtypes]
    _, parts = tf.while_loop(
        lambda start, _: start < tf.size(slots), step, (0, empty), parallel_iterations=1
    )
    back = tf.math.invert_permutation(order)
    return [tf.gather(tf.ensure_shape(part.concat(), [None, None]), back) for part in parts]


def block_size(num_entities: int) -> int:
    """A power of two, so that groups of any size make blocks of one shape."""
    wanted = np.clip(MIN_SCORES // num_entities, QUESTIONS, 4 * QUESTIONS)
    return 2 ** int(np.log2(np.clip(MAX_SCORES // num_entities, 1, wanted)))


def _member_scores(model: Committee, anchors: tf.Tensor, slots: tf.Tensor) -> list[tf.Tensor]:
    return [
        tf.reshape(m.score_all(anchors, slots), [-1, model.num_entities]) for m in model.members
    ]


def affordable_facts(num_entities: int, scores: int, least: int) -> int:
    """How many facts can have both of their questions ranked within so many scores."""
    return max(least, scores // (2 * num_entities))
