"""Each known fact's probability of being wrong.

False triples are planted among the facts as decoys. All are then described alike, by evidence that
has not seen them, and a fact is suspect in so far as it looks like a decoy.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import tensorflow as tf
from scipy.special import expit

from kge_keras.fitting.decoys import MIN_DECOYS, TRUST, chances, decoy_odds, number_of_faults
from kge_keras.graph import Graph, Schema, distinct, is_among, questions
from kge_keras.graph.corruption import Corrupter
from kge_keras.io.progress import progress_bar
from kge_keras.model import VIOLATIONS, Committee, Constraints, Context, FactIndex
from kge_keras.tasks.blind_evidence import blind_evidence

WANTED, MOST = 1500, 0.2  # decoys on a small graph, and their share of its facts at most
# Each kind of decoy: its share, how it is made, and whether it takes the place of its fact.
KINDS: tuple[tuple, ...] = (
    (0.5, Corrupter.any_end, False),
    (0.15, Corrupter.any_end, True),
    (0.1, Corrupter.plausible, False),
    (0.15, Corrupter.plausible, True),
    (0.1, Corrupter.garbled, False),
)
GRAVE = 3.0  # how much rarer than usual, in nats, a violation is that is as likely an error as not
FEWEST = 0.002  # the share of any graph's facts that are taken to be odd, at least
SUSPECT = 0.25  # the probability from which a fact is not cited as support
MIN_FACTS = int(2 * MIN_DECOYS / MOST)


def suspicions(graph: Graph, committee: Committee, context: Context) -> np.ndarray:
    """For each of `graph.facts`, of which there are `MIN_FACTS` or more."""
    facts, settings, seed = graph.facts, context.recipe.audit, context.recipe.seed_of("audit")
    rng = np.random.default_rng(seed)
    count = int(max(settings.decoys * len(facts), min(WANTED, MOST * len(facts))))
    sources = rng.permutation(len(facts))[:count]
    corrupter = Corrupter(replace(graph, train=facts), facts, rng)
    shares, changes, replace_it = zip(*KINDS, strict=True)
    parts = np.split(facts[sources], (np.cumsum(shares)[:-1] * count).astype(int))
    kinds = [change(corrupter, own) for change, own in zip(changes, parts, strict=True)]
    # The errors that a curator has found are the best decoys of all.
    found = rng.permutation(graph.decided("reject", was_fact=True))[:count]
    decoys = distinct(np.concatenate([*kinds, found]), *graph.sizes)
    planted = context._replace(facts=np.concatenate([decoys, facts]))
    # The fact that a decoy replaces is only left out of its counts, since others may rest on it.
    replacing, replaced = (np.concatenate([*compress(own, replace_it)]) for own in (kinds, parts))
    is_replacing = np.tile(is_among(planted.facts, replacing, *graph.sizes), 2)
    asked, replaced = (
        questions(own)[:, :2].astype(np.int64) @ [2 * len(graph.relations), 1]
        for own in (planted.facts, replaced)
    )
    with progress_bar("auditing", settings.folds + 2, "passes", context.verbose) as bar:
        features = blind_evidence(committee, planted, is_replacing & np.isin(asked, replaced), bar)
        odds = decoy_odds(features, is_decoy := np.arange(len(features)) < len(decoys), seed)
        bar.update()
    real, odds = odds[~is_decoy], odds[is_decoy]
    # Only an end of any entity makes errors plain enough to count, so all are taken to be such.
    plain = [odds[is_among(decoys, own, *graph.sizes)] for own in kinds[:2]]
    share = max(number_of_faults(real, own) for own in plain) / len(facts)
    share = np.clip(share, FEWEST, MOST)
    wrong = chances(real, share * len(facts) / max(1, sum(map(len, plain))), share)
    wrong = np.maximum(wrong, _by_schema(graph))
    return np.where(is_among(facts, graph.decided("accept"), *graph.sizes), 0, wrong).astype("f")


def _by_schema(graph: Graph) -> np.ndarray:
    """A small graph has too few decoys to teach what its schema says outright. The violations
    that take two facts are left out, since they speak against the right one as well."""
    schema = Constraints.of(Schema(graph.facts, graph.concepts, *graph.sizes))
    found = schema.of_triples(FactIndex.of(graph.facts, *graph.sizes), tf.constant(graph.facts))
    gravity = -found.numpy() @ np.isin(VIOLATIONS, ["wrong_concept", "loop"])
    return TRUST[0] * expit(2 * (gravity - GRAVE))
