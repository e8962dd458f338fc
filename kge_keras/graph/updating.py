"""Carries what an earlier model has seen over to the graph as it now stands."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph.assembly import states_type, with_concepts
from kge_keras.graph.graph import Graph, no_facts
from kge_keras.graph.splits import MIN_MEASURED, distinct, held_out_size, hold_out, is_among
from kge_keras.graph.vocabulary import Vocabulary
from kge_keras.io.values import among

MIN_KEPT = 0.5  # of the earlier facts: with fewer, the data is more likely a part or another graph


class Renumbering(NamedTuple):
    """Each new entity's and relation's id in the earlier graph, or −1."""

    entities: np.ndarray
    relations: np.ndarray
    is_large: bool = False  # whether so much has changed that patterns should be mined again

    @property
    def directed(self) -> np.ndarray:
        return (2 * self.relations[:, None] + np.arange(2)).ravel()


def rows_of(table: np.ndarray, old_ids: np.ndarray) -> np.ndarray:
    """Rows by id, and the median row for a negative id."""
    return np.concatenate([table, np.median(table, axis=0)[None]])[np.maximum(old_ids, -1)]


def translate(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    """Each old id's new id, or −1. Display names play no part."""
    return Vocabulary(new.labels).ids(old.labels)


def carried(facts: np.ndarray, old: Graph, new: Graph) -> np.ndarray:
    """Those of the old graph's triples whose labels are still there, in the new graph's ids."""
    entities = translate(old.entities, new.entities)
    relations = translate(old.relations, new.relations)
    moved = np.stack([entities[facts[:, 0]], relations[facts[:, 1]], entities[facts[:, 2]]], axis=1)
    return moved[(moved >= 0).all(axis=1)]


def following(new: Graph, old: Graph) -> Graph:
    """The new graph, with what the old one was given and it was not: display names, concepts,
    attributes and false triples. Facts that are gone become `retracted`."""
    sizes, kept = new.sizes, num_shared(new, old)
    if kept < MIN_KEPT * len(old.facts):
        raise UserError(
            f"The data holds only {kept:,} of the earlier run's {len(old.facts):,} facts, so the "
            "rest would be retracted as false. Give the whole graph, or train without --from."
        )

    def still_false(*triples: np.ndarray) -> np.ndarray:
        moved = carried(np.concatenate(triples), old, new)
        return distinct(moved[~is_among(moved, new.facts, *sizes)], *sizes)

    negatives: dict = {
        name: still_false(getattr(old, name))
        for name in ("valid_negatives", "test_negatives")
        if not len(getattr(new, name))
    }
    retracted = np.concatenate([still_false(old.facts, old.retracted), new.retracted])
    added, gone = len(new.facts) - kept, len(old.facts) - kept
    note = f"Since the earlier run, {added:,} facts were added and {gone:,} retracted."
    return replace(
        _with_concepts_of(old, new),
        entities=_with_names_of(old.entities, new.entities),
        relations=_with_names_of(old.relations, new.relations),
        retracted=distinct(retracted, *sizes),
        attributes=_with_attributes_of(old, new),
        notes=(*new.notes, note),
        **negatives,
    )


def share_changed(new: Graph, old: Graph) -> float:
    """The facts added or retracted, as a share of the old graph's."""
    return (len(new.facts) + len(old.facts) - 2 * num_shared(new, old)) / len(old.facts)


