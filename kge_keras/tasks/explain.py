"""Why a triple is believed, or is not."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from kge_keras.graph import questions, triples
from kge_keras.graph.similarity import traits_of
from kge_keras.model import Context, Ids
from kge_keras.model.member import Reason
from kge_keras.model.members.rules import END
from kge_keras.scoring import Block, Scan, hide, top_k
from kge_keras.tasks import support
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.objections import objections
from kge_keras.tasks.rule_book import tallied

KINDS = ("rule", "path", "trait", "similar", "text", "number", "against", "member")
EACH = 3  # reasons of a kind
RIVALS = 50  # that a triple is compared with, in each of its questions
MIN_AHEAD = 3  # likelier answers, for them to speak against a triple
NEAREST, MIN_NEAREST = 0.01, 3  # the share of all entities that count as similar to one, or so many
MIN_COUNT = 3  # of the cases that a trait must have held in
COLUMNS = ["kind", "reason", "confidence", "count", "cases", "share", "facts"]


class Explainer:
    """`vectors` are the entities', of unit length."""

    def __init__(self, knowledge: Knowledge, context: Context, vectors: np.ndarray) -> None:
        self.knowledge, self.graph = knowledge, knowledge.graph
        self.context, self.vectors = context, vectors

    def __call__(self, asked: np.ndarray) -> pd.DataFrame:
        """A row for each reason, indexed by the position of its triple. `facts` are ids."""
        knowledge, both = self.knowledge, questions(asked).astype(np.int32)
        chances = support.chance(knowledge, both[:, 1], both[:, 2]).numpy()
        found = [*self._rules(asked), *self._traits(both, chances), *self._similar(both)]
        for member in knowledge.committee.members:
            found += member.reasons(both, self.context)
        found = [own for own in found if not knowledge.is_suspect(own.facts).any()]
        table = pd.DataFrame(
            [*found, *objections(knowledge, asked), *self._members(both)], columns=Reason._fields
        )
        chances = chances[table["row"]]
        table = table.assign(row=table["row"] % len(asked)).rename(columns={"text": "reason"})
        table = table.astype(dict.fromkeys(COLUMNS[2:-1], float))
        if len(chains := table["rule"].dropna()):
            counted = tallied(knowledge, _padded(chains)).rename(columns={"rule": "reason"})
            table.update(counted.set_axis(chains.index))
        is_telling = support.tells(table["confidence"].to_numpy(np.float32), chances).numpy()
        table = table[(table["kind"] != "path") | is_telling]
        # One chain may be found by a rule and by the path network, or from both ends.
        cited = [own.tobytes() and np.unique(own, axis=0).tobytes() for own in table["facts"]]
        table = table.assign(order=table["kind"].map(KINDS.index), cited=cited)
        table = table.sort_values(
            ["row", "order", "confidence"], ascending=[True, True, False], kind="stable"
        )
        table = table[
            ~table.duplicated(["row", "reason"])
            & ~(table.duplicated(["row", "cited"]) & (table["kind"] == "path"))
        ]
        is_shown = (table.groupby(["row", "kind"]).cumcount() < EACH) | (table["kind"] == "member")
        return (
            table[is_shown].set_index("row")[COLUMNS].astype({"count": "Int64", "cases": "Int64"})
        )

    def _rules(self, asked: np.ndarray) -> Iterator[Reason]:
        found = {
            name: own.numpy()
            for name, own in support.support(self.knowledge, tf.constant(asked, tf.int32)).items()
        }
        for row, at in np.argwhere(found["confidences"] > 0):
            facts = found["facts"][row, at]
            yield Reason(row, "rule", "", facts[facts[:, 0] >= 0], rule=found["rules"][row, at])

    def _traits(self, both: np.ndarray, chances: np.ndarray) -> Iterator[Reason]:
        """Rules with constants: those who have one of the anchor's facts mostly have this too."""
        graph, (has, traits, bearers) = self.graph, self._has
        count = len(graph.entities)
        wanted = both[:, 1].astype(np.int64) * count + both[:, 2]
        num_bearers = np.diff(bearers.indptr)
        for row, at in enumerate(np.minimum(np.searchsorted(traits, wanted), len(traits) - 1)):
            if traits[at] != wanted[row]:
                continue
            anchor, holders = both[row, 0], bearers[[at]].indices
            own = np.setdiff1d(has[[anchor]].indices, [at])
            held = has[holders[holders != anchor]][:, own].sum(axis=0)
            cases = num_bearers[own] - 1
            confidence = held / (cases + self.knowledge.reasoner.limits.unseen_misses)
            is_telling = support.tells(np.float32(confidence), chances[row]).numpy()
            is_telling &= (held >= MIN_COUNT) & (confidence >= support.SELDOM)
            for best in np.argsort(-confidence * is_telling, kind="stable")[
                : min(EACH, is_telling.sum())
            ]:
                directed, constants = np.divmod(traits[[own[best], at]], count)
                body, head = graph.sentences(triples(np.full(2, -1), directed, constants), "A")
                fact = triples(both[row, :1], directed[:1], constants[:1])
                yield Reason(
                    row,
                    "trait",
                    f"If {body}, then {head}",
                    fact,
                    confidence[best],
                    held[best],
                    cases[best],
                )

    def _similar(self, both: np.ndarray) -> Iterator[Reason]:
        """Entities that have the fact, and that the embeddings hold to be like the anchor."""
        name, vectors = self.graph.entities.display, self.vectors
        rows, holders = (
            own.numpy() for own in self.knowledge.known.answers(both[:, 2], both[:, 1] ^ 1)
        )
        most = min(max(MIN_NEAREST, int(NEAREST * len(vectors))) + 1, len(vectors))
        for row in np.unique(rows):
            anchor, directed, answer = both[row]
            cosines, own = vectors @ vectors[anchor], np.setdiff1d(holders[rows == row], [anchor])
            own = own[cosines[own] >= max(np.partition(cosines, -most)[-most], 1e-6)]
            for other in own[np.argsort(-cosines[own], kind="stable")][: EACH - 1]:
                fact = triples(*np.array([[other], [directed], [answer]]))
                text = f"{name(other)} is like {name(anchor)}, and has this fact too"
                yield Reason(row, "similar", text, fact)

    def _members(self, both: np.ndarray) -> Iterator[Reason]:
        """Each member's share of what sets the triple apart from its rivals, for or against."""
        leads, best, ahead = self._leads(both)
        leads = np.add(*np.split(leads, 2))
        shares = leads / np.maximum(np.abs(leads).sum(axis=1, keepdims=True), 1e-9)
        for (row, at), share in np.ndenumerate(shares):
            yield Reason(
                row, "member", self.knowledge.committee.members[at].name, both[:0], share=share
            )
        # The question that suits the triple better decides, as it does for a vote.
        for row, side in enumerate(np.argmin(np.split(ahead, 2), axis=0)):
            if (count := ahead[at := row + side * len(shares)]) >= MIN_AHEAD:
                rival = self.graph.entities.display(best[at])
                more = f"At least {count}" if count == RIVALS else count
                end = ("tail", "head")[side]
                text = f"{more} others are likelier as its {end}, first of all {rival}"
                yield Reason(row, "against", text, both[:0])

    @cached_property
    def _leads(self) -> Scan:
        def reduce(block: Block, answers: Ids) -> list[tf.Tensor]:
            own = tf.stack([tf.range(tf.size(answers)), answers], 1)
            known = self.knowledge.known.pairs(block.anchors, block.directed)
            rivals, best = top_k(hide(block.committee, tf.concat([known, own], 0)), RIVALS)
            ids = tf.concat([answers[:, None], tf.where(rivals < 0, answers[:, None], rivals)], 1)
            terms = block.terms(ids)
            leads = terms[..., 0] - tf.reduce_mean(terms[..., 1:], 2)
            ahead = best > tf.gather_nd(block.committee, own)[:, None]
            return [leads, rivals[:, 0], tf.reduce_sum(tf.cast(ahead, tf.int32), 1)]

        return Scan(self.knowledge.committee, reduce)

    @cached_property
    def _has(self) -> tuple[sparse.csr_array, np.ndarray, sparse.csr_array]:
        has, traits = traits_of(self.graph.facts, len(self.graph.entities))
        return has, traits, has.T.tocsr()


def _padded(rules: pd.Series) -> np.ndarray:
    width = max(map(len, rules))
    return np.stack([np.pad(own, (0, width - len(own)), constant_values=END) for own in rules])
