"""Whether a triple is true, fitted on held-out facts and false triples of every kind."""

import numpy as np
import tensorflow as tf
from scipy.special import expit

from kge_keras.fitting import Named, Prior, Regression
from kge_keras.graph import HEAD, TAIL, questions
from kge_keras.graph.corruption import Corrupter
from kge_keras.model import Committee, Ids, log_sigmoid
from kge_keras.tasks.knowledge import EVIDENCE, NATS, Calibration, Knowledge, violation_priors

AGREES_FROM = 1 / 10.25  # a member agrees with what it ranks in its top ten, however 1/10 rounds
MIN_FALSE = 3000  # of a kind: on a small graph, each fact is changed several times
SHRINKAGE = 5.0
# What a kind of false triple weighs, where the true ones weigh 1. One that plainly breaks the
# schema counts in full, and hardly moves the odds of the others, since it is easy to tell.
HARMLESS, PLAIN = 0.1, -1.0
CIRCULAR = 3  # the members believe these most, once they have seen a few
BESIDE_GIVEN, LEAST = 0.2, 0.02
# The share of a relation's plausible false triples that may get a yes, the number of them that
# is needed to tell, and log-odds that are a yes in any case.
MAX_FALSE_YES, MIN_CUT, MAX_CUT = 0.1, 30, 2.0


def regressions(committee: Committee) -> dict[str, Regression]:
    side = [*EVIDENCE, *(f"vote_{member.name}" for member in committee.members)]
    starts = {f"{end}_{n}": 2 * (n in ("share", "rank")) for end in ("tail", "head") for n in side}
    starts |= {f"{name}_curved": 0 for name in starts}
    # The bias is a relation's own threshold, and is the freest.
    priors = {"bias": Prior(4, 1)} | {name: Prior(own, SHRINKAGE) for name, own in starts.items()}
    return {
        "verdict": Regression("relation", priors | violation_priors(SHRINKAGE)),
        "threshold": Regression("relation", {"probability": Prior(0.5)}),
    }


def classify(
    knowledge: Knowledge, triples: Ids, evidence: tuple[Named, Named] | None = None
) -> dict[str, tf.Tensor]:
    """Each triple's `probability`, `verdict`, `known`, `agreement` and votes.

    A member's vote is 1 over the rank that it gives the triple, in the better of its two
    questions. Python gives the `evidence` of those from a scan of its own, which is compiled.
    """
    heads, relations, tails = tf.unstack(triples, 3, axis=1)
    if evidence is None:
        dtypes = Named(EVIDENCE, tf.float32), Named(knowledge.vote_names, tf.float32)
        both = [heads, tails], [2 * relations + TAIL, 2 * relations + HEAD], [tails, heads]
        columns = (tf.concat(own, 0) for own in both)
        evidence = knowledge.scan_evidence.in_graph(dtypes, *columns)
    fitted, threshold = (knowledge.calibration[n].rows(relations) for n in ("verdict", "threshold"))
    probability = tf.sigmoid(fitted.dot(_features(*evidence) | knowledge.violations(triples)))
    is_known = knowledge.known.holds(triples)
    probability = tf.where(knowledge.is_retracted(triples), 0.0, probability)
    probability = tf.where(is_known, 1.0, probability)
    votes = Named(evidence[1].names, tf.maximum(*tf.split(evidence[1].values, 2)))
    return {
        "probability": probability,
        "verdict": probability >= threshold["probability"],
        "known": is_known,
        "agreement": tf.reduce_mean(tf.cast(votes.values >= AGREES_FROM, tf.float32), 1),
    } | {name: votes[name] for name in votes.names}


def _features(evidence: Named, votes: Named) -> Named:
    """From the rows of the tail questions and then of the head questions, one for each triple."""
    side = evidence | Named(votes.names, tf.math.log(votes.values) / NATS)
    names = tuple(f"{end}_{name}" for end in ("tail", "head") for name in side.names)
    both = tf.concat(tf.split(side.values, 2), 1)
    # Near the top of a ranking a step counts for more than far down it, hence the curves.
    curved = Named(tuple(f"{name}_curved" for name in names), 2 * tf.tanh(both))
    return Named(("bias",), tf.ones_like(both[:, :1])) | Named(names, both) | curved


