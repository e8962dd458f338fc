"""Questions that leave out one part of a triple: labels in, and tables of answers out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.errors import UserError, require_count
from kge_keras.graph import HEAD, TAIL, Graph
from kge_keras.graph.arrivals import read_arrivals
from kge_keras.io.cells import TRIPLE
from kge_keras.io.formats import Source
from kge_keras.io.progress import progress_bar
from kge_keras.io.questions import answered, read_labels, read_questions
from kge_keras.model import Ids, traced
from kge_keras.tasks.classify import classify
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.predict import predict
from kge_keras.tasks.relate import relate
from kge_keras.tasks.welcome import Welcome

AT_ONCE = 2048  # questions


@dataclass(frozen=True)
class Options:
    """How a question is answered."""

    k: int = 10
    include_known: bool = False  # rank known facts too, and add the column `known`
    by_member: bool = False  # add a column for each member, with its own k best entities
    candidates: Source | Iterable[str] | None = None  # only these entities: labels, or a file
    concept: str | None = None  # only entities of this concept
    context: Source | None = None  # facts about entities that the run has not seen
    attributes: Source | None = None  # their text and numbers
    exact: bool = False  # score every entity, on a graph of any size

    def __post_init__(self) -> None:
        require_count(self.k)


class Setting(NamedTuple):
    """What the options come to, for all questions alike."""

    graph: Graph  # with any new labels
    room: int  # for newcomers, or 0 with no context
    arrays: dict[str, Any]  # the further inputs of the question's graph
    notes: list[str]


class Asker:
    def __init__(self, knowledge: Knowledge, welcome: Callable[[], Welcome], verbose: bool) -> None:
        self.knowledge, self._welcome, self.verbose = knowledge, welcome, verbose
        self._graphs: dict[tuple, Callable] = {}

    def one(self, labels: list[str | None], options: Options) -> pd.DataFrame:
        if labels.count(None) != 1:
            raise UserError("Give exactly two of head, relation and tail.")
        setting = self._setting(options)
        parts = zip(labels, setting.graph.vocabularies.values(), strict=True)
        ids = [[0 if label is None else own.id(str(label)) for label, own in parts]]
        table = self._answers(np.array(ids, np.int32), labels.index(None), options, setting)[1]
        table.attrs["notes"] = tuple(setting.notes)
        return table

    def many(self, source: Source, options: Options) -> pd.DataFrame:
        questions, setting = read_questions(source), self._setting(options)

        def answer(rows: pd.DataFrame, part: str) -> tuple[pd.DataFrame, np.ndarray]:
            ids, asked = setting.graph.ids(rows), TRIPLE.index(part)
            ids[:, asked] = 0
            fine = np.flatnonzero((ids >= 0).all(axis=1))
            tables = []
            for some in np.array_split(fine, len(fine) // AT_ONCE + 1):
                if len(some):
                    which, table = self._answers(ids[some], asked, options, setting)
                    tables.append(table.set_axis(some[which]))
                bar.update(len(some))
            table = pd.concat(tables) if tables else pd.DataFrame(index=fine)
            table.attrs["notes"] = tuple(setting.notes)
            return table, unknown_parts(ids)

        is_shown = self.verbose and len(questions) > AT_ONCE
        with progress_bar("answering", len(questions), "questions", is_shown) as bar:
            return answered(questions, answer)

    def _setting(self, options: Options) -> Setting:
        graph, room, arrays, notes = self.knowledge.graph, 0, dict[str, Any](), list[str]()
        if options.context is not None or options.attributes is not None:
            graph, facts, described, told = read_arrivals(
                graph, options.context, options.attributes
            )
            room, arrays["newcomers"] = self._welcome().read(facts, described)
            notes += told
        if (allowed := _allowed(graph, options, notes)) is not None:
            size = len(self.knowledge.graph.entities) + room
            arrays["allowed"] = np.pad(allowed, (0, size - len(allowed)))
        return Setting(graph, room, arrays, notes)

    def _answers(
        self, ids: np.ndarray, asked: int, options: Options, setting: Setting
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """For rows of ids of which one column is `asked`: each answer's row, and the answers."""
        if asked == 1 and (options.by_member or "allowed" in setting.arrays):
            raise UserError("Members' lists, candidates and concepts are of heads and tails only.")
        graph = setting.graph
        k = np.int32(min(options.k, graph.sizes[asked == 1]))
        inputs = ids, k, *tf.nest.flatten(setting.arrays)
        results = self._graph(asked, options, setting, inputs)(*map(tf.constant, inputs))
        found = {name: own.numpy() for name, own in results.items()}
        places = rows, _ = np.nonzero(found["ids"] >= 0)
        facts = ids[rows]
        facts[:, asked] = found["ids"][places]
        extra = {"probability": found["probabilities"][places].astype(float)}
        extra["answerable"] = found["answerable"][rows].astype(float)
        if options.include_known:
            extra["known"] = found["known"][places]
        for name in (f"by_{m.name}" for m in self.knowledge.committee.members if options.by_member):
            extra[name] = graph.entities.display(found[name][places])
        return rows, graph.labelled(facts, **extra)

    def _graph(self, asked: int, options: Options, setting: Setting, inputs: tuple) -> Callable:
        """The traced graph for one kind of question."""
        flags = options.include_known, options.by_member
        is_exact = options.exact or setting.arrays
        knowledge = self.knowledge.exact if is_exact else self.knowledge.for_best(options.k)

        def answer(ids: Ids, k: tf.Tensor, *flat: tf.Tensor) -> dict[str, tf.Tensor]:
            arrays, own = tf.nest.pack_sequence_as(setting.arrays, flat), knowledge
            if setting.room:
                own = self._welcome().admit(setting.room, arrays["newcomers"])
            columns = heads, relations, tails = tf.unstack(ids, axis=1)
            if asked == 1:
                found = relate(own, heads, tails, k, partial(classify, own), options.include_known)
            else:
                question = columns[2 - asked], 2 * relations + (TAIL if asked else HEAD)
                found = predict(own, *question, k, *flags, arrays.get("allowed"))
            if options.include_known:
                best = tf.maximum(found["ids"], 0)
                parts = [
                    best if at == asked else c[:, None] + 0 * best for at, c in enumerate(columns)
                ]
                is_known = own.known.holds(tf.reshape(tf.stack(parts, -1), [-1, 3]))
                found["known"] = tf.reshape(is_known, tf.shape(best))
            return found

        if (
            kind := (asked, *flags, knowledge.retriever, setting.room, *setting.arrays)
        ) not in self._graphs:
            shapes = ((None, *own.shape[1:]) if own.ndim else () for own in inputs)
            specs = map(tf.TensorSpec, shapes, (own.dtype for own in inputs))
            self._graphs[kind] = traced(answer, *specs)
        return self._graphs[kind]


