"""Learns how much each member counts, for each slot, from validation facts."""

import numpy as np
import tensorflow as tf

from kge_keras.committee import Committee, product_of_sigmoids
from kge_keras.members import FactIndex, Structure
from kge_keras.members.structure import FEATURES
from kge_keras.ranking.evaluation import Evaluator
from kge_keras.ranking.fitting import fit_shrunk, floats
from kge_keras.ranking.scan import Block, affordable_facts
from kge_keras.ranking.shortlist import Shortlists, surprise

MAX_FACTS, MAX_CHECKED = 20_000, 4000
MAX_SCORES = 2 * 10**9  # ranked in one round
ROUNDS = 2  # the second sees the mistakes of the first
SHRINKAGE = 30.0
# The loss is 1 − p to this power. Like a reciprocal rank it is bounded, so hopeless questions do
# not set the weights.
FOCUS = 0.3
# Where log σ(s + b) is a straight line for any ordinary score, so that nothing is lost to it.
STRAIGHT = -40.0


def fit_say(
    committee: Committee, facts: np.ndarray, known: FactIndex, num_candidates: int | None = None
) -> None:
    """Fit `committee.say`, and a structure member's feature weights, to rank `facts` well.

    Args:
        committee: Its members are trained, and have not seen `facts`.
        facts: Validation facts. With none, the members count equally.
        known: The training and validation facts.
        num_candidates: Only the ids below this take part.
    """
    members = committee.members
    structure = next((member for member in members if isinstance(member, Structure)), None)
    others = [i for i, member in enumerate(members) if member is not structure]
    committee.say.assign(
        _straight([1 if m is structure else 1 / len(others) for m in members], committee)
    )
    if not len(facts):
        return
    most = min(MAX_FACTS, affordable_facts(committee.num_entities, MAX_SCORES, 500))
    sample = np.random.default_rng(0).permutation(facts)[:most]

    def describe(block: Block, candidates: tf.Tensor) -> tf.Tensor:
        columns = [tf.gather(block.members[i], candidates, batch_dims=1)[:, None] for i in others]
        if structure:
            columns.append(structure.features(block.anchors, block.slots, candidates))
        return tf.concat(columns, 1)

    limit = num_candidates or committee.num_entities
    shortlists = Shortlists(committee, sample, known, limit, describe)
    for _ in range(ROUNDS):
        _fit(committee, structure, others, *shortlists())
    _yield_to_a_better_member(committee, sample[:MAX_CHECKED], known, limit)


def _fit(
    committee: Committee,
    structure: Structure | None,
    others: list[int],
    slots: np.ndarray,
    values: np.ndarray,
    log_weights: np.ndarray,
) -> None:
    count, num_slots = len(committee.members), 2 * committee.num_relations
    # Members score on different scales, so each is measured from its best wrong answers.
    centre, spread = np.zeros(count, np.float32), np.ones(count, np.float32)
    scores = values[:, : len(others)]
    centre[others] = np.median(scores[..., 2], axis=0)  # after the answer and the anchor
    spread[others] = np.maximum(scores[..., 1:].std(axis=2).mean(axis=0), 1e-12)
    start = np.tile([0, 0, -6.0], (count, 1))  # log w, log a and b
    start[others] = np.log(2 / len(others)), 0, -1

    def unpack(coefficients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        free = tf.reshape(coefficients[:, : 3 * count], [-1, count, 3])
        weight, slope = tf.exp(free[..., 0]), tf.exp(free[..., 1]) / spread
        say = tf.stack([weight, slope, free[..., 2] - slope * centre], -1)
        return say, coefficients[:, 3 * count :]

    def loss(coefficients: tf.Tensor, values: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
        say, feature_weights = unpack(coefficients)
        scores = tf.unstack(values[:, : len(others)], axis=1)
        if structure:
            own = tf.reduce_sum(values[:, len(others) :] * feature_weights[..., None], 1)
            scores.insert(committee.members.index(structure), own)
        log_share = -surprise(product_of_sigmoids(scores, say), log_weights)
        return (1 - tf.exp(FOCUS * log_share)) / FOCUS

    origin = [*start.ravel(), *(FEATURES.values() if structure else ())]
    fitted = fit_shrunk(loss, origin, slots, num_slots, [values, log_weights], SHRINKAGE)
    say, feature_weights = unpack(tf.constant(fitted))
    committee.say.assign(say)
    if structure:
        structure.feature_weights.assign(feature_weights)


def _yield_to_a_better_member(
    committee: Committee, facts: np.ndarray, known: FactIndex, limit: int
) -> None:
    """If one member alone ranks the facts better than the committee, give it the whole say."""
    ranks = Evaluator(committee, known, num_candidates=limit).ranks(facts)
    together, *alone = (np.mean(1 / own["filtered"]) for own in ranks.values())
    if max(alone) > together:
        committee.say.assign(_straight(np.eye(len(alone))[np.argmax(alone)], committee))


def _straight(weights: np.ndarray | list[float], committee: Committee) -> np.ndarray:
    """The say under which the committee ranks by a weighted sum of scores."""
    say = [[weight, 1, STRAIGHT] for weight in weights]
    return np.broadcast_to(floats(say), committee.say.shape)
