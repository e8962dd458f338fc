"""A finished run: the tasks, with labels in and DataFrames out."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.errors import UserError, require_count
from kge_keras.graph import Graph, questions
from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.entailment import entailed
from kge_keras.io import migration
from kge_keras.io.cells import TRIPLE
from kge_keras.io.formats import Source
from kge_keras.io.progress import progress_bar
from kge_keras.io.sources import read_triples
from kge_keras.io.storage import load_arrays, reading
from kge_keras.io.versions import DEFAULT_K
from kge_keras.model import Committee, Context, FactIndex
from kge_keras.recipes import Recipe, load_recipe
from kge_keras.recipes.settings import MAX_CURATED
from kge_keras.run import asking
from kge_keras.run.export import export
from kge_keras.run.folder import RunFolder
from kge_keras.run.measures import Measures
from kge_keras.scoring import Index
from kge_keras.tasks import audit, rule_book, suspects
from kge_keras.tasks.calibration import from_arrays
from kge_keras.tasks.classify import classify
from kge_keras.tasks.complete import Completer, Options
from kge_keras.tasks.duplicates import duplicates
from kge_keras.tasks.embed import embed
from kge_keras.tasks.explain import Explainer
from kge_keras.tasks.knowledge import Calibration, Knowledge
from kge_keras.tasks.welcome import Welcome


class Run:
    """A committee, its calibration and its graph, and the folder that tells how they were made.

    Tables hold labels in `head`, `relation` and `tail`. Where the graph has display names,
    `head_name` and the like follow. With `verbose`, progress shows on standard error.
    """

    def __init__(
        self,
        graph: Graph,
        committee: Committee,
        calibration: Calibration,
        folder: RunFolder | None = None,
        verbose: bool = False,
        *,
        recipe: Recipe | None = None,
        index: Index | None = None,
        wrong: np.ndarray | None = None,
        described: Descriptions | None = None,
    ) -> None:
        self.graph, self.committee, self.calibration = graph, committee, calibration
        self.verbose, self.recipe, self.index = verbose, recipe or load_recipe(), index
        own = self.recipe, described or Descriptions(graph, verbose)
        self._context = Context(graph.learned, graph.concepts, graph.sizes, *own)
        self._wrong = wrong  # each fact's probability of that
        self.metrics: dict[str, Any] = {}
        if folder:
            self.folder, self.path = folder, folder.path

    def __repr__(self) -> str:
        return f"Run({str(getattr(self, 'path', ''))!r}, {self.graph!r})"

    @property
    def exported(self) -> Path:
        """The SavedModel that training wrote."""
        return Path(self.folder.state()["exported"])

    @cached_property
    def completions(self) -> pd.DataFrame:
        """The list that training wrote."""
        return self.folder.read_completions()

    @cached_property
    def knowledge(self) -> Knowledge:
        graph = self.graph
        own = Knowledge.of(graph, self.committee, self.calibration, graph.facts, graph.learned)
        own = own.retrieving(self.index)
        if self._wrong is None or not (is_suspect := self._wrong >= audit.SUSPECT).any():
            return own
        return replace(own, suspects=FactIndex.of(graph.facts[is_suspect], *graph.sizes))

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        include_known: bool = False,
        by_member: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """The k best fillers of the one part that is not given.

        `probability` is the chance of being the answer. Over all candidates it sums to
        `answerable`, the chance that the question has an answer missing at all. The options are
        those of `run.asking.Options`: `candidates`, `concept`, `context`, `attributes` and `exact`.
        `include_known` ranks known facts too, and `by_member` adds each member's own list.
        """
        wanted = asking.Options(k, include_known, by_member, **options)
        return self._asker.one([head, relation, tail], wanted)

    def predict_many(self, source: Source, k: int = 10, **options: Any) -> pd.DataFrame:
        """Like `predict`, for a file or DataFrame in which each row leaves one part empty.

        `question` counts the rows from 1. One that cannot be answered comes back as it was
        given, and `error` says why.
        """
        return self._asker.many(source, asking.Options(k, **options))

    def score(self, source: Source, exact: bool = False) -> pd.DataFrame:
        """For each row of a file or DataFrame of triples: its `probability` of being true,
        `verdict`, `known`, `agreement` and the members' votes.

        A row with an unknown label has no probability, and `error` says why. `exact` ranks among
        all entities on a graph of any size.
        """
        ids = self.graph.ids(table := read_triples(source))
        is_fine = (ids >= 0).all(axis=1)
        judged = self._classified(ids[is_fine], exact).set_axis(table.index[is_fine])
        scored = table.join(judged.astype({"verdict": "boolean", "known": "boolean"}))
        scored["error"], scored.attrs = asking.unknown_parts(ids), table.attrs
        return scored

    def complete(self, k: int = 1000, **options: Any) -> pd.DataFrame:
        """The k most probable missing facts, with each member's vote and the facts in `support`.

        `probability` is the chance of turning up in a further batch of facts like the validation
        facts, which is less than the chance of being true. The options are those of
        `tasks.complete.Options`; `attrs["share"]` is the share of the questions searched.
        """
        wanted = Options(k, **options)
        best = self.completer.most_probable(wanted)
        found, graph = best[TRIPLE].to_numpy(), self.graph
        votes = self._classified(found, wanted.exact).drop(
            columns=["probability", "verdict", "known"]
        )
        table = graph.labelled(found, probability=best["probability"], **votes)
        table["support"] = [
            "; ".join(graph.sentences(own)) for own in self.completer.support(found)
        ]
        table["entailed"] = entailed(graph, found)
        table.attrs = best.attrs
        return table

    def audit(self, k: int = 1000) -> pd.DataFrame:
        """The k known facts with the highest `probability` of being wrong, each with the `reason`
        and any likely `correction`."""
        require_count(k)
        graph = self.graph
        if len(graph.facts) < audit.MIN_FACTS:
            raise UserError(
                f"An audit needs at least {audit.MIN_FACTS} facts, to know what is usual."
            )
        if self._wrong is None:
            _require_within_limit(graph)
            self._wrong = audit.suspicions(graph, self.committee, self._context)
        worst = np.argsort(-self._wrong, kind="stable")[:k]
        return suspects.described(self.knowledge, graph.facts[worst], self._wrong[worst])

    def duplicates(self, k: int = 100) -> pd.DataFrame:
        """The k pairs, `entity` and `other`, with the highest `probability` of being one thing."""
        require_count(k)
        _require_within_limit(self.graph)
        table, entities = duplicates(self.graph, self._context, k), self.graph.entities
        ends = table[["entity", "other"]]
        names = {f"{end}_name": entities.display(ends[end]) for end in ends if entities.names}
        return table.assign(**{end: entities.labels[ends[end]] for end in ends}, **names)

    def explain(self, head: str, relation: str, tail: str) -> pd.DataFrame:
        """What speaks for and against a triple: a row for each `reason`, with the known `facts`
        that it rests on, and one for each member's `share`. `attrs` has what `score` says."""
        parts = zip(self.graph.vocabularies.values(), (head, relation, tail), strict=True)
        asked = np.array([[own.id(str(label)) for own, label in parts]], np.int32)
        table = self.explainer(asked).reset_index(drop=True)
        table["facts"] = [
            self.graph.labelled(own)[TRIPLE].to_numpy().tolist() for own in table["facts"]
        ]
        judged = self._classified(asked)[["probability", "verdict", "known"]]
        (table.attrs,) = self.graph.labelled(asked, **judged).to_dict("records")
        table.attrs["entailed"] = bool(entailed(self.graph, asked)[0]) and not table.attrs["known"]
        if table.attrs["known"] and self._wrong is not None:
            table.attrs["wrong"] = float(self._wrong[(self.graph.facts == asked).all(axis=1)][0])
        return table

    def rules(self, relation: str | None = None) -> pd.DataFrame:
        """The rules that were mined, in words, with their `confidence`. Each held in `count` of
        the `cases` that it was tried in."""
        table = rule_book.mined(
            self.knowledge, None if relation is None else self.graph.relations.id(relation)
        )
        if (relations := self.graph.relations).names:
            table["relation_name"] = relations.display(relations.ids(table["relation"]))
        return table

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

    def embeddings(self, member: str | None = None, relations: bool = False) -> pd.DataFrame:
        """One row for each entity, or for each of the `relations`, indexed by label: a member's
        own, or all side by side."""
        known = {own.name: own for own in self.committee.members if own.has_vectors}
        labels = (self.graph.relations if relations else self.graph.entities).labels
        if member is not None and member not in known:
            raise UserError(f"No member {member!r} has embeddings. These do: {', '.join(known)}.")
        ids = tf.range(len(labels))
        if member is not None:
            own = known[member]
            vectors = (own.relation_vectors if relations else own.vectors)(ids).numpy()
        else:
            vectors = embed(self.committee, ids, relations).numpy() if relations else self._vectors
        return pd.DataFrame(vectors, pd.Index(labels, name="relation" if relations else "entity"))

    def ranks(self) -> pd.DataFrame:
        """Each test fact's filtered `tail_rank` and `head_rank`, and the raw ones."""
        if not len(self.graph.test):
            raise UserError("This run has no test facts.")
        if self.folder.ranks.exists():
            found = load_arrays(self.folder.ranks)
        elif "test" in self.graph.drawn:
            raise UserError(
                "This run has learned its test facts, and kept no ranks. Train it again."
            )
        else:
            found = Measures(self.graph, self.committee, self.verbose, folded=True).ranking()[
                "ranks"
            ]
        order, columns = np.lexsort(found["facts"].T[::-1]), dict[str, np.ndarray]()
        for setting, prefix in (("filtered", ""), ("raw", "raw_")):
            columns |= {
                f"{prefix}{end}_rank": found[setting][at, order]
                for at, end in enumerate(("tail", "head"))
            }
        return self.graph.labelled(found["facts"][order], **columns)

    def evaluate(self) -> dict[str, Any]:
        """The metrics, measured afresh and with the precision of the whole list of completions.

        For held-out facts that the model has since been trained on, it gives the stored metrics.
        """
        if "test" in self.graph.drawn:
            return self.metrics
        measures = Measures(self.graph, self.committee, self.verbose, folded=True)
        found = measures.ranking() | measures.probabilities(self.calibration, np.inf, self.index)
        return self.metrics | {key: own for key, own in found.items() if key != "ranks"}

    def export(self, to: str | Path, k: int = DEFAULT_K, exact: bool = False) -> Path:
        """Write a SavedModel that gives k answers a question as the next version under `to`."""
        return export(self._welcome, Path(to).expanduser(), k, exact)

    @cached_property
    def completer(self) -> Completer:
        return Completer(self.knowledge, self.graph.facts, self.verbose)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.knowledge, self._context, self._vectors)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return embed(self.committee, tf.range(len(self.graph.entities))).numpy()

    @cached_property
    def _cached(self) -> Knowledge:
        return replace(self.knowledge, committee=self.committee.cached())

    @cached_property
    def _welcome(self) -> Welcome:
        return Welcome(self._cached, self._context)

    @cached_property
    def _asker(self) -> asking.Asker:
        return asking.Asker(self._cached, lambda: self._welcome, self.verbose)

    def _classified(self, facts: np.ndarray, exact: bool = False) -> pd.DataFrame:
        if not len(facts):
            return self._classified(self.graph.train[:1])[:0]
        is_shown = self.verbose and len(facts) > 5000
        knowledge = self.knowledge.exact if exact else self.knowledge
        with progress_bar("scoring", 2 * len(facts), "questions", is_shown) as bar:
            evidence = knowledge.scan_evidence(questions(facts), bar)
        judged = classify(self.knowledge, tf.constant(facts, tf.int32), evidence)
        return pd.DataFrame({name: column.numpy() for name, column in judged.items()})


def _require_within_limit(graph: Graph) -> None:
    if len(graph.facts) > MAX_CURATED:
        raise UserError(f"Wrong facts and doubles are sought among at most {MAX_CURATED:,} facts.")


def load(path: str | Path, verbose: bool = False) -> Run:
    """Open a run folder. The class of any member of your own must be imported first."""
    folder = RunFolder(path)
    folder.require_finished()
    with reading(folder.model):
        committee = keras.models.load_model(folder.model, compile=False)
    arrays = load_arrays(folder.calibration)
    with reading(folder.calibration):
        calibration = from_arrays(migration.calibration(arrays, committee.members))
    recipe = load_recipe(folder.config)
    index = Index(load_arrays(folder.index), recipe.retrieval) if folder.index.exists() else None
    wrong = load_arrays(folder.audit)["wrong"] if folder.audit.exists() else None
    graph = Graph.load(folder.path)
    run = Run(
        graph, committee, calibration, folder, verbose, recipe=recipe, index=index, wrong=wrong
    )
    run.metrics = folder.read_metrics()
    return run
