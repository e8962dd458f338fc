"""AmpliGraph, which has no TransR."""

import time

import tensorflow as tf
from ampligraph.latent_features import ScoringBasedEmbeddingModel
from common import BATCH, graph, run

parts = {name: facts.astype(str) for name, facts in graph()[0].items()}


def trained(scorer, dim, negatives=1):
    """A model, and the seconds of its second epoch."""
    moments = []
    clock = tf.keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: moments.append(time.perf_counter())
    )
    model = ScoringBasedEmbeddingModel(eta=negatives, k=dim, scoring_type=scorer)
    model.compile(optimizer="sgd", loss="pairwise")
    model.fit(parts["train"], BATCH, epochs=2, verbose=False, callbacks=[clock])
    return model, moments[1] - moments[0]


def epoch(members, negatives):
    members = {scorer: dim for scorer, dim in members.items() if scorer != "TransR"}
    return {"AmpliGraph": {s: trained(s, dim, negatives)[1] for s, dim in members.items()}}


def ranking(members):
    model = trained("ComplEx", members["ComplEx"])[0]

    def timed(size):
        """From the first batch to the last, which leaves out the indexing and the tracing."""
        moments = []
        clock = tf.keras.callbacks.LambdaCallback(
            on_test_batch_end=lambda *_: moments.append(time.perf_counter())
        )
        known = {"known": parts["known"]}
        model.evaluate(parts["test"][:48], size, False, known, callbacks=[clock])
        return (moments[-1] - moments[0]) / (2 * (48 - size))

    return {"AmpliGraph": {"ComplEx": min(map(timed, (1, 8)))}}


run(globals())
