"""From tables of labels to a `Graph`."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kge_keras.graph.graph import Graph, no_facts
from kge_keras.graph.splits import distinct, held_out_size, hold_out, is_among
from kge_keras.graph.vocabulary import Vocabulary
from kge_keras.io.statements import Statements

TYPE_RELATIONS = ("http://www.w3.org/1999/02/22-rdf-syntax-ns#type", "rdf:type")


def encode(
    name: str, splits: Mapping[str, pd.DataFrame], prefixes: Mapping[str, str], notes: list[str]
) -> tuple[Graph, np.ndarray]:
    """Number the labels of `splits`, which start with train, and keep each fact once.

    An undirected edge is kept one way round, and is among the facts returned beside the graph.
    """
    tables = list(splits.values())
    entities, ends = _number([[table["head"], table["tail"]] for table in tables], "entity")
    relations, middles = _number([[table["relation"]] for table in tables], "relation")
    sizes = len(entities), len(relations)
    _note_lookalikes(entities, notes)
    _note_lookalikes(relations, notes)
    entities.prefixes = relations.prefixes = dict(prefixes)
    kept: dict[str, np.ndarray] = {}
    undirected, weighted = [no_facts()], []
    for split, (heads, tails), (relation_ids,) in zip(splits, ends, middles, strict=True):
        facts, table = np.stack([heads, relation_ids, tails], axis=1), splits[split]
        if "undirected" in table:
            is_undirected = table["undirected"].eq(True).to_numpy()
            facts = np.where((is_undirected & (heads > tails))[:, None], facts[:, ::-1], facts)
            undirected.append(facts[is_undirected])
        if "weight" in table:
            weighted.append(pd.DataFrame(facts).assign(weight=table["weight"].fillna(1).array))
        facts = distinct(facts, *sizes)
        if repeats := len(heads) - len(facts):
            place = f" from {split}" if len(splits) > 1 else ""
            notes.append(f"Duplicate facts dropped{place}: {repeats:,}.")
        for earlier, known in kept.items():
            shared = is_among(facts, known, *sizes)
            if shared.any():
                notes.append(f"Facts dropped from {split}, being in {earlier}: {shared.sum():,}.")
            facts = facts[~shared]
        kept[split] = facts
    train, valid, test = (kept.get(split, no_facts()) for split in ("train", "valid", "test"))
    graph = Graph(name, entities, relations, train, valid, test)
    if weighted:  # of a fact's several weights, the highest counts
        weights = pd.concat(weighted).groupby([0, 1, 2]).max().query("weight < 1").reset_index()
        own = weights[[0, 1, 2]].to_numpy(np.int32), weights["weight"].to_numpy(np.float32)
        graph = replace(graph, weighted=own[0], weights=own[1])
    if unseen := len(entities) - graph.num_trained_entities:
        notes.append(f"Entities that occur in valid or test but not in train: {unseen:,}.")
    return graph, np.concatenate(undirected)


def with_both_directions(graph: Graph, undirected: np.ndarray, notes: list[str]) -> Graph:
    """An edge's reverse joins it in its split, so that neither gives the other away."""
    if not len(undirected):
        return graph
    notes.append(f"Undirected edges, each a fact in both directions: {len(undirected):,}.")

    def reversible(facts: np.ndarray) -> np.ndarray:
        is_new = ~is_among(facts[:, ::-1], graph.facts, *graph.sizes)
        return is_among(facts, undirected, *graph.sizes) & is_new

    splits: dict = {
        name: distinct(np.concatenate([facts, facts[reversible(facts), ::-1]]), *graph.sizes)
        for name in ("train", "valid", "test")
        for facts in [getattr(graph, name)]
    }
    twice = reversible(graph.weighted)
    weighted = np.concatenate([graph.weighted, graph.weighted[twice, ::-1]])
    return replace(
        graph, weighted=weighted, weights=np.append(graph.weights, graph.weights[twice]), **splits
    )