def fit(
    knowledge: Knowledge, true: np.ndarray, given: np.ndarray, corrupter: Corrupter
) -> Calibration:
    """The coefficients that tell `true` triples from any `given` false ones and generated ones."""
    graph = knowledge.graph
    generated = _weight_of_generated(true, given, len(graph.relations))
    closing = knowledge.constraints.closing.triples()
    triples, kinds, weights = _examples(true, given, corrupter, closing)
    if len(triples) == len(true):
        return {}
    relations, signs = triples[:, 1], np.where(kinds == "true", 1.0, -1.0)
    violations = knowledge.violations(triples)
    features = _features(*knowledge.scan_evidence(questions(triples))) | violations
    is_harmless = (kinds == "absurd") & (np.min(violations.values, axis=1) > PLAIN)
    weights[is_harmless] *= HARMLESS
    weights *= np.where(is_harmless | (kinds == "plausible"), generated[relations], 1)
    # Some generated triples are facts that nobody has stated: as many, say, as were held out.
    draws = corrupter.expected_draws(triples) * len(graph.valid) / len(graph.train)
    trues, drawn = (np.bincount(true[:, 1], w, len(generated)) for w in (None, draws[: len(true)]))
    really_true = np.minimum(drawn / np.maximum(trues, 1), 0.5)
    unseen = np.maximum(generated[relations] * draws, 1e-6)
    unseen /= (1 - generated * really_true)[relations]

    def loss(fitted: Named, features: Named, *batch: tf.Tensor) -> tf.Tensor:
        logits, (unseen, signs, weights) = fitted.dot(features), batch
        # A sure fact that is drawn as false once in n times seems to have odds of only n.
        seeming = log_sigmoid(logits + tf.math.log(unseen)) - tf.math.log(unseen)
        return weights * tf.nn.softplus(-signs * seeming)

    regression = regressions(knowledge.committee)["verdict"]
    fitted = regression.fit(loss, relations, len(generated), [features, unseen, signs, weights])
    logits = fitted.rows(relations).dot(features).numpy()
    is_real, is_plausible = np.isin(kinds, ["true", "given"]), kinds == "plausible"
    cuts = _cuts(logits[is_plausible], relations[is_plausible], MAX_FALSE_YES + really_true)
    # Where the user has given about as many false triples as true ones, accuracy on those decides.
    # It is smoothed, so that the cut does not chase single triples.
    tried = np.linspace(-1, 1, 41)
    accuracy = expit(3 * signs * (logits - tried[:, None])) @ (weights * is_real)
    if 2 * len(given) >= len(true):
        cuts[given[:, 1]] = tried[accuracy.argmax()]
    threshold = Named(("probability",), expit(cuts).astype(np.float32)[:, None])
    return {"verdict": fitted, "threshold": threshold}


def _examples(
    true: np.ndarray, given: np.ndarray, corrupter: Corrupter, closing: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Triples, their kinds, and weights under which each kind counts as much as the true ones."""
    count, train = len(true), corrupter.graph.train
    seeds = np.resize(true, (max(count, min(MIN_FALSE, 10 * count)), 3))
    plausible = corrupter.plausible(seeds)
    # People also ask about twists of the facts that they know.
    taught = train[corrupter.rng.integers(len(train), size=len(seeds) // 4)]
    parts = [
        ("true", true, count),
        ("given", given, min(count, len(given))),
        ("plausible", plausible, count),
        ("absurd", corrupter.random(np.concatenate([taught, seeds[: len(taught)]])), count),
        ("absurd", corrupter.circular(taught, closing), CIRCULAR * count),
    ]
    kinds, triples, totals = zip(*parts, strict=True)
    sizes = [*map(len, triples)]
    weights = np.repeat(np.array(totals) / np.maximum(sizes, 1), sizes)
    return np.concatenate(triples), np.repeat(kinds, sizes), weights


def _cuts(logits: np.ndarray, relations: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each relation, the log-odds from 0 up that only the `allowed` share of false triples
    reach. Where it has few of those, all relations' decide."""
    cuts = np.zeros(len(allowed))
    for relation, share in enumerate(allowed if len(logits) else ()):
        own = logits[relations == relation]
        cuts[relation] = np.quantile(own if len(own) >= MIN_CUT else logits, 1 - share)
    return np.clip(cuts, 0, MAX_CUT)


def _weight_of_generated(true: np.ndarray, given: np.ndarray, num_relations: int) -> np.ndarray:
    """What the plausible false triples of each relation weigh, beside its true ones.

    The user's own false triples tell how often a relation's triples are false. Generated ones
    widen what false looks like, and make up for any that are lacking.
    """
    trues, falses = (np.bincount(own[:, 1], minlength=num_relations) for own in (true, given))
    lacking = max(LEAST, 1 - len(given) / len(true))
    return np.where(falses, np.clip(BESIDE_GIVEN * falses / np.maximum(trues, 1), lacking, 1), 1)
