"""Fits a recipe's batches, epochs, dimensions and checks to a graph and a machine."""

from dataclasses import replace

from kge_keras.graph import Graph
from kge_keras.model import scorer_class
from kge_keras.recipes import MemberRecipe, Recipe
from kge_keras.scoring import affordable_facts

ROW_FLOPS = 3000  # moving one number of a row through memory costs about this much arithmetic
MIN_EPOCHS, MIN_NEGATIVES, MIN_DIM, MIN_BATCH = 4, 128, 16, 32
NEGATIVES_PER_FACT = 5  # of a small batch, at most
MAX_TABLE = 2**27  # numbers in the entity table of a member that has a budget
MAX_TABLE_GROWTH = 8  # of that, with the effort
FACTS_PER_DIM = 100  # with fewer, a larger member has nothing more to learn
CHECK_SCORES, MIN_CHECK_FACTS = 10**9, 250  # ranked at each check


def fit_to(graph: Graph, recipe: Recipe) -> tuple[Recipe, list[str]]:
    """The recipe as it will run, and a note on whatever changed. Its `fixed` settings stay."""

    def fixed(name: str) -> set[str]:
        own = ("pretraining", f"members.{name}")
        return {key for at, _, key in (k.rpartition(".") for k in recipe.fixed) if at in own}

    def fitted(name: str, asked: MemberRecipe) -> MemberRecipe:
        return _fit_member(asked, graph, recipe.effort, fixed(name))

    if recipe.min_steps:
        most = max(MIN_BATCH, len(graph.train) // recipe.min_steps // MIN_BATCH * MIN_BATCH)
        batched = {n: _in_batches_of(most, m, fixed(n)) for n, m in recipe.members.items()}
        recipe = replace(recipe, members=batched)

    kept = {n: m for n, m in recipe.members.items() if fitted(n, m).dim >= min(m.dim, m.min_dim)}
    kept, notes = kept or recipe.members, []
    if left_out := [name for name in recipe.members if name not in kept]:
        notes.append(f"Left out, since their budgets buy too little here: {', '.join(left_out)}.")
        whole, rest = (sum(m.budget for m in own.values()) for own in (recipe.members, kept))
        kept = {n: replace(m, budget=m.budget * whole / (rest or 1)) for n, m in kept.items()}
    members = {name: fitted(name, asked) for name, asked in kept.items()}
    for name, asked in kept.items():
        changes = [
            f"{key}={getattr(members[name], key)} (not {getattr(asked, key)})"
            for key in ("dim", "negatives", "epochs")
            if getattr(members[name], key) != getattr(asked, key)
        ]
        if changes:
            notes.append(f"To fit its budget on this graph, {name} has {', '.join(changes)}.")
    checked = affordable_facts(len(graph.entities), CHECK_SCORES, MIN_CHECK_FACTS)
    if checked < min(recipe.check_facts, len(graph.valid)) and "check_facts" not in recipe.fixed:
        notes.append(f"With so many entities, each check ranks {checked:,} validation facts.")
        recipe = replace(recipe, check_facts=checked)
    return replace(recipe, members=members), notes


def _in_batches_of(most: int, member: MemberRecipe, fixed: set) -> MemberRecipe:
    """A small batch gets fewer negatives too, whose rows would otherwise be most of a step."""
    if "batch_size" in fixed or member.batch_size <= most:
        return member
    negatives = member.negatives if "negatives" in fixed else NEGATIVES_PER_FACT * most
    return replace(member, batch_size=most, negatives=min(member.negatives, negatives))


def _fit_member(member: MemberRecipe, graph: Graph, effort: float, fixed: set) -> MemberRecipe:
    numbers_per_dim = scorer_class(member.scorer).widths(1)[0]
    if not member.budget * numbers_per_dim:
        return member

    def affordable_epochs() -> int:
        rivals = min(member.negatives, graph.num_trained_entities)
        per_number = 2 * 6 * rivals + ROW_FLOPS  # two questions, forward and backward
        per_epoch = len(graph.train) * numbers_per_dim * member.dim * per_number
        return int(member.budget * effort * 1e12 / per_epoch)

    def can_halve(key: str, least: int) -> bool:
        return key not in fixed and getattr(member, key) > least

    largest = MAX_TABLE * min(max(1, effort), MAX_TABLE_GROWTH) / (graph.sizes[0] * numbers_per_dim)
    worthwhile = min(member.max_dim, largest, len(graph.train) / FACTS_PER_DIM)
    can_grow = effort >= 2 and "dim" not in fixed
    while can_grow and 2 * member.dim <= worthwhile and affordable_epochs() >= 2 * member.epochs:
        member = replace(member, dim=2 * member.dim)
    while can_halve("dim", MIN_DIM) and member.dim > largest:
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
