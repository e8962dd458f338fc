"""Rules such as born_in(x, y) ∧ city_of(y, z) ⇒ nationality(x, z), mined from training facts.

A rule answers one directed relation's questions by walking from the anchor along its *body*, a path
of others. Its confidence is the share of the entities reached that are known answers.
"""

import numpy as np
import pandas as pd
import tensorflow as tf
from pandas import DataFrame

from kge_keras.graph import questions
from kge_keras.model.fact_index import FactIndex, Ids
from kge_keras.recipes import Rules

MAX_HOPS = 3
HOPS = [f"hop{hop}" for hop in range(MAX_HOPS)]
END = -1  # fills a body that is shorter than MAX_HOPS
AT_ONCE = 2**18  # walks


def step(
    facts: FactIndex, visited: tf.Tensor, directed: Ids, most: tf.Tensor | int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Extend paths [paths, entities] by each answer that they have not visited, unless a question
    has over `most`. Returns the path that each new one came from, and its entities."""
    paths, reached = facts.answers(visited[:, -1], directed, most)
    visited = tf.gather(visited, paths)
    is_new = tf.reduce_all(visited != reached[:, None], 1)
    return paths[is_new], tf.concat([visited, reached[:, None]], 1)[is_new]


def walk(facts: FactIndex, anchors: Ids, bodies: tf.Tensor, fan_out: int) -> tuple:
    """Follow each body [walks, hops] from its anchor.

    Returns each path's walk, and its entities [paths, 1 + hops]. A short path repeats its last.
    """
    walks, visited, finished = tf.range(tf.size(anchors)), anchors[:, None], []
    most = tf.where(bodies[:, 1] == END, tf.int32.max, fan_out)
    for hop, directed in enumerate(tf.unstack(bodies, axis=1)):
        is_done = (directed := tf.gather(directed, walks)) == END
        if hop:
            columns = np.minimum(np.arange(1 + bodies.shape[1]), hop)
            finished.append((walks[is_done], tf.gather(visited[is_done], columns, axis=1)))
        limit = tf.where(is_done, 0, tf.gather(most, walks))
        paths, visited = step(facts, visited, directed, limit)
        walks = tf.gather(walks, paths)
    return tuple(tf.concat(part, 0) for part in zip(*finished, (walks, visited), strict=True))


def mine(train: np.ndarray, facts: FactIndex, max_hops: int, limits: Rules, seed: int) -> DataFrame:
    """Each directed relation's best rules, as columns directed, hop0, hop1, hop2, confidence."""
    edges = DataFrame(questions(train), columns=["anchor", "directed", "answer"])
    sample = edges.sample(frac=1, random_state=seed)
    turn = sample.groupby("directed").cumcount().to_numpy()
    size = min(limits.sample, (turn < limits.sample_per_relation).sum())
    sample = sample.iloc[np.argsort(turn, kind="stable")[:size]]
    rules = _propose(edges, sample, facts, max_hops, limits)
    asked = sample.drop_duplicates(["anchor", "directed"])
    hits, total = tally(rules["directed"].to_numpy(), rules[HOPS].to_numpy(), asked, facts, limits)
    rules["confidence"] = hits / (total + limits.unseen_misses)
    rules = rules[rules["confidence"] >= limits.min_confidence]
    rules = rules.sort_values("confidence", ascending=False, kind="stable")
    return rules.groupby("directed").head(limits.per_relation)


def _propose(
    edges: DataFrame, sample: DataFrame, facts: FactIndex, max_hops: int, limits: Rules
) -> DataFrame:
    """The bodies that most often lead from a sampled question's anchor to its answer."""
    counts = edges.groupby(["anchor", "directed"])["answer"].transform("size")
    narrow = edges[counts <= limits.fan_out]
    degree = np.bincount(narrow["anchor"], minlength=facts.num_entities)
    onward = narrow[["anchor", "directed"]].drop_duplicates()
    paths, found = sample.assign(question=np.arange(len(sample))), []
    visited = sample[["anchor"]].to_numpy(np.int32)
    for hop, name in enumerate(HOPS[:max_hops]):
        closed = paths.merge((narrow if hop else edges).rename(columns={"directed": name}))
        found.append(closed if hop else closed[closed[name] != closed["directed"]])
        if hop + 1 == max_hops or degree[paths["anchor"]].sum() > limits.max_paths:
            break
        paths = paths.assign(path=np.arange(len(paths)))
        paths = paths.merge(onward.rename(columns={"directed": name}))
        taken = step(facts, visited[paths.pop("path")], paths[name].to_numpy(), limits.fan_out)
        paths, visited = paths.iloc[taken[0].numpy()], taken[1].numpy()
        goes_on = visited[:, -1] != paths["answer"].to_numpy()
        paths, visited = paths.assign(anchor=visited[:, -1])[goes_on], visited[goes_on]
    bodies = pd.concat(found).reindex(columns=["question", "directed", *HOPS]).fillna(END)
    support = bodies.astype("int32").drop_duplicates().groupby(["directed", *HOPS]).size()
    support = support[support > 1].sort_values(ascending=False, kind="stable")
    return support.groupby("directed").head(3 * limits.per_relation).index.to_frame(index=False)


def tally(
    directed: np.ndarray, bodies: np.ndarray, asked: DataFrame, facts: FactIndex, limits: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """For each rule, the known answers among what it predicts for the questions asked, and all."""
    trials = DataFrame({"directed": directed}).reset_index(names="rule")
    trials, bodies = trials.merge(asked[["directed", "anchor"]]), bodies.astype(np.int32)
    hits, total = np.zeros(len(bodies)), np.zeros(len(bodies))
    for start in range(0, len(trials), AT_ONCE):
        rule, anchors = trials[["rule", "anchor"]].to_numpy(np.int32)[start : start + AT_ONCE].T
        trial, paths = walk(facts, tf.constant(anchors), tf.constant(bodies[rule]), limits.fan_out)
        pairs = trial.numpy().astype(np.int64) * facts.num_entities + paths.numpy()[:, -1]
        trial, reached = np.divmod(pd.unique(pairs), facts.num_entities)
        known = facts.contains(anchors[trial], directed[rule[trial]], reached).numpy()
        hits += np.bincount(rule[trial], known, len(bodies))
        total += np.bincount(rule[trial], minlength=len(bodies))
    return hits, total
