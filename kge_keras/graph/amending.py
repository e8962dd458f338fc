"""Changes to a run's graph that need no other data: added facts, and a curator's decisions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph.assembly import with_held_out
from kge_keras.graph.graph import Graph, no_facts
from kge_keras.graph.splits import distinct, is_among
from kge_keras.graph.updating import trained_entities_first
from kge_keras.graph.vocabulary import Vocabulary
from kge_keras.io.cells import TRIPLE
from kge_keras.io.decisions import DECISION, SAME_AS, no_decisions, read_decisions
from kge_keras.io.formats import Source

SPLITS = ("train", "valid", "test")


def joined(old: Graph, more: Graph | None) -> Graph:
    """The old graph with any more facts in train, and with what else those came with. The splits
    that were drawn are back in train. `following` adds the rest of the old graph."""
    own = {name: no_facts() for name in old.drawn} | {"train": old.learned}
    graph = replace(old, notes=(), drawn=(), **own)  # type: ignore[arg-type]
    if more is None:
        return graph
    graph = _knowing(graph, more.entities, more.relations)
    graph = replace(
        graph,
        entities=_named(graph.entities, more.entities),
        relations=_named(graph.relations, more.relations),
    )
    facts, weighted, false = (
        _moved(own, more, graph) for own in (more.facts, more.weighted, more.retracted)
    )
    is_kept = ~is_among(old.weighted, facts, *graph.sizes)
    labels = sorted({*old.concept_labels, *more.concept_labels})
    concepts = [
        np.stack(
            [
                graph.entities.ids(own.entities.labels)[own.concepts[:, 0]],
                pd.Index(labels).get_indexer(own.concept_labels)[own.concepts[:, 1]],
            ],
            1,
            dtype="i",
        )
        for own in (old, more)
    ]
    return replace(
        _amended(graph, facts, false),
        weighted=np.concatenate([old.weighted[is_kept], weighted]),
        weights=np.concatenate([old.weights[is_kept], more.weights]),
        concepts=np.unique(np.concatenate(concepts), axis=0),
        concept_labels=tuple(labels),
        attributes=more.attributes,
        notes=tuple(note for note in more.notes if "held out" not in note),
    )


def decisions_on(old: Graph, source: Source, notes: list[str]) -> pd.DataFrame:
    """A file's decisions, in the labels of the graph that they were taken on."""
    table = read_decisions(source, notes)
    if table is None:
        raise UserError("The decisions need the columns head, relation, tail and decision.")
    if table.empty:
        raise UserError("No row has a decision. Write accept or reject in that column.")
    ids = old.ids(table)
    is_pair = (table["relation"] == SAME_AS).to_numpy()
    for row, at in np.argwhere((ids < 0) & ~(is_pair[:, None] & [False, True, False]))[:1]:
        try:
            old.vocabularies[TRIPLE[at]].id(table.iloc[row, at])
        except UserError as error:
            raise UserError(f"In the decisions: {error} Give new facts to --add.") from None
    ids[is_pair, 1] = 0
    labels = old.labelled(ids)[TRIPLE]
    labels.loc[is_pair, "relation"] = SAME_AS
    was_fact = is_among(ids, old.facts, *old.sizes) & ~is_pair
    table = labels.assign(decision=table[DECISION], was_fact=was_fact).drop_duplicates()
    if len(twice := table[table.duplicated(TRIPLE)]):
        raise UserError(f"{' '.join(twice.iloc[0][TRIPLE])} is both accepted and rejected.")
    counts = table[DECISION].value_counts()
    notes.append(
        f"Decisions: {counts.get('accept', 0):,} accepted and {counts.get('reject', 0):,} rejected."
    )
    return no_decisions(table.to_dict("list"))


def with_decisions(graph: Graph, *tables: pd.DataFrame) -> Graph:
    """Accepted triples are facts and rejected ones are false, whatever the data says. Of several
    decisions on one triple, the last counts. One whose label has left the graph waits for it."""
    decisions = pd.concat(tables).drop_duplicates(TRIPLE, keep="last", ignore_index=True)
    if decisions.empty:
        return graph
    graph = replace(graph, decisions=decisions)
    return _amended(graph, graph.decided("accept"), graph.decided("reject"))


def held_out_again(graph: Graph, seed: int, shares: tuple[float, ...]) -> Graph:
    notes = list(graph.notes)
    graph = with_held_out(graph, seed, shares, notes, pin_types=True)
    return trained_entities_first(replace(graph, notes=tuple(notes)))


def _amended(graph: Graph, true: np.ndarray, false: np.ndarray) -> Graph:
    sizes = graph.sizes

    def without(facts: np.ndarray, others: np.ndarray) -> np.ndarray:
        return distinct(facts[~is_among(facts, others, *sizes)], *sizes)

    own: dict = {name: without(getattr(graph, name), false) for name in SPLITS}
    own["train"] = distinct(np.concatenate([own["train"], without(true, graph.facts)]), *sizes)
    if not len(own["train"]):
        raise UserError("That would leave no facts to train on.")
    own["retracted"] = np.concatenate([graph.retracted, false])
    for name in ("valid_negatives", "test_negatives", "retracted"):
        own[name] = without(own.get(name, getattr(graph, name)), true)
    is_kept = ~is_among(graph.weighted, np.concatenate([true, false]), *sizes)
    return replace(graph, weighted=graph.weighted[is_kept], weights=graph.weights[is_kept], **own)


def _knowing(graph: Graph, *more: Vocabulary) -> Graph:
    """With the labels that it lacks after its own. A display name stands for its label."""
    entities, relations = (
        Vocabulary(
            [*own.labels, *(label for label in new.labels if not own.has(label))],
            own.names,
            own.kind,
            own.prefixes | new.prefixes,
        )
        for own, new in zip((graph.entities, graph.relations), more, strict=True)
    )
    return replace(graph, entities=entities, relations=relations)


def _named(own: Vocabulary, more: Vocabulary) -> Vocabulary:
    labels = (own.labels[own.id(label)] for label in more.names)
    return own.with_names(own.names | dict(zip(labels, more.names.values(), strict=True)))


def _moved(facts: np.ndarray, more: Graph, graph: Graph) -> np.ndarray:
    pairs = zip(more.vocabularies.values(), graph.vocabularies.values(), facts.T, strict=True)
    return np.stack(
        [np.array([*map(new.id, old.labels)], np.int32)[ids] for old, new, ids in pairs], 1
    )
