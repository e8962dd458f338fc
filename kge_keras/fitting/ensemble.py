"""Learns how much each member counts, for each directed relation, from validation facts."""

from collections.abc import Callable
from operator import itemgetter

import numpy as np
import tensorflow as tf

from kge_keras.fitting.named import Named
from kge_keras.fitting.regression import BATCH_SIZE, STEPS, Fitter, Prior, Regression
from kge_keras.fitting.shortlist import Shortlists, negative_log_likelihood
from kge_keras.fitting.significance import halves, is_gain, reciprocal_ranks
from kge_keras.graph import questions
from kge_keras.model import Committee, FactIndex, Ids, Member, product_of_sigmoids
from kge_keras.recipes import Ensemble
from kge_keras.scoring import Block, Evaluator, affordable_facts

# Where log σ(s + b) is a straight line for any ordinary score, so that nothing is lost to it.
STRAIGHT = -40.0
ROUGH_STEPS = STEPS // 2  # of a fit that only finds mistakes, or decides who stays
MIN_BATCH, PER_PASS = 64, 8  # few questions get small batches, so many of them in a pass


def fit_ensemble(
    committee: Committee,
    facts: np.ndarray,
    known: FactIndex,
    limit: int,
    settings: Ensemble,
    may_leave_out: bool = False,
) -> list[str]:
    """Fit the ensemble weights, and any member's feature weights, to rank `facts` well.

    If it `may_leave_out` optional members, it returns those that do not help, with no weight.

    Args:
        committee: Its members are trained, and have not seen `facts`.
        facts: Validation facts. With none, the members count equally.
        known: The training and validation facts.
        limit: Only the ids below this take part.
    """
    members = committee.members
    plain = sum(not member.FEATURES for member in members)
    _weigh_straight(committee, [1 if member.FEATURES else 1 / plain for member in members])
    if not len(facts):
        return []
    sample, useless = affordable_sample(facts, known, settings), list[str]()

    def describe(block: Block, ids: Ids) -> list[tf.Tensor]:
        return [
            block.features(member, ids) if member.FEATURES else tf.gather(scores, ids, batch_dims=1)
            for member, scores in zip(members, block.members, strict=True)
        ]

    shortlists = Shortlists(committee, sample, known, limit, describe, settings)
    for turn in reversed(range(settings.rounds)):
        fit = _fitter(committee, settings, lists := shortlists())
        if may_leave_out and not turn and any(member.is_optional for member in members):
            useless = _useless(committee, fit, lists, halves(questions(sample)))
        fit(useless, steps=ROUGH_STEPS if turn else STEPS)
    return useless


def yield_to_best(
    committee: Committee, facts: np.ndarray, known: FactIndex, limit: int, settings: Ensemble
) -> list[str]:
    """Give all weight to any member that ranks `facts` better than the committee does.

    Returns the optional members that this leaves with none.
    """
    if not len(checked := affordable_sample(facts, known, settings)[: settings.check_facts]):
        return []
    ranks = Evaluator(committee, known, num_candidates=limit).ranks(checked)
    together, *alone = (np.mean(1 / own["filtered"]) for own in ranks.values())
    if max(alone) <= together:
        return []
    _weigh_straight(committee, weights := np.eye(len(alone))[np.argmax(alone)])
    return [
        m.name for m, w in zip(committee.members, weights, strict=True) if m.is_optional and not w
    ]


def affordable_sample(facts: np.ndarray, known: FactIndex, settings: Ensemble) -> np.ndarray:
    most = min(settings.max_facts, affordable_facts(known.num_entities, settings.max_scores, 500))
    return np.random.default_rng(0).permutation(facts)[:most]