def unknown_parts(ids: np.ndarray) -> np.ndarray:
    """For rows of ids, which part is unknown, or ""."""
    errors = np.array([f"unknown {column}" for column in TRIPLE])[(ids < 0).argmax(axis=1)]
    return np.where((ids < 0).any(axis=1), errors, "")


def _allowed(graph: Graph, options: Options, notes: list[str]) -> np.ndarray | None:
    """Which entities may be answers, or None for all."""
    if options.candidates is None and options.concept is None:
        return None
    allowed = np.ones(len(graph.entities), bool)
    if options.candidates is not None:
        ids = graph.entities.ids(labels := read_labels(options.candidates, graph.entities.has))
        if (ids < 0).all():
            first = f" {labels[0]!r} is not." if len(labels) else ""
            raise UserError(f"None of the candidates is an entity of the graph.{first}")
        if (ids < 0).any():
            example = labels[np.argmin(ids)]
            notes.append(f"Unknown candidates, such as {example!r}: {(ids < 0).sum():,}.")
        allowed &= np.isin(np.arange(len(allowed)), ids)
    if options.concept is not None:
        bearers = graph.concepts[graph.concepts[:, 1] == graph.concept_id(options.concept), 0]
        allowed &= np.isin(np.arange(len(allowed)), bearers)
    return allowed