def _number(splits: list[list[pd.Series]], kind: str) -> tuple[Vocabulary, list[np.ndarray]]:
    """Ids for the columns of each split: the first split's labels sorted, then the rest sorted."""
    codes, labels = pd.concat([column for split in splits for column in split]).factorize()
    by_split = np.split(codes, np.cumsum([sum(map(len, split)) for split in splits])[:-1])
    trained = by_split[0].max() + 1  # Codes count up in order of first appearance.
    order = np.concatenate([labels[:trained].argsort(), labels[trained:].argsort() + trained])
    ids = np.argsort(order).astype(np.int32)
    return Vocabulary(labels[order].tolist(), kind=kind), [
        ids[part].reshape(len(split), -1) for part, split in zip(by_split, splits, strict=True)
    ]


def _note_lookalikes(vocabulary: Vocabulary, notes: list[str]) -> None:
    """Labels are exact text, so a slip in typing makes a new one. Point out the likely slips."""
    first: dict[str, str] = {}
    pairs = []
    for label in vocabulary.labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if first.setdefault(plain, label) != label:
            pairs.append((first[plain], label))
    if pairs:
        notes.append(
            f"{vocabulary.kind.capitalize()} labels that look like another and were kept apart, "
            f"such as {pairs[0][0]!r} and {pairs[0][1]!r}: {len(pairs):,}."
        )


def with_held_out(
    graph: Graph, seed: int, shares: Sequence[float], notes: list[str], *, pin_types: bool
) -> Graph:
    """Fill an empty valid or test split from train, with any `shares` of train, valid and test.

    `pin_types` keeps rdf:type facts in train: as concepts, they would give themselves away.
    Doubtful facts stay too, since they are no measure of a model.
    """
    missing = [split for split in ("valid", "test") if not len(getattr(graph, split))]
    if not missing:
        if shares:
            notes.append("The data comes with its own split, so the shares were not used.")
        return graph
    pinned = (states_type(graph.train, graph) & pin_types) | graph.is_doubtful(graph.train)
    share = dict(zip(("valid", "test"), np.divide(shares[1:], sum(shares)), strict=False))
    wanted = [held_out_size(len(graph.train), share.get(split)) for split in missing]
    train, *held = hold_out(graph.train, wanted, seed, pinned)
    if len(missing) == 1:
        notes.append(f"The folder gives no {missing[0]} facts, so they are taken from train.")
    if len(train) == len(graph.train) and (any(wanted) or not shares):
        notes.append(
            f"No facts could be held out for {' and for '.join(missing)}: the graph is too small "
            "or too sparse. Nothing can be measured on an empty split."
        )
    else:
        sizes = (f"{len(own):,} for {split}" for own, split in zip(held, missing, strict=True))
        notes.append(f"Facts held out with seed {seed}: {' and '.join(sizes)}.")
        if sum(map(len, held)) < sum(wanted):
            notes.append("That is fewer than usual, to keep every entity and relation in train.")
    splits: dict = dict(zip(missing, held, strict=True))
    return replace(graph, train=train, drawn=tuple(missing), **splits)


def states_type(facts: np.ndarray, graph: Graph) -> np.ndarray:
    return np.isin(facts[:, 1], graph.relations.ids(TYPE_RELATIONS))


def with_concepts(graph: Graph, given: pd.DataFrame | None, notes: list[str]) -> Graph:
    """Attach a table of (entity, concept), or else the concepts that rdf:type facts state."""
    if given is None:
        typed = graph.train[states_type(graph.train, graph)]
        entities, labels = typed[:, 0], graph.entities.labels[typed[:, 2]]
        if len(typed):
            notes.append(f"Facts of rdf:type that give concepts, all in train: {len(typed):,}.")
    else:
        entities = graph.entities.ids(given["entity"].tolist())
        known = _known(entities >= 0, "Concepts", notes)
        entities, labels = entities[known], given["concept"].to_numpy()[known]
    concepts, concept_labels = pd.factorize(labels, sort=True)
    _note_lookalikes(Vocabulary(concept_labels, kind="concept"), notes)
    pairs = np.unique(np.stack([entities, concepts], axis=1, dtype=np.int32), axis=0)
    return replace(graph, concepts=pairs, concept_labels=tuple(concept_labels))


