"""Questions to a trained committee, with labels in and DataFrames out."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.errors import UserError, require_count
from kge_keras.graph import Graph, Vocabulary, read_triples
from kge_keras.graph.formats import Source
from kge_keras.members import Embedding, FactIndex
from kge_keras.progress import progress_bar
from kge_keras.ranking.answers import Answerer, Calibration, constraints_of
from kge_keras.ranking.frozen import freeze
from kge_keras.ranking.rows import top_k
from kge_keras.ranking.scan import Block, Scan
from kge_keras.ranking.tracing import traced
from kge_keras.slots import HEAD, TAIL, TRIPLE, questions, triples


class Predictor:
    """A committee, its calibration and its graph.

    The committee must not be trained any further: parts of its answers are computed only once.

    Tables hold labels in `head`, `relation` and `tail`. Where the graph has display names,
    `head_name` and the like follow.

    Args:
        known: The facts that are not news; by default, those of every split.
        verbose: Show progress on standard error.
        trained: Those of the known facts that the committee learned from; by default, all.
    """

    def __init__(
        self,
        graph: Graph,
        committee: Committee,
        calibration: Calibration,
        known: np.ndarray | None = None,
        verbose: bool = False,
        trained: np.ndarray | None = None,
    ) -> None:
        self.graph, self.committee, self.calibration = graph, committee, calibration
        self.known, self.verbose = graph.facts if known is None else known, verbose
        self.trained = self.known if trained is None else trained
        self._sizes = len(graph.entities), len(graph.relations)
        self._functions: dict[tuple, Any] = {}

    @cached_property
    def answerer(self) -> Answerer:
        known = FactIndex.of(self.known, *self._sizes)
        is_all = len(self.trained) == len(self.known)
        trained = known if is_all else FactIndex.of(self.trained, *self._sizes)
        constraints = constraints_of(self.committee, self.known, self.graph.concepts)
        gone = (
            FactIndex.of(self.graph.retracted, *self._sizes) if len(self.graph.retracted) else None
        )
        return Answerer(self.committee, known, constraints, self.calibration, None, trained, gone)

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        include_known: bool = False,
        by_member: bool = False,
    ) -> pd.DataFrame:
        """The k best fillers of the one part that is not given.

        `probability` is the chance of being the answer. Over all candidates it sums to
        `answerable`, the chance that the question has an answer missing at all. Known facts are
        no candidates unless `include_known`, which adds a `known` column. `by_member` adds a
        column for each member, with its own k best entities.
        """
        if sum(part is None for part in (head, relation, tail)) != 1:
            raise UserError("Give exactly two of head, relation and tail.")
        require_count(k)
        entities, lists = self.graph.entities, []
        if relation is None:
            if by_member:
                raise UserError(
                    "Members have their own lists of heads and tails, not of relations."
                )
            ends = np.array([[entities.id(str(head))], [entities.id(str(tail))]], np.int32)
            asked = tf.constant([*ends[:, 0], min(k, self._sizes[1])], tf.int32)
            results = self._top(True, include_known)(asked)
            ids, shares, answerable = (part.numpy()[0] for part in results)
            found = np.column_stack(np.broadcast_arrays(ends[0], ids, ends[1]))
        else:
            anchor, side = (head, TAIL) if tail is None else (tail, HEAD)
            question = entities.id(str(anchor)), 2 * self.graph.relations.id(relation) + side
            asked = tf.constant([*question, min(k, self._sizes[0])], tf.int32)
            results = self._top(False, include_known, by_member)(asked)
            ids, shares, answerable, *lists = (part.numpy()[0] for part in results)
            found = triples(*np.broadcast_arrays(*question, ids))
        found, extra = found[ids >= 0], {"probability": shares[ids >= 0].astype(float)}
        extra["answerable"] = np.full(len(found), answerable[0], float)
        if include_known:
            extra["known"] = self.answerer.known.contains(*questions(found)[: len(found)].T).numpy()
        for member, own in zip(self.committee.members, lists, strict=False):
            extra[f"by_{member.name}"] = entities.display(own[ids >= 0])
        return self.labelled(found, **extra)

    def score(self, source: Source) -> pd.DataFrame:
        """One row for each row of a file or DataFrame of triples, as `judge` describes it.

        A row with an unknown label has no probability, and `error` says why.
        """
        table = read_triples(source)
        ids = self._ids(table)
        is_fine = (ids >= 0).all(axis=1)
        judged = self.judge(ids[is_fine]).set_axis(table.index[is_fine])
        scored = table.join(judged.astype({"verdict": "boolean", "known": "boolean"}))
        unknown = np.array([f"unknown {column}" for column in TRIPLE])[(ids < 0).argmax(axis=1)]
        scored["error"] = np.where(is_fine, "", unknown)
        scored.attrs = table.attrs
        return scored

    def judge(self, facts: np.ndarray) -> pd.DataFrame:
        """For rows of ids: `probability` of being true, `verdict`, `known`, `agreement` and votes.

        A member's vote is 1 over the rank that it gives the triple, in the better of its two
        questions. `agreement` is the share of members that rank it in their top ten.
        """
        names = [f"vote_{member.name}" for member in self.committee.members]
        if not len(facts):
            return pd.DataFrame(columns=["probability", "verdict", "known", "agreement", *names])
        with progress_bar(
            "scoring", 2 * len(facts), "questions", self.verbose and len(facts) > 5000
        ) as bar:
            evidence = self._evidence(questions(facts), bar)
        judged = self.answerer.judge(tf.constant(facts, tf.int32), *evidence)
        judged = {name: column.numpy() for name, column in judged.items()}
        votes = dict(zip(names, judged.pop("votes").T, strict=True))
        return pd.DataFrame(judged | votes)

    def similar(self, entity: str, k: int = 10) -> pd.DataFrame:
        """The k nearest entities, by the members' mean cosine `similarity`."""
        require_count(k)
        own, vectors = self.graph.entities.id(entity), self._vectors
        similarity = vectors @ vectors[own]
        order = np.argsort(-similarity, kind="stable")
        nearest = order[order != own][:k]
        table = pd.DataFrame({"entity": self.graph.entities.labels[nearest]})
        if self.graph.entities.names:
            table["entity_name"] = self.graph.entities.display(nearest)
        return table.assign(similarity=similarity[nearest].astype(float))

    def embeddings(self, member: str | None = None) -> pd.DataFrame:
        """One row for each entity, indexed by label: a member's own, or all side by side."""
        tables = {m.name: m.entities for m in self.committee.members if isinstance(m, Embedding)}
        if member is not None and member not in tables:
            raise UserError(f"No member {member!r} has embeddings. These do: {', '.join(tables)}.")
        vectors = self._vectors if member is None else tables[member].numpy()
        return pd.DataFrame(vectors, pd.Index(self.graph.entities.labels, name="entity"))

    def labelled(self, facts: np.ndarray, **extra: Any) -> pd.DataFrame:
        """Rows of ids as a table of labels, then `extra` columns, then any display names."""
        columns = dict(zip(TRIPLE, self._columns(facts), strict=True)) | extra
        for column, vocabulary, ids in zip(TRIPLE, self._vocabularies, facts.T, strict=True):
            if vocabulary.names:
                columns[f"{column}_name"] = vocabulary.display(ids)
        return pd.DataFrame(columns)

    @property
    def _vocabularies(self) -> tuple[Vocabulary, ...]:
        return self.graph.entities, self.graph.relations, self.graph.entities

    def _columns(self, facts: np.ndarray, display: bool = False) -> list[np.ndarray]:
        pairs = zip(self._vocabularies, facts.T, strict=True)
        return [own.display(ids) if display else own.labels[ids] for own, ids in pairs]

    def _ids(self, table: pd.DataFrame) -> np.ndarray:
        pairs = zip(self._vocabularies, TRIPLE, strict=True)
        return np.column_stack([vocabulary.ids(table[column]) for vocabulary, column in pairs])

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.answerer.embed(tf.range(self._sizes[0])).numpy()

    @cached_property
    def _evidence(self) -> Scan:
        return Scan(self.committee, self.answerer.evidence)

    @cached_property
    def _frozen(self) -> Committee:
        with tf.init_scope():
            return freeze(self.committee)

    def _top(self, of_relations: bool, include_known: bool, by_member: bool = False) -> Callable:
        """Graph code for one kind of question, which takes its two ids and k."""
        answerer = self.answerer

        def entities(asked: tf.Tensor) -> list[tf.Tensor]:
            block, k = Block(self._frozen, asked[None, :1], asked[1:2]), asked[2]
            own = [
                answerer.candidates_only(block, s, include_known)
                for s in block.members
                if by_member
            ]
            return answerer.top(block, k, include_known) + [top_k(s, k)[0] for s in own]

        def relations(asked: tf.Tensor) -> list[tf.Tensor]:
            return answerer.top_relations(
                asked[:1], asked[1:2], asked[2], answerer.judge_in_graph, include_known
            )

        kind = of_relations, include_known, by_member
        if kind not in self._functions:
            self._functions[kind] = traced(relations if of_relations else entities, (3,))
        return self._functions[kind]
