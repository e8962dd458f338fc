"""What the rules alone can tell: why a fact is suggested, and where to look for more."""

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.members import FactIndex, Structure
from kge_keras.members.rules import END
from kge_keras.slots import questions, triples

AT_ONCE = 2048
MAX_SIFTED, MIN_PROMISE = 500_000, 0.2


def supporting_facts(structure: Structure, suggested: np.ndarray) -> list[np.ndarray]:
    """For each triple, the chain of facts along the most confident rule that implies it, if any."""
    support = [np.empty((0, 3), np.int32)] * len(suggested)
    for start in range(0, len(suggested), AT_ONCE):
        part = suggested[start : start + AT_ONCE]
        anchors, slots, answers = questions(part).T
        found = structure.apply_rules(tf.constant(anchors, tf.int32), tf.constant(slots, tf.int32))
        asked, bodies, confidence, paths = (column.numpy() for column in found)
        arrives = np.flatnonzero(paths[:, -1] == answers[asked])
        best = pd.Series(confidence[arrives], arrives).groupby(asked[arrives] % len(part)).idxmax()
        for row, place in best.items():
            hops = bodies[place] != END
            support[start + row] = triples(paths[place, :-1], bodies[place], paths[place, 1:])[hops]
    return support


def most_promising(
    structure: Structure, known: FactIndex, asked: np.ndarray, count: int
) -> np.ndarray:
    """The questions for which the most confident rules give an answer that is not known.

    Rules cost far less than scoring every entity. Questions that they leave alike go by chance.
    """
    asked = asked[np.random.default_rng(0).permutation(len(asked))[: max(count, MAX_SIFTED)]]
    promise = np.zeros(len(asked), np.float32)
    for start in range(0, len(asked), 4 * AT_ONCE):
        anchors, slots = tf.unstack(
            tf.constant(asked[start : start + 4 * AT_ONCE], tf.int32), axis=1
        )
        rows, _, confidence, paths = structure.apply_rules(anchors, slots, MIN_PROMISE)
        is_new = ~known.contains(paths[:, 0], tf.gather(slots, rows), paths[:, -1])
        np.maximum.at(promise, start + rows[is_new].numpy(), confidence[is_new].numpy())
    return asked[np.argsort(-promise, kind="stable")[:count]]