def succeeding(new: Graph, old: Graph, seed: int) -> Graph:
    """The new graph, split so that nothing is measured on a fact that the old model learned."""
    sizes = new.sizes
    trained = carried(np.concatenate([old.learned, old.retracted]), old, new)
    validated = carried(old.valid, old, new)
    if new.split_by_seed:
        # The added facts are too unlike the whole to fit anything on, so they only measure.
        facts, valid = distinct(new.facts, *sizes), no_facts()
        is_old = is_among(facts, np.concatenate([trained, validated]), *sizes)
        size = held_out_size((~is_old).sum())
        pinned = is_old | states_type(facts, new) | new.is_doubtful(facts)
        # Nor may a fact be given away by its reverse, nor a decided one measure the model.
        pinned |= is_among(facts[:, ::-1], facts[~is_old], *sizes) | is_among(
            facts, new.decided("accept"), *sizes
        )
        train, test = hold_out(facts, [size * (size >= MIN_MEASURED)], seed, pinned)
        notes = [note for note in new.notes if "held out" not in note and "fewer than" not in note]
    else:
        held = np.concatenate([new.valid, new.test])
        was_trained = is_among(held, trained, *sizes)
        validates = (np.arange(len(held)) < len(new.valid)) | is_among(held, validated, *sizes)
        train = np.concatenate([new.train, held[was_trained]])
        valid, test = held[~was_trained & validates], held[~was_trained & ~validates]
        notes = list(new.notes)
    notes.append("Only facts that the earlier run never learned from are held out.")
    split = replace(new, train=train, valid=valid, test=test, notes=tuple(notes))
    return trained_entities_first(split)


def num_shared(new: Graph, old: Graph) -> int:
    """How many facts are in both, by their labels."""
    sizes = new.sizes
    return int(is_among(new.facts, carried(old.facts, old, new), *sizes).sum())


def _with_names_of(old: Vocabulary, new: Vocabulary) -> Vocabulary:
    labels = set(new.labels)
    kept = {label: name for label, name in old.names.items() if label in labels}
    return Vocabulary(new.labels, kept | new.names, new.kind, old.prefixes | new.prefixes)


def _with_attributes_of(old: Graph, new: Graph) -> pd.DataFrame:
    """An entity keeps an attribute's values, unless it is given others now."""
    before, now, keys = old.attributes, new.attributes, ["entity", "attribute"]
    remains = among(
        before["entity"], pd.Series([*new.entities.labels, *new.relations.labels], dtype=str)
    )
    is_replaced = pd.MultiIndex.from_frame(before[keys]).isin(pd.MultiIndex.from_frame(now[keys]))
    both = pd.concat([now, before[remains & ~is_replaced]])
    return both.sort_values([*keys, "value"], ignore_index=True)


def _with_concepts_of(old: Graph, new: Graph) -> Graph:
    """An entity keeps the concepts that a file gave it, unless a file gives it others now."""

    def rows(graph: Graph) -> tuple[pd.DataFrame, np.ndarray]:
        """Each entity and concept, and whether no rdf:type fact states it."""
        labels, (entities, concepts) = graph.entities.labels, graph.concepts.T
        own = [labels[entities], np.array(graph.concept_labels, object)[concepts]]
        stated = labels[graph.facts[states_type(graph.facts, graph)][:, ::2]]
        table = pd.DataFrame({"entity": own[0], "concept": own[1]})
        return table, ~pd.MultiIndex.from_arrays(own).isin([*map(tuple, stated)])

    (before, was_given), (now, is_given) = rows(old), rows(new)
    remains = before["entity"].isin(new.entities.labels)
    kept = before[was_given & remains & ~before["entity"].isin(now["entity"][is_given])]
    return with_concepts(new, pd.concat([now, kept]), []) if len(kept) else new


def trained_entities_first(graph: Graph) -> Graph:
    labels = graph.entities.labels
    order = np.lexsort((labels, ~np.isin(np.arange(len(labels)), graph.train[:, ::2])))
    ids = np.argsort(order).astype(np.int32)

    def moved(facts: np.ndarray) -> np.ndarray:
        return np.stack([ids[facts[:, 0]], facts[:, 1], ids[facts[:, 2]]], axis=1)

    names = ("train", "valid", "test", "valid_negatives", "test_negatives", "retracted")
    triples: dict = {name: distinct(moved(getattr(graph, name)), *graph.sizes) for name in names}
    return replace(
        graph,
        entities=Vocabulary(labels[order], graph.entities.names, "entity", graph.entities.prefixes),
        weighted=moved(graph.weighted),
        concepts=np.column_stack([ids[graph.concepts[:, 0]], graph.concepts[:, 1]]),
        **triples,
    )
