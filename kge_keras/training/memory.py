"""Estimates a training's peak memory, and refuses one that cannot fit."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from kge_keras.errors import TooLarge, UserError
from kge_keras.graph import Graph
from kge_keras.model import scorer_class
from kge_keras.recipes import MemberRecipe, Recipe, Stage
from kge_keras.scoring.scan import AT_ONCE, block_size

LIMIT_VARIABLE = "KGE_KERAS_MEMORY_GB"
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# In bytes, fitted to the peaks of the default recipe on the benchmarks and on generated graphs.
BASE, PER_ENTITY, PER_FACT, PER_MINED_FACT = 1.9e9, 400, 350, 400
# Further copies of a table in training: the best weights, a checkpoint's, and Adam's moments.
COPIES = {"adagrad": 3, "adam": 7}
STEP_COPIES = 6  # of a batch's rows and scores, in the forward and backward passes


def require_memory(graph: Graph, recipe: Recipe, at_once: int = 1) -> None:
    needed, limit = at_once * estimate(graph, recipe), _limit()
    if needed > limit:
        raise TooLarge(
            f"This training needs about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB. Lower pretraining.dim, pretraining.batch_size or "
            f"pretraining.negatives, or choose fewer members. To try anyway, set {LIMIT_VARIABLE}."
        )


def fits(graph: Graph, recipe: Recipe) -> bool:
    return estimate(graph, recipe) <= _limit()


def estimate(graph: Graph, recipe: Recipe) -> float:
    """Bytes: what is held throughout, and the most that any one stage adds."""
    members, entities = list(recipe.members.values()), len(graph.entities)
    tables = sum(_table(graph, member) for member in members)
    block = 4 * block_size(entities) * entities
    stages = [
        *(_training(graph, member, member) for member in members),
        sum(_training(graph, m, recipe.finetuning) for m in members if recipe.finetuning.epochs),
        PER_MINED_FACT * len(graph.facts) * recipe.structure,
        AT_ONCE * block * (len(members) + len(recipe.candidates) + 8)
        + 2 * tables,  # ranking and saving
    ]
    return BASE + PER_ENTITY * entities + PER_FACT * len(graph.facts) + tables + max(stages)


def _table(graph: Graph, member: MemberRecipe) -> int:
    entity, relation = scorer_class(member.scorer).widths(member.dim)
    directed = len(graph.relations) * (2 if member.reciprocal else 1)
    return 4 * (len(graph.entities) * entity + directed * relation)


def _training(graph: Graph, member: MemberRecipe, stage: Stage) -> int:
    entity, relation = scorer_class(member.scorer).widths(member.dim)
    facts = min(stage.batch_size, len(graph.train))
    rivals = min(stage.negatives, len(graph.entities))
    groups, pools = (facts, 2 * facts) if stage.pool == "fact" else (facts // stage.group_size, 1)
    step = facts * rivals + (2 * facts + pools * rivals) * entity + groups * relation
    return COPIES[stage.optimizer] * _table(graph, member) + 4 * STEP_COPIES * step


def _limit() -> float:
    if given := os.environ.get(LIMIT_VARIABLE):
        try:
            return float(given) * 1e9
        except ValueError:
            raise UserError(f"{LIMIT_VARIABLE} must be a number, not {given!r}.") from None
    limits = [psutil.virtual_memory().total]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
