"""The known facts that speak for a suggested one."""

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.members import Structure
from kge_keras.members.rules import END
from kge_keras.slots import questions, triples

AT_ONCE = 2048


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
