"""What the names in a header say of their columns, before any value is looked at."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple


class Convention(NamedTuple):
    """The words that go together in one kind of header, and how sure a sign they are."""

    head: str
    relation: str
    tail: str
    strength: int


CONVENTIONS = [
    Convention("head", "relation", "tail", 4),
    Convention("subject subj sub", "predicate pred", "object obj", 4),
    Convention("source src origin", "", "target tgt destination dest dst", 2),
    Convention("from", "", "to", 2),
    Convention("start", "type", "end", 2),
    Convention("1", "", "2", 2),
    Convention("h", "r", "t", 2),
    Convention("s", "p", "o", 2),
    Convention("lhs left", "", "rhs right", 2),
    Convention("x", "", "y", 1),
    Convention("a", "", "b", 1),
]


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEUTRAL = _set("entity ent node vertex has")
ID = _set("id ids iri uri curie identifier uuid guid key pk fk")
NAME = _set("name label title display")
KIND = _set("type types kind category categories class labels concept")
RELATION = _set("relation predicate relationship rel pred property edge link r p metaedge")
VAGUE_RELATION = _set("type label kind interaction verb")
TRUTH = _set("truth true label valid correct verdict decision positive gold y class holds")
FALSITY = _set("negated false negative wrong incorrect invalid")
WEIGHT = _set("weight confidence conf score probability prob strength")
REMARK = _set("source note notes comment comments remark remarks description")
HEADS, TAILS = _set("head subject source from"), _set("tail object target to")
SIDES = _set(" ".join(f"{own.head} {own.tail}" for own in CONVENTIONS))


class Ends(NamedTuple):
    """Two columns that may be the head and the tail, and the words that say so."""

    score: float
    head: int
    tail: int
    sides: tuple[str, str]
    relation: frozenset[str]  # what this convention calls a relation
    is_matched: bool  # the names differ in nothing but the words of one convention


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """("x", "node", "id") for `xNodeID`. Of Neo4j's `person:START_ID(People)`, only its part."""
    name = re.sub(r".*:((START_|END_)?ID|TYPE|LABEL)(\(.*\))?$", r"\1", name[:200])
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    found: list[str] = []
    for word in re.findall(r"[^\W_]+", name.casefold()):
        parts = re.fullmatch("(?:has)?(.{3,}?)(entity|node|id|name|label|type)?", word)
        is_known = parts and parts[1] in SIDES | RELATION | NEUTRAL
        found += filter(None, parts.groups()) if parts and is_known else [word]
    return tuple(found)


def facet(name: str, word: str) -> frozenset[str]:
    """What a name says besides `word`: {"type"} for `head_node_type`."""
    return frozenset(words(name)) - NEUTRAL - {word}


def ends(header: list[str]) -> Iterator[Ends]:
    """Every pair of columns whose names would suit a head and a tail."""

    def marked(end: str) -> list[tuple[int, str, Convention]]:
        return [
            (at, word, convention)
            for convention in CONVENTIONS
            for at, name in enumerate(header)
            for word in words(name)
            if word in getattr(convention, end).split()
            and not facet(name, word) & KIND
            and not is_counting(name, word)
        ]

    def is_counting(name: str, word: str) -> bool:
        """As in `a, b`, and in `col1, col2, col3`, which only number the columns."""
        third = {"1": "3", "2": "3", "a": "c", "b": "c", "x": "z", "y": "z"}.get(word)
        sibling = tuple(third if own == word else own for own in words(name))
        return bool(third) and (len(sibling) == 1 or any(words(n) == sibling for n in header))

    for (head, first, own), (tail, second, other) in product(marked("head"), marked("tail")):
        facets = facet(header[head], first), facet(header[tail], second)
        costs = [0 if f <= ID else 1 if f <= NAME | {"index", "idx"} else 2 for f in facets]
        # `gene1` and `gene2` match, but `start_date` and `end_place` are not likely to.
        cost = sum(costs) / 2 + (2 in costs and facets[0] != facets[1])
        is_vague = min(len(first), len(second)) == 1 and 2 in costs and facets[0] != facets[1]
        if head != tail and not is_vague and (own is other or not cost):
            score = (own.strength if own is other else -1) - cost
            is_matched = own is other and (facets[0] == facets[1] or not cost)
            yield Ends(score, head, tail, (first, second), _set(own.relation), is_matched)


def relation_score(name: str, chosen: Ends | None = None) -> float:
    """Above 0 for a name that would suit the relation between the `chosen` ends."""
    own = frozenset(words(name))
    if chosen and own & set(chosen.sides):
        return 0
    core, rest = (4, own - RELATION) if own & RELATION else (2, own - VAGUE_RELATION)
    if rest == own:
        return 0
    cost = 0 if rest <= ID else 1 if rest <= ID | NAME | KIND else 2
    return core - cost + bool(chosen and own & chosen.relation and cost < 2)
