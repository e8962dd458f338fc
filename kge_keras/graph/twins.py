"""Pairs of entities that may be one thing, and what their facts say of that."""

import numpy as np
from scipy import sparse

from kge_keras.graph.similarity import nearest, one_hot, shares, tf_idf, traits_of, unit_rows

MIN_FACTS = 2  # of an entity that is split
OVERLAP = 0.5  # the most of its facts that both halves get
RANK, PEERS, AT_ONCE = 64, 20, 2**22


def split(
    facts: np.ndarray, count: int, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The facts with some entities split in two, and those entities. The nth one's second half
    has the id `count` + n. Each pair has its own balance and overlap."""
    degrees = np.bincount(facts[:, ::2].ravel(), minlength=count)
    # Whatever is mentioned more often has more chances of being written twice.
    weights = np.minimum(degrees, 50) * (degrees >= MIN_FACTS)
    size = min(int(share * count) + 1, int(np.count_nonzero(weights)) // 10)
    chosen = np.argsort(-weights / rng.exponential(size=count), kind="stable")[:size]
    twin = np.full(count, -1)
    twin[chosen] = count + np.arange(size)
    balance, overlap = rng.uniform(0.25, 0.5, count), OVERLAP * rng.random(count)
    for end in (0, 2):
        ids = np.minimum(facts[:, end], count - 1)
        is_split = (facts[:, end] < count) & (twin[ids] >= 0)
        is_shared = is_split & (rng.random(len(facts)) < overlap[ids])
        moves = is_split & ~is_shared & (rng.random(len(facts)) < balance[ids])
        moved = facts.copy()
        moved[:, end] = twin[ids]
        facts = np.concatenate([facts[~moves], moved[moves | is_shared]])
    return facts, chosen


class Profiles:
    """Each entity's traits, which are its directed relations with their answers.

    Siblings share what is usual among their peers. Two halves of one thing share a few traits that
    no peer has, and each lacks usual ones that the other has.
    """

    def __init__(self, facts: np.ndarray, count: int, budget: int, seed: int) -> None:
        from sklearn.utils.extmath import randomized_svd  # only now: it takes a second

        self.has, traits = traits_of(facts, count)
        self.degrees, self.rows, self.budget = self.has.sum(axis=1), tf_idf(self.has), budget
        self.rarity = np.log(count / self.has.sum(axis=0)).astype(np.float32)
        directed, answers = np.divmod(traits, count)
        self.kinds, self.links = (
            self.has @ one_hot(*own) for own in ((directed, directed.max() + 1), (answers, count))
        )
        self.single = ((self.kinds == 1).sum(axis=0) / (self.kinds.sign().sum(axis=0) + 1)) ** 4
        self.is_single = self.single[directed]

        rank = min(RANK, *self.rows.shape)
        left, sizes, _ = randomized_svd(self.rows, rank, n_iter=2, random_state=seed)
        self.vectors = [
            unit_rows(left[:, :own] * sizes[:own]).astype("f") for own in (RANK // 4, RANK)
        ]
        self.alike = nearest(self.rows, self.rows, PEERS, 0.01, budget)
        self.peers = shares(self.alike)
        self.usual = self.peers @ self.has  # the share of its peers that have each trait
        self.usual.sort_indices()
        sure = self.usual.power(3)
        own, total = sure.multiply(self.has).sum(axis=1), sure.sum(axis=1)
        self.lacking, whole = total - own, (own + 0.1) / (total + 0.2)
        linked = (self.links.sign().sum(axis=1) + 1) / (self.degrees + 1)
        self.own = np.column_stack(
            [
                self.degrees,
                self.alike.max(axis=1).toarray(),
                self.alike.sum(axis=1),
                self.lacking,
                *(x - self.peers @ x for x in (whole, linked, np.log1p(self.degrees))),
                whole,
            ]
        )

    def pairs(self, k: int) -> np.ndarray:
        """Rows of two ids: each entity with those that share most with it."""
        surprising = self.has.multiply(self.rarity) - self.usual.multiply(self.has).multiply(
            self.rarity
        )
        found = [self.alike]
        for rows in (tf_idf(self.links), sparse.csr_array(surprising.power(2))):
            rows = sparse.csr_array(
                rows.multiply(1 / np.sqrt(rows.power(2).sum(axis=1) + 1e-9)[:, None])
            )
            found.append(nearest(rows, rows, k, 0.01, self.budget))
        return np.concatenate([np.stack(own.tocoo().coords, 1) for own in found])

    def features(self, pairs: np.ndarray) -> np.ndarray:
        pairs = np.where(np.less(*self.degrees[pairs.T])[:, None], pairs[:, ::-1], pairs)
        parts = np.array_split(pairs, int(self.degrees[pairs].sum() // AT_ONCE + 1))
        return np.concatenate([self._features(*part.T) for part in parts if len(part)])

    def _features(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        has, least = (self.has[one], self.has[other]), self.degrees[other] + 1
        shared = has[0].multiply(has[1]).tocsr()
        count, kinds = shared.sum(axis=1), (self.kinds[one], self.kinds[other])
        both = kinds[0].sign().multiply(kinds[1].sign())
        cosines = [(own[one] * own[other]).sum(axis=1) for own in self.vectors]
        cosine = self.rows[one].multiply(self.rows[other]).sum(axis=1)
        crossed = self.links[one].sign().multiply(self.links[other].sign()).sum(axis=1)
        crossed -= count
        columns = [
            *cosines,
            cosine,
            cosines[1] - cosine,
            *(cosine / (self.own[ids, 1] + 0.01) for ids in (one, other)),
            count,
            count / least,
            shared @ self.rarity / (has[1] @ self.rarity + 1),
            shared.multiply(self.rarity).max(axis=1).toarray(),
            shared @ self.is_single,
            both @ self.single - shared @ self.is_single,  # two values, where one is usual
            (kinds[0].sign() + kinds[1].sign() - 2 * both) @ self.single,
            kinds[0].minimum(kinds[1]).sum(axis=1) / least,
            crossed,
            crossed / least,
            self.links[one, other],
            least / self.degrees[one].clip(1),
        ]
        for ids, others, theirs in ((one, other, has[1]), (other, one, has[0])):
            columns += self._by_peers(ids, others, shared, theirs - shared)
        columns.append(np.minimum(columns[-1], columns[-6]))
        return np.column_stack(
            [
                *columns,
                self.own[one],
                self.own[other],
                np.maximum(self.own[one], self.own[other])[:, 4:],
            ]
        ).astype(np.float32)

    def _by_peers(self, ids: np.ndarray, others: np.ndarray, *tables: sparse.csr_array) -> list:
        """How usual the shared traits, and the other's own, are among one's other peers."""
        weight, found = self.peers[ids, others], []
        for table in tables:
            rows, traits = table.nonzero()
            usual = self.usual[ids[rows], traits] if len(rows) else np.zeros(0)
            usual = np.maximum(usual - weight[rows], 0) / (1.001 - weight[rows])
            surprise = -np.log(usual + 0.1 * np.exp(-self.rarity[traits] / 2))
            found.append([np.bincount(rows, own, len(ids)) for own in (None, surprise, usual**3)])
        (shared, surprise, _), (alone, strange, filled) = found
        return [
            surprise,
            strange / (alone + 1),
            (surprise + 1) / (surprise + strange + 2),
            surprise / (shared + 1) - strange / (alone + 1),
            filled / (self.lacking[ids] + 0.1),
        ]
