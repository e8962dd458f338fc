"""Scores every entity as an answer, for a block of questions at a time."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kge_keras.committee import Committee
from kge_keras.losses import IGNORED
from kge_keras.slots import group

MAX_QUESTIONS = 512  # in a block: enough for the matrix product to run at full speed
MAX_SCORES = 2**25  # for each member in a block, which bounds the memory
XLA_SCORES = 2**25  # in a scan: with fewer, compiling would take longer than it saves
GROUP_COST = 16  # a group's own work, in questions


class Block:
    """Groups of questions, with anchors [groups, size] and slots [groups], and their scores.

    Its attributes are flat: one entry, or one row of scores over all entities, for each question.
    `xla` tells whether work on the scores is worth compiling.
    """

    def __init__(self, model: Committee, anchors: tf.Tensor, slots: tf.Tensor, xla: bool) -> None:
        self.anchors, self.slots = tf.reshape(anchors, [-1]), tf.repeat(slots, tf.shape(anchors)[1])
        self.xla, self._model = xla, model
        scores = (compiled(m.score_all, xla and m.compiles)(anchors, slots) for m in model.members)
        self.members = [tf.reshape(own, [-1, model.num_entities]) for own in scores]

    @cached_property
    def committee(self) -> tf.Tensor:
        return compiled(self._model.combine, self.xla)(self.members, self.slots)


def compiled(function: Callable, xla: bool) -> Callable:
    return tf.function(function, jit_compile=True, autograph=False) if xla else function


def hide(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """Put the candidates in rows of (question, entity) out of the running."""
    return tf.tensor_scatter_nd_update(scores, pairs, tf.fill(tf.shape(pairs)[:1], IGNORED))


class Scan:
    """Applies `reduce(block, *extras)` to blocks of questions.

    `reduce` returns a list of tensors with one row for each question. `extras` are the further
    columns of the questions.
    """

    def __init__(self, committee: Committee, reduce: Callable) -> None:
        self.committee, self.reduce = committee, reduce
        self._functions: dict[tuple, Callable] = {}

    def __call__(self, questions: np.ndarray, bar: tqdm | None = None) -> list[np.ndarray]:
        """The results for one or more rows of (anchor, slot, ...), in their order."""
        most = _block_size(self.committee.num_entities)
        counts = np.unique(questions[:, 1], return_counts=True)[1]
        size = min(
            (2**power for power in range(most.bit_length())),
            key=lambda size: (-(-counts // size)).sum() * (size + GROUP_COST),
        )
        places, real = group(questions[:, 1], size)
        # A group may take as much memory as several questions: TransR projects every entity.
        groups = int(np.clip(most // max(size, GROUP_COST), 1, len(places)))
        padding = ((0, -len(places) % groups), (0, 0))
        places, real = np.pad(places, padding, "edge"), np.pad(real, padding)
        xla = len(questions) * self.committee.num_entities > XLA_SCORES
        run = self._function((groups, size) if xla else (None, None), questions.shape[1])

        gathered: list[np.ndarray] = []
        for start in range(0, len(places), groups):
            block, keep = places[start : start + groups], real[start : start + groups].ravel()
            results = [result.numpy() for result in run(questions[block].astype(np.int32))]
            gathered = gathered or [
                np.empty((len(questions), *r.shape[1:]), r.dtype) for r in results
            ]
            for whole, result in zip(gathered, results, strict=True):
                whole[block.ravel()[keep]] = result[keep]
            if bar is not None:
                bar.update(int(keep.sum()))
        return gathered

    def _function(self, shape: tuple, columns: int) -> Callable:
        """XLA compiles each shape of block anew; without it, one graph serves them all."""

        def run(questions: tf.Tensor) -> list[tf.Tensor]:
            anchors, slots, *extras = tf.unstack(questions, axis=-1)
            block = Block(self.committee, anchors, slots[:, 0], xla=None not in shape)
            return self.reduce(block, *(tf.reshape(column, [-1]) for column in extras))

        if (*shape, columns) not in self._functions:
            signature = [tf.TensorSpec([*shape, columns], tf.int32)]
            self._functions[*shape, columns] = tf.function(run, signature, autograph=False)
        return self._functions[*shape, columns]


def scan_in_graph(
    committee: Committee, reduce: Callable, dtypes: list[tf.DType], *columns: tf.Tensor
) -> list[tf.Tensor]:
    """`Scan` for a graph that must run without Python or XLA, on one or more questions.

    `columns` are the anchors, the slots and any extras; `dtypes` are those of the results,
    which are matrices.
    """
    order = tf.argsort(columns[1], stable=True)
    anchors, slots, *extras = (tf.gather(column, order) for column in columns)
    ends, most = tf.searchsorted(slots, slots, side="right"), _block_size(committee.num_entities)

    def step(start: tf.Tensor, parts: list[tf.TensorArray]) -> tuple:
        stop = tf.minimum(ends[start], start + most)
        block = Block(committee, anchors[None, start:stop], slots[start][None], xla=False)
        results = reduce(block, *(column[start:stop] for column in extras))
        return stop, [part.write(part.size(), r) for part, r in zip(parts, results, strict=True)]

    empty = [tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False) for dtype in dtypes]
    _, parts = tf.while_loop(
        lambda start, _: start < tf.size(slots), step, (0, empty), parallel_iterations=1
    )
    back = tf.math.invert_permutation(order)
    return [tf.gather(tf.ensure_shape(part.concat(), [None, None]), back) for part in parts]


def _block_size(num_entities: int) -> int:
    return int(np.clip(MAX_SCORES // num_entities, 1, MAX_QUESTIONS))
