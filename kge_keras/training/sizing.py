"""Fits a recipe's batches, epochs, dimensions and checks to the size of a graph."""

from dataclasses import replace

from kge_keras.graph import Graph
from kge_keras.model import scorer_class
from kge_keras.recipes import MemberRecipe, Recipe
from kge_keras.scoring import affordable_facts

ROW_FLOPS = 3000  # moving one number of a row through memory costs about this much arithmetic
MIN_EPOCHS, MIN_NEGATIVES, MIN_DIM, MIN_BATCH = 4, 128, 16, 32
MAX_TABLE = 2**27  # numbers in the entity table of a member that has a budget
CHECK_SCORES, MIN_CHECK_FACTS = 10**9, 250  # ranked at each check


def fit_to(graph: Graph, recipe: Recipe) -> tuple[Recipe, list[str]]:
    """The recipe as it will run, and a note on whatever was cut. Its `fixed` settings stay."""
    members, notes = {}, []
    for name, asked in recipe.members.items():
        own = ("pretraining", f"members.{name}")
        fixed = {key for at, _, key in (k.rpartition(".") for k in recipe.fixed) if at in own}
        member = members[name] = _fit_member(asked, graph, recipe.min_steps, fixed)
        cuts = [
            f"{key}={getattr(member, key)} (not {getattr(asked, key)})"
            for key in ("dim", "negatives", "epochs")
            if getattr(member, key) != getattr(asked, key)
        ]
        if cuts:
            notes.append(f"To fit its budget on this graph, {name} has {', '.join(cuts)}.")
    checked = affordable_facts(len(graph.entities), CHECK_SCORES, MIN_CHECK_FACTS)
    if checked < min(recipe.check_facts, len(graph.valid)) and "check_facts" not in recipe.fixed:
        notes.append(f"With so many entities, each check ranks {checked:,} validation facts.")
        recipe = replace(recipe, check_facts=checked)
    return replace(recipe, members=members), notes


def _fit_member(member: MemberRecipe, graph: Graph, min_steps: int, fixed: set) -> MemberRecipe:
    numbers_per_dim = scorer_class(member.scorer).widths(1)[0]
    if min_steps and "batch_size" not in fixed:
        small = max(MIN_BATCH, len(graph.train) // min_steps // MIN_BATCH * MIN_BATCH)
        member = replace(member, batch_size=min(member.batch_size, small))
    if not member.budget * numbers_per_dim:
        return member

    def affordable_epochs() -> int:
        rivals = min(member.negatives, graph.num_trained_entities)
        per_number = 2 * 6 * rivals + ROW_FLOPS  # two questions, forward and backward
        per_epoch = len(graph.train) * numbers_per_dim * member.dim * per_number
        return int(member.budget * 1e12 / per_epoch)

    def can_halve(key: str, least: int) -> bool:
        return key not in fixed and getattr(member, key) > least

    while can_halve("dim", MIN_DIM) and graph.sizes[0] * numbers_per_dim * member.dim > MAX_TABLE:
        member = replace(member, dim=member.dim // 2)
    # Whoever asks for many epochs does not mean to pay for them with a smaller model.
    wanted = min(member.epochs / 2, MIN_EPOCHS) if "epochs" in fixed else member.epochs / 2
    while affordable_epochs() < wanted:
        if can_halve("negatives", max(MIN_NEGATIVES, 2 * member.dim)):
            member = replace(member, negatives=member.negatives // 2)
        elif can_halve("dim", MIN_DIM) and affordable_epochs() < MIN_EPOCHS:
            member = replace(member, dim=member.dim // 2)
        else:
            break
    if "epochs" in fixed:
        return member
    return replace(member, epochs=min(member.epochs, max(1, affordable_epochs())))
