"""The question that names no entity: which facts does the whole graph lack?"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from kge_keras.errors import UserError, require_count
from kge_keras.graph import Vocabulary, read_triples
from kge_keras.graph.candidates import Candidates
from kge_keras.graph.formats import Source
from kge_keras.members import FactIndex, Structure
from kge_keras.progress import progress_bar
from kge_keras.ranking.completion import MAX_SIFTED, most_probable, most_promising
from kge_keras.ranking.support import supporting_facts
from kge_keras.run.predictor import Predictor
from kge_keras.slots import HEAD, TAIL, TRIPLE, every_question


class Completer(Predictor):
    """A `Predictor` that also lists the most probable missing facts."""

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.graph, self.known)

    def complete(
        self,
        k: int = 1000,
        *,
        relations: Iterable[str] | None = None,
        entities: Iterable[str] | None = None,
        min_probability: float = 0.0,
        rejected: Source | None = None,
        all_pairs: bool = False,
        max_scores: float = np.inf,
    ) -> pd.DataFrame:
        """The k most probable missing facts, with each member's vote and the facts in `support`.

        `probability` is the chance of turning up in a further batch of facts like the validation
        facts, which is less than the chance of being true.

        Args:
            relations: Only facts of these relations.
            entities: Only facts that name one of these entities.
            min_probability: Only facts at least this probable.
            rejected: A file or DataFrame of triples never to suggest.
            all_pairs: Consider every pair of entities, not only the candidates by concept.
            max_scores: Beyond this many triples, search only the questions that the rules find
                most promising. The result's `attrs["share"]` is their share of all.
        """
        best = self.most_probable(
            k, relations, entities, min_probability, rejected, all_pairs, max_scores
        )
        found = best[TRIPLE].to_numpy()
        votes = self.judge(found).drop(columns=["probability", "verdict", "known"])
        table = self.labelled(found, probability=best["probability"], **votes)
        table["support"] = [
            "; ".join(" ".join(fact) for fact in zip(*self._columns(chain, True), strict=True))
            for chain in supporting_facts(self._structure, found)
        ]
        table.attrs = best.attrs
        return table

    def most_probable(
        self,
        k: int,
        relations: Iterable[str] | None = None,
        entities: Iterable[str] | None = None,
        min_probability: float = 0.0,
        rejected: Source | None = None,
        all_pairs: bool = False,
        max_scores: float = np.inf,
    ) -> pd.DataFrame:
        """What `complete` lists, as ids and probabilities alone."""
        require_count(k)
        if not 0 <= min_probability <= 1:
            raise UserError(f"The least probability must be from 0 to 1, not {min_probability}.")
        if not max_scores > 0:
            raise UserError(f"The most scores must be above 0, not {max_scores}.")
        wanted = _chosen(self.graph.relations, relations)
        wanted = np.arange(self._sizes[1]) if wanted is None else wanted
        refused = self.graph.retracted
        if rejected is not None:
            refused = np.concatenate([refused, self._ids(read_triples(rejected))])
        is_known = (refused >= 0).all(axis=1)
        refusals = FactIndex.of(refused[is_known], *self._sizes)
        chosen = _chosen(self.graph.entities, entities)
        asked, share = self._questions(wanted, chosen, all_pairs, max_scores)

        def allow(*found: np.ndarray) -> np.ndarray:
            return ~refusals.contains(*found).numpy() & (all_pairs or self.candidates.allow(*found))

        with progress_bar("completing", len(asked), "questions", self.verbose) as bar:
            best = most_probable(self.answerer, asked, allow, k, bar, min_probability, chosen)
        notes = []
        if strays := (~is_known).sum():
            notes.append(f"Rejected rows skipped for an unknown label: {strays:,}.")
        if share < 1:
            notes.append(f"Only {len(asked):,} promising questions were searched.")
        if not best.attrs["exact"]:
            notes.append(
                "So many triples are about equally probable that not all were compared: the list "
                "may lack some as good as its last."
            )
        best.attrs |= {"share": share, "notes": notes}
        return best

    def _questions(
        self, relations: np.ndarray, entities: np.ndarray | None, all_pairs: bool, max_scores: float
    ) -> tuple[np.ndarray, float]:
        """The rows of (anchor, slot) to search, and their share of all."""
        num_entities, slots = (
            self._sizes[0],
            np.concatenate([2 * relations + TAIL, 2 * relations + HEAD]),
        )
        if not all_pairs:
            asked = self.candidates.questions[np.isin(self.candidates.questions[:, 1], slots)]
        total = num_entities * len(slots) if all_pairs else len(asked)
        share = min(1.0, max_scores / max(1, total * num_entities))
        count = max(1, int(share * total))
        if all_pairs:  # there may be too many to list, so only those that could be sifted are
            most = max(count, MAX_SIFTED) // max(1, len(slots)) + 1
            anchors = np.random.default_rng(0).permutation(num_entities)[:most]
            asked = every_question(
                anchors if entities is None else np.union1d(anchors, entities), slots
            )
        if share < 1:
            is_own = np.isin(asked[:, 0], [] if entities is None else entities)
            others = most_promising(self._structure, self.answerer.known, asked[~is_own], count)
            asked = np.concatenate([asked[is_own], others])[:count]
        return asked, share

    @cached_property
    def _structure(self) -> Structure:
        own = (member for member in self.committee.members if isinstance(member, Structure))
        return next(own, None) or Structure.of(self.known, *self._sizes, max_hops=1)


def _chosen(vocabulary: Vocabulary, labels: Iterable[str] | None) -> np.ndarray | None:
    if labels is None:
        return None
    labels = [labels] if isinstance(labels, str) else labels
    return np.unique(np.array([vocabulary.id(label) for label in labels], np.int32))
