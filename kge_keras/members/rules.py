"""Rules such as born_in(x, y) ∧ city_of(y, z) ⇒ nationality(x, z), mined from training facts.

A rule answers the questions of one slot by walking from the anchor along its *body*, a path of
slots. Its confidence is the share of the entities reached that are known answers.
"""

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.members.fact_index import FactIndex
from kge_keras.slots import questions

MAX_HOPS = 3
HOPS = [f"hop{hop}" for hop in range(MAX_HOPS)]
END = -1  # fills a body that is shorter than MAX_HOPS
FAN_OUT = 32  # in a longer body, a hop with more answers than this is not taken
RULES_PER_SLOT = 48
SAMPLE_PER_SLOT, SAMPLE = 2000, 100_000  # questions that rules are mined from
MAX_PATHS = 30_000_000  # explored while mining, which sets the longest body
UNSEEN_MISSES = 5  # added to every rule's misses, so that a lucky rule is not trusted
MIN_CONFIDENCE = 0.005


def walk(facts: FactIndex, anchors: tf.Tensor, bodies: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Follow each body [walks, MAX_HOPS] from its anchor, never visiting an entity twice.

    Returns each path's walk, and its entities [paths, 1 + MAX_HOPS]. A short path repeats its last.
    """
    walks, visited = tf.range(tf.size(anchors)), anchors[:, None]
    most = tf.where(bodies[:, 1] == END, tf.int32.max, FAN_OUT)
    finished = []
    for hop, slots in enumerate(tf.unstack(bodies, MAX_HOPS, axis=1)):
        slots = tf.gather(slots, walks)
        if hop:
            columns = np.minimum(np.arange(1 + MAX_HOPS), hop)
            finished.append(
                (walks[slots == END], tf.gather(visited[slots == END], columns, axis=1))
            )
        limit = tf.where(slots == END, 0, tf.gather(most, walks))
        paths, reached = facts.answers(visited[:, -1], slots, limit)
        walks, visited = tf.gather(walks, paths), tf.gather(visited, paths)
        is_new = tf.reduce_all(visited != reached[:, None], 1)
        walks, visited = walks[is_new], tf.concat([visited, reached[:, None]], 1)[is_new]
    finished.append((walks, visited))
    return tuple(tf.concat(part, 0) for part in zip(*finished, strict=True))


def mine(train: np.ndarray, facts: FactIndex, max_hops: int, seed: int) -> pd.DataFrame:
    """The best rules of each slot, as columns slot, hop0, hop1, hop2 and confidence."""
    edges = pd.DataFrame(questions(train), columns=["anchor", "slot", "answer"])
    sample = edges.sample(frac=1, random_state=seed)
    turn = sample.groupby("slot").cumcount().to_numpy()
    sample = sample.iloc[
        np.argsort(turn, kind="stable")[: min(SAMPLE, (turn < SAMPLE_PER_SLOT).sum())]
    ]
    rules = _propose(edges, sample, max_hops)
    rules["confidence"] = _confidence(rules, sample.drop_duplicates(["anchor", "slot"]), facts)
    rules = rules[rules["confidence"] >= MIN_CONFIDENCE]
    rules = rules.sort_values("confidence", ascending=False, kind="stable")
    return rules.groupby("slot").head(RULES_PER_SLOT)


def _propose(edges: pd.DataFrame, sample: pd.DataFrame, max_hops: int) -> pd.DataFrame:
    """The bodies that most often lead from a sampled question's anchor to its answer."""
    narrow = edges[edges.groupby(["anchor", "slot"])["answer"].transform("size") <= FAN_OUT]
    degree = np.bincount(narrow["anchor"], minlength=edges["anchor"].max() + 1)
    paths = sample.rename(columns={"anchor": "at0"}).assign(question=np.arange(len(sample)))
    found = []
    for hop in range(max_hops):
        here, there = f"at{hop}", f"at{hop + 1}"
        last = (narrow if hop else edges).set_axis([here, HOPS[hop], "answer"], axis=1)
        closed = paths.merge(last)
        found.append(closed if hop else closed[closed["hop0"] != closed["slot"]])
        if hop + 1 == max_hops or degree[paths[here]].sum() > MAX_PATHS:
            break
        paths = paths.merge(narrow.set_axis([here, HOPS[hop], there], axis=1))
        earlier = paths[["answer", *(f"at{i}" for i in range(hop + 1))]]
        paths = paths[earlier.ne(paths[there], axis=0).all(axis=1)]
    bodies = (
        pd.concat(found).reindex(columns=["question", "slot", *HOPS]).fillna(END).astype("int32")
    )
    support = bodies.drop_duplicates().groupby(["slot", *HOPS]).size()
    support = support[support > 1].sort_values(ascending=False, kind="stable")
    return support.groupby("slot").head(3 * RULES_PER_SLOT).index.to_frame(index=False)


def _confidence(rules: pd.DataFrame, asked: pd.DataFrame, facts: FactIndex) -> np.ndarray:
    """Each rule's share of known answers, among what it predicts for the questions asked."""
    bodies, slots = rules[HOPS].to_numpy(), rules["slot"].to_numpy()
    trials = rules[["slot"]].reset_index(names="rule").merge(asked[["slot", "anchor"]])
    hits, total = np.zeros(len(rules)), np.zeros(len(rules))
    for start in range(0, len(trials), 2**18):
        rule, anchors = trials[["rule", "anchor"]].to_numpy(np.int32)[start : start + 2**18].T
        trial, paths = walk(facts, tf.constant(anchors), tf.constant(bodies[rule]))
        pairs = pd.unique(
            trial.numpy().astype(np.int64) * facts.num_entities + paths.numpy()[:, -1]
        )
        trial, reached = np.divmod(pairs, facts.num_entities)
        known = facts.contains(anchors[trial], slots[rule[trial]], reached).numpy()
        hits += np.bincount(rule[trial], known, len(rules))
        total += np.bincount(rule[trial], minlength=len(rules))
    return hits / (total + UNSEEN_MISSES)
