"""Carries what an earlier model has seen over to the graph as it now stands."""

from dataclasses import replace

import numpy as np

from kge_keras.graph.assembly import TYPE_RELATIONS
from kge_keras.graph.graph import Graph
from kge_keras.graph.splits import distinct, held_out_size, hold_out, is_among
from kge_keras.graph.vocabulary import Vocabulary


def translate(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    """Each old id's new id, or −1. Display names play no part."""
    return Vocabulary(new.labels).ids(old.labels)


def carried(facts: np.ndarray, old: Graph, new: Graph) -> np.ndarray:
    """Those of the old graph's triples whose labels are still there, in the new graph's ids."""
    entities, relations = (
        translate(old.entities, new.entities),
        translate(old.relations, new.relations),
    )
    moved = np.stack([entities[facts[:, 0]], relations[facts[:, 1]], entities[facts[:, 2]]], axis=1)
    return moved[(moved >= 0).all(axis=1)]


def succeeding(new: Graph, old: Graph, old_trained: np.ndarray, seed: int) -> Graph:
    """The new graph, split so that nothing is measured on a fact that the old model learned from.

    Facts that are gone become `retracted`.
    """
    sizes = len(new.entities), len(new.relations)
    trained = carried(np.concatenate([old_trained, old.retracted]), old, new)
    validated = carried(old.valid, old, new)
    given = carried(np.concatenate([old.facts, old.retracted]), old, new)
    retracted = distinct(given[~is_among(given, new.facts, *sizes)], *sizes)
    if new.split_by_seed:
        facts = distinct(new.facts, *sizes)
        # As ever, the facts that give concepts stay in train.
        gives_concepts = np.isin(facts[:, 1], new.relations.ids(TYPE_RELATIONS))
        is_old = is_among(facts, np.concatenate([trained, validated]), *sizes)
        train, valid, test = hold_out(
            facts, 2, seed, is_old | gives_concepts, held_out_size((~is_old).sum())
        )
        notes = [note for note in new.notes if "held out" not in note and "fewer than" not in note]
    else:
        held = np.concatenate([new.valid, new.test])
        was_trained = is_among(held, trained, *sizes)
        validates = (np.arange(len(held)) < len(new.valid)) | is_among(held, validated, *sizes)
        train = np.concatenate([new.train, held[was_trained]])
        valid, test = held[~was_trained & validates], held[~was_trained & ~validates]
        notes = list(new.notes)
    kept = is_among(new.facts, carried(old.facts, old, new), *sizes).sum()
    notes.append(
        f"Since the earlier run, {len(new.facts) - kept:,} facts were added and "
        f"{len(old.facts) - kept:,} retracted. Only facts that it never learned from are held "
        f"out: {len(valid):,} for valid and {len(test):,} for test."
    )
    split = replace(
        new, train=train, valid=valid, test=test, retracted=retracted, notes=tuple(notes)
    )
    return _trained_entities_first(split)


def _trained_entities_first(graph: Graph) -> Graph:
    labels = graph.entities.labels
    order = np.lexsort((labels, ~np.isin(np.arange(len(labels)), graph.train[:, ::2])))
    ids = np.argsort(order).astype(np.int32)

    def renumbered(facts: np.ndarray) -> np.ndarray:
        moved = np.stack([ids[facts[:, 0]], facts[:, 1], ids[facts[:, 2]]], axis=1)
        return distinct(moved, len(labels), len(graph.relations))

    names = ("train", "valid", "test", "valid_negatives", "test_negatives", "retracted")
    triples: dict = {name: renumbered(getattr(graph, name)) for name in names}
    return replace(
        graph,
        entities=Vocabulary(labels[order], graph.entities.names, graph.entities.kind),
        concepts=np.column_stack([ids[graph.concepts[:, 0]], graph.concepts[:, 1]]),
        **triples,
    )
