"""Scores every entity as an answer, for a block of questions at a time."""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import cast

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kge_keras.committee import Committee
from kge_keras.slots import group

QUESTIONS = 512  # in a block: enough for the matrix product to run at full speed
# For each member in a block. The first outweighs the cost of a call, and the second bounds memory.
MIN_SCORES, MAX_SCORES = 2**22, 2**25
XLA_SCORES = 2**28  # in a scan: with fewer, compiling would take longer than it saves
AT_ONCE = 2  # blocks: many steps use one core, and the other block's work fills the gaps

# Tracing the members takes longer than a small scan, so a committee's scans share the result.
_scorers: weakref.WeakKeyDictionary[Committee, dict] = weakref.WeakKeyDictionary()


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
        self.members = members or _member_scores(model, anchors, slots, xla)

    @cached_property
    def committee(self) -> tf.Tensor:
        return compiled(self._model.combine, self.xla)(self.members, self.slots)


def compiled(function: Callable, xla: bool = True) -> Callable:
    graph = tf.function(function, jit_compile=True, autograph=False)
    # Calling it directly would warn of retracing.
    return (lambda *args: graph.get_concrete_function(*args)(*args)) if xla else function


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
        cost = np.mean([member.group_cost for member in self.committee.members])
        size = min(
            (2**power for power in range(most.bit_length())),
            key=lambda size: (-(-counts // size)).sum() * (size + cost),
        )
        places, real = group(questions[:, 1], size)
        groups = min(most // size, len(places))
        padding = ((0, -len(places) % groups), (0, 0))
        places, real = np.pad(places, padding, "edge"), np.pad(real, padding)
        xla = len(questions) * self.committee.num_entities > XLA_SCORES
        run = self._runner((groups, size) if xla else (None, None), questions.shape[1])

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

    def _runner(self, shape: tuple, columns: int) -> Callable:
        """XLA compiles each shape of block anew; without it, one graph serves them all."""
        model, xla = cast(Committee, weakref.proxy(self.committee)), None not in shape

        def score(anchors: tf.Tensor, slots: tf.Tensor) -> list[tf.Tensor]:
            return _member_scores(model, anchors, slots, xla)

        def reduce(questions: tf.Tensor, *members: tf.Tensor) -> list[tf.Tensor]:
            anchors, slots, *extras = tf.unstack(questions, axis=-1)
            block = Block(model, anchors, slots[:, 0], xla, list(members))
            return self.reduce(block, *(tf.reshape(column, [-1]) for column in extras))

        scorers = _scorers.setdefault(self.committee, {})
        if shape not in scorers:
            scorers[shape] = traced(score, shape, shape[:1])
        scorer, key = scorers[shape], (*shape, columns)
        if key not in self._reducers:
            scores = map(tf.TensorSpec.from_tensor, scorer.structured_outputs)
            self._reducers[key] = traced(reduce, key, *scores)
        reducer = self._reducers[key]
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


def traced(function: Callable, *inputs: tuple | tf.TensorSpec) -> Callable:
    """The graph of a function. A bare shape stands for a tensor of ids."""
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s, tf.int32) for s in inputs]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _member_scores(
    model: Committee, anchors: tf.Tensor, slots: tf.Tensor, xla: bool
) -> list[tf.Tensor]:
    scores = (compiled(m.score_all, xla and m.compiles)(anchors, slots) for m in model.members)
    return [tf.reshape(own, [-1, model.num_entities]) for own in scores]


def block_size(num_entities: int) -> int:
    wanted = np.clip(MIN_SCORES // num_entities, QUESTIONS, 4 * QUESTIONS)
    return int(np.clip(MAX_SCORES // num_entities, 1, wanted))
