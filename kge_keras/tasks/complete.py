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
from kge_keras.tasks.search import Search
from kge_keras.tasks.support import support

MAX_SIFTED, SIFTED_AT_ONCE = 500_000, 8192  # questions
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
    max_repeats: int | None = (
        None  # rows that share a head and a relation, or a relation and a tail
    )
    min_probability: float = 0.0
    rejected: Source | None = None  # triples never to suggest; with decisions, the rejected ones
    all_pairs: bool = False  # every pair of entities, not only the candidates by concept
    max_scores: float = np.inf  # beyond this many triples, search only the most promising questions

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
        asked, share = self._questions(options, named)

        def allow(*found: np.ndarray) -> np.ndarray:
            is_candidate = options.all_pairs or self.candidates.allow(*found)
            is_fine = ~refusals.contains(*found).numpy() & is_candidate
            if options.skip_entailed:
                is_fine[is_fine] = ~entailed(graph, triples(*found)[is_fine])
            return is_fine

        # A cap takes rows out of a longer list, which grows until enough are left.
        for more in LONGER if options.max_repeats else (1,):
            with progress_bar("completing", len(asked), "questions", self.verbose) as bar:
                k = more * options.k
                search = Search(self.knowledge, allow, named, k, options.min_probability, bar)
                search.ask(asked)
            is_all = len(best := search.table()) < k
            if options.max_repeats:
                best = best[within_repeats(best[TRIPLE].to_numpy(), options.max_repeats)]
            if is_all or len(best) >= options.k:
                break
        notes = {
            f"Rejected rows skipped for an unknown label: {strays:,}.": strays,
            f"Only {len(asked):,} promising questions were searched.": share < 1,
            "So many triples are about equally probable that not all were compared: the list may "
            "lack some as good as its last.": not search.is_exact,
            f"So few repeats leave only {len(best):,} of the best {k:,}.": not is_all
            and len(best) < options.k,
        }
        best = best.head(options.k).reset_index(drop=True)
        told = [note for note, applies in notes.items() if applies]
        best.attrs = {"share": share, "exact": search.is_exact, "notes": told}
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

    def _questions(self, options: Options, entities: np.ndarray | None) -> tuple[np.ndarray, float]:
        """The rows of (anchor, directed) to search, and their share of all."""
        (size, num_relations), rng = self.graph.sizes, np.random.default_rng
        relations = _ids(self.graph.relations, options.relations)
        relations = np.arange(num_relations) if relations is None else relations
        if (skipped := _ids(self.graph.relations, options.skip_relations)) is not None:
            relations = np.setdiff1d(relations, skipped)
        directed = np.concatenate([2 * relations + TAIL, 2 * relations + HEAD])
        asked = self.candidates.questions[np.isin(self.candidates.questions[:, 1], directed)]
        total = size * len(directed) if options.all_pairs else len(asked)
        share = min(1.0, options.max_scores / max(1, total * size))
        sifted = max(MAX_SIFTED, count := max(1, int(share * total)))
        if options.all_pairs:  # too many to list, perhaps: only those that could be sifted
            anchors = rng(0).permutation(size)[: sifted // max(1, len(directed)) + 1]
            anchors = anchors if entities is None else np.union1d(anchors, entities)
            asked = every_question(anchors, directed)
        if share == 1:
            return asked, share
        # Questions about the named entities come first. Those that promise alike go by chance.
        is_own = np.isin(asked[:, 0], [] if entities is None else entities)
        others = rng(0).permutation(asked[~is_own])[:sifted]
        promise = np.zeros(len(others))
        for start in range(0, len(others), SIFTED_AT_ONCE):
            part = tf.unstack(tf.constant(others[start : start + SIFTED_AT_ONCE], tf.int32), axis=1)
            guesses = self.knowledge.reasoner.promise(part[0], part[1], self.knowledge.known)
            promise[start : start + SIFTED_AT_ONCE] = guesses
        others = others[np.argsort(-promise, kind="stable")]
        return np.concatenate([asked[is_own], others])[:count], share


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