def with_names(graph: Graph, found: Statements, notes: list[str]) -> Graph:
    """Attach the display names of entities and of relations."""

    def named(vocabulary: Vocabulary, given: pd.DataFrame) -> Vocabulary:
        own = _by_own_label(vocabulary, given, "label").drop_duplicates("label")
        return vocabulary.with_names(dict(zip(own["label"], own["name"], strict=True)))

    if not len(found.names) and not len(found.relation_names):
        return graph
    entities = named(graph.entities, found.names)
    relations = named(graph.relations, found.relation_names)
    labels = pd.concat([found.names, found.relation_names])["label"].unique()
    _known((graph.entities.ids(labels) >= 0) | (graph.relations.ids(labels) >= 0), "Names", notes)
    if extra := found.names.drop_duplicates()["label"].duplicated().sum():
        notes.append(f"Names skipped because their label already has one: {extra:,}.")
    return replace(graph, entities=entities, relations=relations)


def with_attributes(graph: Graph, given: pd.DataFrame, notes: list[str]) -> Graph:
    """Attach the attributes of entities, and in RDF of relations, sorted and each once."""
    if not len(given):
        return graph
    given = given.drop_duplicates(["entity", "attribute", "value"]).reset_index(drop=True)
    own = _by_own_label(graph.entities, given, "entity")
    rest = given.drop(own.index)
    own = pd.concat(
        [own, rest[rest["entity"].isin(graph.relations.labels) & ~rest["entity"].str.isdecimal()]]
    )
    _known(given.index.isin(own.index), "Attribute values", notes)
    return replace(
        graph, attributes=own.sort_values(["entity", "attribute", "value"], ignore_index=True)
    )


def _by_own_label(vocabulary: Vocabulary, table: pd.DataFrame, column: str) -> pd.DataFrame:
    """The rows about known labels, with the label in place of a name or prefixed name for it."""
    ids = vocabulary.ids(table[column].tolist())
    return table[ids >= 0].assign(**{column: pd.array(vocabulary.labels[ids[ids >= 0]], str)})


def with_negatives(
    graph: Graph, given: Mapping[str, pd.DataFrame], seed: int, notes: list[str]
) -> Graph:
    """Attach the false triples of each split. Those of train are known to be false, and are also
    shared out, to calibrate on and to test on."""
    found = {split: _encode_negatives(graph, rows, notes) for split, rows in given.items()}
    known = found.get("train", no_facts())
    if (
        is_fact := is_among(known, graph.facts, *graph.sizes) if len(known) else np.zeros(0, bool)
    ).any():
        notes.append(f"Triples marked both true and false, kept as facts: {is_fact.sum():,}.")
    halves = np.array_split(np.random.default_rng(seed).permutation(known[~is_fact]), 2)
    negatives: dict = {
        f"{split}_negatives": distinct(
            np.concatenate([found.get(split, half[:0]), half]), *graph.sizes
        )
        for split, half in zip(("valid", "test"), halves, strict=True)
    }
    return replace(graph, retracted=known[~is_fact], **negatives)


def _encode_negatives(graph: Graph, given: pd.DataFrame, notes: list[str]) -> np.ndarray:
    """False triples as sorted, distinct ids."""
    ids = graph.ids(given)
    ids = ids[_known(ids.min(axis=1) >= 0, "Negatives", notes)]
    negatives = distinct(ids, *graph.sizes)
    if repeats := len(ids) - len(negatives):
        notes.append(f"Duplicate negatives dropped: {repeats:,}.")
    return negatives


def _known(known: np.ndarray, what: str, notes: list[str]) -> np.ndarray:
    if not known.all():
        share = f"{(~known).sum():,} of {len(known):,}"
        notes.append(f"{what} skipped because no fact has their label: {share}.")
    return known
