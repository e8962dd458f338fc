"""The question that names no entity: which facts does the whole graph lack?"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.errors import UserError, require_count
from kge_keras.graph import HEAD, TAIL, Vocabulary, every_question, triples
from kge_keras.graph.candidates import Candidates
from kge_keras.graph.entailment import entailed
from kge_keras.graph.variety import within_repeats
from kge_keras.io.cells import TRIPLE
from kge_keras.io.decisions import SAME_AS, read_decisions
from kge_keras.io.formats import Source
from kge_keras.io.progress import progress_bar
from kge_keras.io.sources import read_triples
from kge_keras.model import FactIndex
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.prospects import search_promising
from kge_keras.tasks.search import Search
from kge_keras.tasks.support import support

MIN_SIFTED, SIFTED_PER_QUESTION = 500_000, 20  # a bounded search chooses among so many questions
MIN_SIFTED_LARGE = 2_500_000  # on a graph that retrieves, where a question costs more
MAX_RETRIEVED = 1_500_000  # questions, in a search that retrieves and is given no bound
MAX_LISTED = 20_000_000  # of all pairs' questions
SUPPORTED_AT_ONCE = 2048
LONGER = (5, 40)  # times k


@dataclass(frozen=True)
class Options:
    """Which completions to list."""

    k: int = 1000
    relations: Iterable[str] | None = None  # only facts of these
    entities: Iterable[str] | None = None  # only facts that name one of these
    skip_relations: Iterable[str] | None = None  # no facts of these
    skip_entailed: bool = False  # none that follows by logic from the facts
    max_repeats: int | None = None  # of a head with a relation, or a relation with a tail
    min_probability: float = 0.0
    rejected: Source | None = None  # triples never to suggest; with decisions, the rejected ones
    all_pairs: bool = False  # every pair of entities, not only the candidates by concept
    max_scores: float = np.inf  # beyond this many triples, search only the most promising questions
    exact: bool = False  # score every entity, and skip no question but for that bound

    def __post_init__(self) -> None:
        require_count(self.k)
        if self.max_repeats is not None and self.max_repeats < 1:
            raise UserError(f"The most repeats must be 1 or more, not {self.max_repeats}.")
        if not 0 <= self.min_probability <= 1:
            raise UserError(
                f"The least probability must be from 0 to 1, not {self.min_probability}."
            )
        if not self.max_scores > 0:
            raise UserError(f"The most scores must be above 0, not {self.max_scores}.")


class Completer:
    """Lists what the `known` facts lack."""

    def __init__(self, knowledge: Knowledge, known: np.ndarray, verbose: bool = False) -> None:
        self.knowledge, self.graph = knowledge, knowledge.graph
        self.known, self.verbose = known, verbose
        self.candidates = Candidates(self.graph, known)

    def most_probable(self, options: Options) -> pd.DataFrame:
        """Ids and probabilities. `attrs` has the `share` of the questions searched, and `notes`."""
        graph, named = self.graph, _ids(self.graph.entities, options.entities)
        refused = graph.retracted
        if options.rejected is not None:
            refused = np.concatenate([refused, graph.ids(_rejected(options.rejected))])
        refusals = FactIndex.of(refused[(refused >= 0).all(axis=1)], *graph.sizes)
        strays = (refused < 0).any(axis=1).sum()
        knowledge = self.knowledge.exact if options.exact else self.knowledge
        retriever = knowledge.retriever
        most = options.max_scores / (retriever.settings.width if retriever else len(graph.entities))
        until_settled = bool(retriever) and most == np.inf
        first, others, total = self._questions(options, named, most)
        most = max(1, int(min(MAX_RETRIEVED if until_settled else most, total)))
        if most >= total and not until_settled:
            first, others = np.concatenate([first, others]), others[:0]

        def allow(*found: np.ndarray) -> np.ndarray:
            is_candidate = options.all_pairs or self.candidates.allow(*found)
            is_fine = ~refusals.contains(*found).numpy() & is_candidate
            if options.skip_entailed:
                is_fine[is_fine] = ~entailed(graph, triples(*found)[is_fine])
            return is_fine

        # A cap takes rows out of a longer list, which grows until enough are left.
        for more in LONGER if options.max_repeats else (1,):
            with progress_bar("completing", most, "questions", self.verbose) as bar:
                k = more * options.k
                search = Search(knowledge, allow, named, k, options.min_probability, bar)
                search.ask_next(first[:most])
                search_promising(search, others, most - search.num_asked, until_settled)
                bar.total = bar.n
            is_all = len(best := search.table()) < k
            if options.max_repeats:
                best = best[within_repeats(best[TRIPLE].to_numpy(), options.max_repeats)]
            if is_all or len(best) >= options.k:
                break
        share = min(1.0, search.num_asked / total) if total else 1.0
        notes = {
            f"Rejected rows skipped for an unknown label: {strays:,}.": strays,
            f"Only {search.num_asked:,} promising questions were searched.": share < 1,
            "So many triples are about equally probable that not all were compared: the list may "
            "lack some as good as its last.": not search.is_exact,
            f"So few repeats leave only {len(best):,} of the best {k:,}.": not is_all
            and len(best) < options.k,
        }
        best = best.head(options.k).reset_index(drop=True)
        told = [note for note, applies in notes.items() if applies]
        best.attrs = {"share": share, "exact": search.is_exact and not retriever, "notes": told}
        return best

    def support(self, found: np.ndarray) -> list[np.ndarray]:
        """For each triple, the best chain of known facts that speaks for it, or an empty one."""
        parts = (
            found[at : at + SUPPORTED_AT_ONCE] for at in range(0, len(found), SUPPORTED_AT_ONCE)
        )
        chains = (
            support(self.knowledge, tf.constant(own, tf.int32))["facts"].numpy() for own in parts
        )
        return [chain[chain[:, 0] >= 0] for own in chains for chain in own[:, 0]]

    def _questions(
        self, options: Options, entities: np.ndarray | None, most: float
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """Rows of (anchor, directed): those about the named entities, and the others from which
        to choose the `most` that are searched. Then the number of all."""
        (size, num_relations), rng = self.graph.sizes, np.random.default_rng
        relations = _ids(self.graph.relations, options.relations)
        relations = np.arange(num_relations) if relations is None else relations
        if (skipped := _ids(self.graph.relations, options.skip_relations)) is not None:
            relations = np.setdiff1d(relations, skipped)
        directed = np.concatenate([2 * relations + TAIL, 2 * relations + HEAD])
        asked = self.candidates.questions[np.isin(self.candidates.questions[:, 1], directed)]
        total = size * len(directed) if options.all_pairs else len(asked)
        least = MIN_SIFTED_LARGE if self.knowledge.retriever else MIN_SIFTED
        sifted = int(min(max(least, SIFTED_PER_QUESTION * most), total))
        if options.all_pairs:  # too many to list, perhaps: only those that could be sifted
            sifted = min(sifted, MAX_LISTED) if most < total or self.knowledge.retriever else sifted
            anchors = rng(0).permutation(size)[: sifted // max(1, len(directed)) + 1]
            anchors = anchors if entities is None else np.union1d(anchors, entities)
            asked = every_question(anchors, directed)
        is_own = np.isin(asked[:, 0], [] if entities is None else entities)
        others = asked[~is_own]
        if sifted < len(others):
            others = others[np.sort(rng(0).permutation(len(others))[:sifted])]
        return asked[is_own], others, total


def _rejected(source: Source) -> pd.DataFrame:
    table = read_decisions(source, [])
    if table is None or table.empty:  # rows that were cut from a workbook have an empty column
        return read_triples(source)
    return table[(table["decision"] == "reject") & (table["relation"] != SAME_AS)]


def _ids(vocabulary: Vocabulary, labels: Iterable[str] | None) -> np.ndarray | None:
    if labels is None:
        return None
    labels = [labels] if isinstance(labels, str) else labels
    return np.unique(np.array([vocabulary.id(label) for label in labels], np.int32))
