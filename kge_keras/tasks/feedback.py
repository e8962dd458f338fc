"""Moves the probabilities towards what a curator has decided."""

import numpy as np
import tensorflow as tf
from scipy.special import logit

from kge_keras.fitting import SHARED, Named, Prior, Regression
from kge_keras.graph import is_among, questions
from kge_keras.model import log_sigmoid
from kge_keras.tasks.classify import classify
from kge_keras.tasks.knowledge import Calibration, Knowledge
from kge_keras.tasks.search import logits_of
from kge_keras.tasks.suggest import bent

# A relation's odds move once it has a few decisions. All relations' verdicts move together far less
# readily, since a list holds only some relations' best.
VERDICT = Regression("relation", {"shift": Prior(0, 1.0)}, 10.0)
# The ceiling of a list's probabilities moves too: otherwise a top that is all true would lift the
# whole of its relation.
LIST = Regression("relation", {"shift": Prior(0, 1.0), "ceiling": Prior(0, SHARED)}, 2.0)


def sharpened(knowledge: Knowledge, accepted: np.ndarray, rejected: np.ndarray) -> Calibration:
    """The calibration, with each relation's odds shifted to fit. Only the triples that were news
    to the model count, since it gave the others no probability of its own."""
    graph, calibration = knowledge.graph, knowledge.calibration
    triples = np.concatenate([accepted, rejected], dtype=np.int32)
    truth = np.repeat([1.0, 0.0], [len(accepted), len(rejected)])
    is_news = ~is_among(triples, np.concatenate([graph.facts, graph.retracted]), *graph.sizes)
    if not is_news.any():
        return calibration
    triples, truth, curve = triples[is_news], truth[is_news], calibration["curve"]

    def verdict_loss(fitted: Named, logits: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        return tf.nn.softplus((1 - 2 * truth) * (logits + fitted["shift"]))

    def list_loss(fitted: Named, logits: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        logits = bent(curve, logits + fitted["shift"])
        chance = tf.exp(log_sigmoid(logits) + log_sigmoid(curve["ceiling"] + fitted["ceiling"]))
        return -tf.math.log(1e-4 + truth * chance + (1 - truth) * (1 - chance))

    judged = classify(knowledge, tf.constant(triples), knowledge.scan_evidence(questions(triples)))
    verdicts = logit(np.clip(judged["probability"].numpy(), 1e-4, 1 - 1e-4))
    groups = triples[:, 1], len(graph.relations)
    for_score = VERDICT.fit(verdict_loss, *groups, [verdicts, truth])
    for_list = LIST.fit(list_loss, *groups, [logits_of(knowledge, triples), truth])
    return calibration | {
        "verdict": _shifted(calibration["verdict"], "bias", for_score["shift"]),
        "missing": _shifted(calibration["missing"], "bias", np.repeat(for_list["shift"], 2)),
        "curve": _shifted(curve, "ceiling", for_list["ceiling"].mean()),
    }


def _shifted(fitted: Named, name: str, shifts: np.ndarray) -> Named:
    return Named(fitted.names, fitted.values + np.outer(shifts, np.equal(fitted.names, name)))
