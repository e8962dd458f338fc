"""What can be said of each given fact by evidence that has not seen it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm import tqdm

from kge_keras.graph import questions
from kge_keras.graph.diffusion import closeness
from kge_keras.graph.directed import group
from kge_keras.model import Committee, Context, FactIndex, Ids, Member, traced
from kge_keras.model.members.bilinear import ComplEx
from kge_keras.model.members.structure import Structure
from kge_keras.model.sharing import shared
from kge_keras.recipes import MemberRecipe
from kge_keras.training.loop import Trainer

JUDGE = MemberRecipe(
    reciprocal=True,
    regularizer="n3",
    regularization=0.02,
    initial_scale=0.1,
    optimizer="adam",
    learning_rate=0.05,
    decay=True,
    group_size=8,
    negatives=128,
)
RIVALS, PEERS, AT_ONCE = 1024, 64, 4096
COUNTS = ("fills", "how_often", "second_value", "degree")  # which `fewer` could not be applied to
RIVAL_RULE = 0.3  # the least confidence of a rule that speaks for another answer
MIN_STEPS = 300  # that a judge is trained for


def blind_evidence(
    committee: Committee, context: Context, fewer: np.ndarray, bar: tqdm
) -> np.ndarray:
    """[the context's facts, features]. The questions marked in `fewer` count as having one answer
    less, and `bar` counts passes."""
    members = [member for member in committee.members if member.holds_out]
    members = [member.refreshed(context) for member in members]
    if not any(member.explains for member in members):
        members.append(Structure.create("structure", context))
    asked = questions(context.facts).astype(np.int32)
    index = FactIndex.of(context.facts, *context.sizes)
    counts = np.stack([index.count(*asked.T[:2]).numpy() - fewer, index.degree(asked[:, 0])], 1) - 1
    columns = [_features(members, asked), np.log1p(np.maximum(counts, 0))]
    columns.append(np.tile(closeness(context.facts, context.sizes[0]), (2, 1)))
    bar.update()
    columns.append(scores := _by_embeddings(context, bar))
    # How a question compares with its relation's others tells what is usual there.
    own = np.hstack(columns, dtype=np.float32)
    usual = pd.DataFrame(own).groupby(asked[:, 1]).transform("mean").to_numpy()
    is_varied = own.std(axis=0) > 0
    tail, head = np.split(np.hstack([own[:, is_varied], (own - usual)[:, is_varied]]), 2)
    # Which end is the head matters less than which is the worse.
    is_worse = np.less(*np.split(scores[:, 0], 2))[:, None]
    return np.hstack([np.where(is_worse, tail, head), np.where(is_worse, head, tail)])


def _features(members: list[Member], asked: np.ndarray) -> np.ndarray:
    """The members' features, and the best confidence of a rule that gives another answer."""

    def describe(rows: Ids) -> tf.Tensor:
        own = [member.features(rows[:, 0], rows[:, 1], rows[:, 2:]) for member in members]
        asked, _, confidence, paths = reasoner.apply_rules(rows[:, 0], rows[:, 1], RIVAL_RULE)
        confidence *= tf.cast(paths[:, -1] != tf.gather(rows[:, 2], asked), tf.float32)
        rival = tf.math.unsorted_segment_max(confidence, asked, tf.shape(rows)[0])
        return tf.concat([tf.concat(own, 1)[..., 0], tf.maximum(rival, 0)[:, None]], 1)

    reasoner = next(member for member in members if member.explains)
    is_kept = [name not in COUNTS for member in members for name in member.FEATURES] + [True]
    order, graph = np.lexsort(asked.T[:2]), traced(describe, (None, 3))
    parts = np.array_split(asked[order], len(asked) // AT_ONCE + 1)
    found = shared(lambda part: [graph(tf.constant(part)).numpy()[:, is_kept]], parts, 2)
    return np.concatenate([own for (own,) in found])[np.argsort(order)]


def _by_embeddings(context: Context, bar: tqdm) -> np.ndarray:
    """[questions, 4], from small embeddings that were each trained without one fold."""
    settings, seed = context.recipe.audit, context.recipe.seed_of("audit")
    rng, judged = np.random.default_rng(seed), context.facts
    folds = rng.permutation(len(judged)) % settings.folds
    asked, found = questions(judged).astype(np.int32), np.zeros((2 * len(judged), 4), np.float32)
    rivals = rng.permutation(context.sizes[0])[:RIVALS]

    def judge_fold(rows: np.ndarray) -> list[np.ndarray]:
        facts = judged[folds != folds[rows[0] % len(judged)]]
        batch_size = int(np.clip(len(facts) // 512 * 32, 32, 1024))
        epochs = max(settings.epochs, min(30, MIN_STEPS * batch_size // max(1, len(facts))))
        stage = replace(JUDGE, dim=settings.dim, epochs=epochs, batch_size=batch_size)
        recipe = replace(context.recipe, members={"judge": stage})
        judge = ComplEx.create("judge", context._replace(recipe=recipe))
        trainer = Trainer(Committee([judge]), facts, context.sizes[0], stage, seed)
        for _ in range(epochs):
            trainer.epoch()
        places, is_real = group(asked[rows, 1], PEERS)
        verdicts = np.zeros((len(rows), 4), np.float32)
        for start in range(0, len(places), step := AT_ONCE // PEERS):
            own, real = places[start : start + step], is_real[start : start + step]
            verdicts[own[real]] = _compared(judge, asked[rows[own]], real, rivals)[real]
        return [verdicts]

    parts = [
        rng.permutation(np.flatnonzero(np.tile(folds, 2) == fold)) for fold in range(settings.folds)
    ]
    for (verdicts,), rows in zip(shared(judge_fold, parts), parts, strict=True):
        found[rows] = verdicts
        bar.update()
    return found


def _compared(
    judge: ComplEx, asked: np.ndarray, is_real: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    """For groups of one directed relation: each answer's score, then that beside any entity's,
    beside the group's other answers', and beside its own in the group's other questions."""
    query, _ = judge.ask_either_side(asked[..., 0], asked[:, 0, 1])
    among = query.scores(judge.entity_points(asked[..., 2]), None)
    own = tf.linalg.diag_part(among)
    anyone = tf.reduce_logsumexp(query.scores(judge.entity_points(rivals[None]), None), 2)
    shares = (np.where(is_real, 0, -np.inf) - np.log(is_real.sum(1, keepdims=True))).astype("f")
    others = tf.reduce_logsumexp(among + shares[:, None], 2)
    elsewhere = tf.reduce_logsumexp(among + shares[..., None], 1)
    return np.stack([own - anyone, own - others, own - elsewhere, own], -1)
