"""The chains of known facts that speak for a triple, along the rules that were mined."""

import tensorflow as tf

from kge_keras.graph import HEAD, TAIL
from kge_keras.model import Ids
from kge_keras.model.fact_index import inverse, read
from kge_keras.model.members.rules import END, MAX_HOPS
from kge_keras.tasks.knowledge import Knowledge

CHAINS = 3
# A rule tells something if it multiplies the odds that the answer has by chance. One that is seldom
# right must do so by far.
MIN_LIFT, SELDOM, MIN_LIFT_IF_SELDOM = 3.0, 0.2, 30.0


def support(knowledge: Knowledge, triples: Ids) -> dict[str, tf.Tensor]:
    """The best few chains from each head to its tail, of different rules and with no suspect fact.

    `facts` is [triples, CHAINS, MAX_HOPS, 3] and `confidences` [triples, CHAINS]. `rules` has each
    one's directed relation and then its body, from whichever end it was found. The padding is −1,
    or a confidence of 0.
    """
    heads, relations, tails = tf.unstack(triples, 3, axis=1)
    anchors = tf.concat([heads, tails], 0)
    answers = tf.concat([tails, heads], 0)
    count = tf.size(heads)
    directed = tf.concat([2 * relations + TAIL, 2 * relations + HEAD], 0)
    found = knowledge.reasoner.apply_rules(anchors, directed)
    arrives = found[3][:, -1] == tf.gather(answers, found[0])
    asked, bodies, confidence, paths = (own[arrives] for own in found)

    is_hop, starts, ends = bodies != END, paths[:, :-1], paths[:, 1:]
    turned = tf.stack([ends, bodies // 2, starts], 2)
    facts = tf.where((bodies % 2 == HEAD)[..., None], turned, turned[..., ::-1])
    facts = tf.where(is_hop[..., None], facts, -1)
    is_kept = tells(confidence, tf.gather(chance(knowledge, directed, answers), asked))
    if knowledge.suspects:
        is_suspect = knowledge.suspects.holds(tf.reshape(facts, [-1, 3]))
        is_kept &= ~tf.reduce_any(tf.reshape(is_suspect, [-1, MAX_HOPS]) & is_hop, 1)

    # Read from the head, a rule is the same from whichever end it was found.
    is_back, lengths = asked >= count, tf.reduce_sum(tf.cast(is_hop, tf.int32), 1)
    flipped = tf.where(is_back, lengths, 0)
    facts = tf.reverse_sequence(facts, flipped, 1)
    onward = tf.where(is_back[:, None] & is_hop, inverse(bodies), bodies)
    onward = tf.cast(tf.reverse_sequence(onward, flipped, 1) + 1, tf.int64)
    rules = tf.concat([tf.gather(directed, asked)[:, None], bodies], 1)

    order = tf.argsort(confidence, direction="DESCENDING", stable=True)
    order = order[tf.gather(is_kept, order)]
    order = tf.gather(order, tf.argsort(tf.gather(asked % count, order), stable=True))
    keys, width = asked % count, 2 * knowledge.committee.num_relations + 1
    # Numbered afresh at each hop, lest they overflow.
    for hop in tf.unstack(onward, MAX_HOPS, axis=1):
        keys = tf.unique(tf.cast(keys, tf.int64) * width + hop).idx
    kinds, places = tf.unique(tf.gather(keys, order))
    order = tf.gather(
        order, tf.math.unsorted_segment_min(tf.range(tf.size(order)), places, tf.size(kinds))
    )
    rows = tf.gather(asked % count, order)
    turns = tf.range(tf.size(rows)) - tf.searchsorted(rows, rows)
    order, cells = order[turns < CHAINS], tf.stack([rows, turns], 1)[turns < CHAINS]

    def laid_out(values: tf.Tensor, padding: float, *shape: int) -> tf.Tensor:
        blank = tf.fill([count, CHAINS, *shape], tf.cast(padding, values.dtype))
        return tf.tensor_scatter_nd_update(blank, cells, tf.gather(values, order))

    return {
        "facts": laid_out(facts, -1, MAX_HOPS, 3),
        "confidences": laid_out(confidence, 0),
        "rules": laid_out(rules, -1, 1 + MAX_HOPS),
    }


def chance(knowledge: Knowledge, directed: Ids, answers: Ids) -> tf.Tensor:
    """The share of a relation's questions that have this answer, or a usual answer if more."""
    questions, usual = tf.unstack(tf.gather(read(knowledge.usual), directed), 2, axis=1)
    own = tf.cast(knowledge.known.count(answers, inverse(directed)), tf.float32) / questions
    return tf.maximum(own, usual)


def tells(confidence: tf.Tensor, chance: tf.Tensor) -> tf.Tensor:
    lift = confidence * (1 - chance) / ((1 - confidence) * chance + 1e-12)
    return lift >= tf.where(confidence < SELDOM, MIN_LIFT_IF_SELDOM, MIN_LIFT)