def _useless(committee: Committee, fit: Callable, lists: tuple, half: np.ndarray) -> list[str]:
    """The optional members that gain nothing, when each half is ranked by the other's weights.

    Together they must beat a fit without them, and each must be missed when it is taken away.
    """
    members = committee.members
    optional = [member.name for member in members if member.is_optional]

    def terms(silent: list[str]) -> dict[str, np.ndarray]:
        """Each member's term of the log-product."""
        found = np.zeros((len(members), len(half), lists[2].shape[1] + 1), np.float32)
        for is_held in (half == 0, half == 1):
            fit(silent, np.flatnonzero(~is_held), ROUGH_STEPS)
            directed, values, _ = tf.nest.map_structure(itemgetter(is_held), lists)
            weights = committee.ensemble_weights_of(directed)
            own = [m.FEATURES and tf.gather(m.feature_weights.value, directed) for m in members]
            for at, scores in enumerate(_scores(members, [*map(tf.constant, values)], own)):
                found[at, is_held] = product_of_sigmoids([scores], weights[:, at : at + 1])
        return {member.name: own for member, own in zip(members, found, strict=True)}

    def ranks(parts: dict[str, np.ndarray], without: str = "") -> np.ndarray:
        scores = np.sum([own for name, own in parts.items() if name != without], axis=0)
        return reciprocal_ranks(scores, np.exp(lists[2]))

    together = ranks(everyone := terms([]))
    useless = [name for name in optional if not is_gain(together - ranks(everyone, name))]
    is_better = useless != optional and is_gain(together - ranks(terms(optional)))
    return useless if is_better else optional


def _scores(members: list[Member], values: list, by_feature: list) -> list[tf.Tensor]:
    return [
        tf.reduce_sum(own * weights[..., None], 1) if member.FEATURES else own
        for member, own, weights in zip(members, values, by_feature, strict=True)
    ]


def _fitter(committee: Committee, settings: Ensemble, lists: tuple) -> Callable:
    """Gives `fit`, which sets the weights from any rows of these shortlists, with some members
    kept silent."""
    directed, values, log_weights = lists
    members, plain = committee.members, sum(not member.FEATURES for member in committee.members)
    starts, scales = list[dict](), []
    for member, own in zip(members, values, strict=True):
        if member.FEATURES:
            weight, shift, centre, spread = 1.0, -6.0, 0.0, 1.0
        else:  # members score on different scales, so each is measured from its best wrong answers
            weight, shift, centre = 2 / plain, -1.0, np.median(own[:, 2])
            spread = max(own[:, 1:].std(axis=1).mean(), 1e-12)
        scales.append((centre, spread))
        starts.append({"w": (weight, 0), "a": (1, 0), "b": (shift, None)})
    centre, spread = np.array(scales, np.float32).T
    named = {
        f"{m.name}/{key}": own[key] for key in "wab" for m, own in zip(members, starts, strict=True)
    }
    named |= {f"{m.name}/{key}": (own, None) for m in members for key, own in m.FEATURES.items()}
    priors = {key: Prior(start, settings.shrinkage, least) for key, (start, least) in named.items()}

    def unpack(fitted: Named, heard: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        w, a, b = (fitted.select(f"{m.name}/{name}" for m in members) for name in "wab")
        own = [m.FEATURES and fitted.select(f"{m.name}/{n}" for n in m.FEATURES) for m in members]
        return tf.stack([w * heard, a / spread, b - a / spread * centre], -1), own

    def loss(
        fitted: Named, values: list[tf.Tensor], log_weights: tf.Tensor, heard: tf.Tensor
    ) -> tf.Tensor:
        weights, by_feature = unpack(fitted, heard)
        scores = _scores(members, values, by_feature)
        log_share = -negative_log_likelihood(product_of_sigmoids(scores, weights), log_weights)
        return (1 - tf.exp(settings.focus * log_share)) / settings.focus

    # A few questions can all be got right, and the weights would then grow without bound.
    regression = Regression(
        "directed", priors, max(0.1, settings.few_questions / len(directed) - 0.1)
    )
    size = int(np.clip(len(directed) // PER_PASS, MIN_BATCH, BATCH_SIZE))
    fitter = Fitter(regression, loss, committee.num_relations, min(size, len(directed)))

    def fit(silent: list[str], rows: np.ndarray | None = None, steps: int = STEPS) -> None:
        heard = np.array([member.name not in silent for member in members], np.float32)
        data = [values, log_weights, np.tile(heard, (len(directed), 1))]
        weights, by_feature = unpack(fitter(directed, data, rows, steps), heard)
        committee.ensemble_weights.assign(weights)
        for member, own in zip(members, by_feature, strict=True):
            if member.FEATURES:
                member.feature_weights.assign(own)

    return fit


def _weigh_straight(committee: Committee, weights: np.ndarray | list[float]) -> None:
    """Make the committee rank by a weighted sum of scores."""
    rows = np.array([[weight, 1, STRAIGHT] for weight in weights], np.float32)
    committee.ensemble_weights.assign(np.broadcast_to(rows, committee.ensemble_weights.shape))
