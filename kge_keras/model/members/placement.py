"""Vectors for new entities, with no training.

Each fact pulls an entity's vector in some direction: the gradient of the fact's scores. A linear
map from the summed pulls to the vector is fitted on the entities that the model knows.
"""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.graph import questions
from kge_keras.model.fact_index import Ids, inverse
from kge_keras.model.newcomers import Newcomers

MAX_EXAMPLES, MAX_FACTS = 8000, 32  # entities to fit on, and facts of each
MAX_SIFTED = 500_000  # facts that those are drawn from
RIDGE = 0.2


def clues(member: Any, places: Ids, directed: Ids, answers: Ids, count: int) -> tf.Tensor:
    """[count, ·]: what their facts say of some entities. The answers are known ones."""
    others = member.entity_points(answers)[:, None]
    origin = tf.zeros_like(others)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(origin)
        as_anchor = member.paired(*member.ask_from(origin, directed), others)
    as_answer = member.ask_from(others, inverse(directed))[0].vector
    pulls = tf.math.l2_normalize(tape.gradient(as_anchor, origin) + as_answer, -1)[:, 0]
    total = tf.math.unsorted_segment_sum(pulls, places, count)
    number = tf.math.unsorted_segment_sum(tf.ones_like(pulls[:, :1]), places, count)
    return tf.concat([total / (number + 1), tf.ones_like(number)], 1)


def fit(member: Any, facts: np.ndarray) -> np.ndarray:
    """The map, by ridge regression, from some of each entity's facts."""
    rng = np.random.default_rng(0)
    asked = questions(facts[rng.permutation(len(facts))[:MAX_SIFTED]]).astype(np.int32)
    chosen = rng.permutation(np.unique(asked[:, 0]))[:MAX_EXAMPLES]
    asked = rng.permutation(asked[np.isin(asked[:, 0], chosen)])
    chosen, places, counts = np.unique(asked[:, 0], return_inverse=True, return_counts=True)
    turns = pd.Series(places).groupby(places).cumcount().to_numpy()
    is_given = turns < np.minimum((counts + 1) // 2, MAX_FACTS)[places]
    _, directed, answers = asked[is_given].T
    inputs = clues(member, places[is_given], directed, answers, len(chosen)).numpy()
    products = (inputs.T @ inputs).astype(float)
    ridge = RIDGE * np.trace(products[:-1, :-1]) / len(products) + 1e-9
    targets = inputs.T @ member.entity_points(chosen).numpy()
    return np.linalg.solve(products + ridge * np.eye(len(products)), targets).astype(np.float32)


def place(member: Any, new: Newcomers, weights: tf.Tensor) -> tf.Tensor:
    """[room, ·]. One with no facts gets the mean vector of those whose text is like its own."""
    places, directed, answers = (own[new.own_facts[2] < new.num_known] for own in new.own_facts)
    points = clues(member, places, directed, answers, new.room) @ weights
    borrowers, lenders = tf.unstack(new.alike, 2, axis=1)
    lent = member.entity_points(lenders) * new.likeness[:, None]
    lent, total = (
        tf.math.unsorted_segment_sum(own, borrowers, new.room)
        for own in (lent, new.likeness[:, None])
    )
    has_facts = tf.math.unsorted_segment_sum(tf.ones_like(places), places, new.room) > 0
    return tf.where(has_facts[:, None] | (total == 0), points, tf.math.divide_no_nan(lent, total))
