"""From tables of labels to a `Graph`."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from kge_keras.graph.graph import Graph, no_facts
from kge_keras.graph.splits import distinct, held_out_size, hold_out, is_among
from kge_keras.graph.vocabulary import Vocabulary

TYPE_RELATIONS = ("http://www.w3.org/1999/02/22-rdf-syntax-ns#type", "rdf:type")


def encode(name: str, splits: Mapping[str, pd.DataFrame], notes: list[str]) -> Graph:
    """Number the labels of `splits`, which start with train, and keep each fact once."""
    tables = list(splits.values())
    entities, ends = _number([[table["head"], table["tail"]] for table in tables], "entity")
    relations, middles = _number([[table["relation"]] for table in tables], "relation")
    sizes = len(entities), len(relations)
    _note_lookalikes(entities, notes)
    _note_lookalikes(relations, notes)
    kept: dict[str, np.ndarray] = {}
    for split, (heads, tails), (relation_ids,) in zip(splits, ends, middles, strict=True):
        facts = distinct(np.stack([heads, relation_ids, tails], axis=1), *sizes)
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
    if unseen := len(entities) - graph.num_trained_entities:
        notes.append(f"Entities that occur in valid or test but not in train: {unseen:,}.")
    return graph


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


def with_held_out(graph: Graph, seed: int, notes: list[str], *, pin_types: bool) -> Graph:
    """Fill an empty valid or test split from train.

    `pin_types` keeps rdf:type facts in train: as concepts, they would give themselves away.
    """
    missing = [split for split in ("valid", "test") if not len(getattr(graph, split))]
    if not missing:
        return graph
    pinned = states_type(graph.train, graph) & pin_types
    train, *held = hold_out(graph.train, len(missing), seed, pinned)
    size, purpose = len(held[0]), " and for ".join(missing)
    if len(missing) == 1:
        notes.append(f"The folder gives no {purpose} facts, so they are taken from train.")
    if not size:
        notes.append(
            f"No facts could be held out for {purpose}: the graph is too small or too sparse. "
            "Nothing can be measured on an empty split."
        )
    else:
        notes.append(f"Facts held out with seed {seed}: {size:,} for {purpose}.")
        if size < held_out_size(len(graph.train)):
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
    pairs = np.unique(np.stack([entities, concepts], axis=1, dtype=np.int32), axis=0)
    return replace(graph, concepts=pairs, concept_labels=tuple(concept_labels))


def with_names(graph: Graph, given: pd.DataFrame, notes: list[str]) -> Graph:
    """Attach a table of (label, name) to entities and relations."""
    given = given.drop_duplicates()
    first = given.drop_duplicates("label")
    if extra := len(given) - len(first):
        notes.append(f"Names skipped because their label already has one: {extra:,}.")
    labels, names = first["label"].to_numpy(), first["name"].to_numpy()
    is_entity, is_relation = graph.entities.ids(labels) >= 0, graph.relations.ids(labels) >= 0
    _known(is_entity | is_relation, "Names", notes)

    def named(vocabulary: Vocabulary, own: np.ndarray) -> Vocabulary:
        by_label = dict(zip(labels[own], names[own], strict=True))
        return Vocabulary(vocabulary.labels, by_label, vocabulary.kind)

    entities, relations = named(graph.entities, is_entity), named(graph.relations, is_relation)
    return replace(graph, entities=entities, relations=relations)


def encode_negatives(graph: Graph, given: pd.DataFrame, notes: list[str]) -> np.ndarray:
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
