"""How alike the members rank, as in the paper's table 3."""

import numpy as np
import tensorflow as tf
from scipy.stats import rankdata

from kge_keras.committee import Committee
from kge_keras.ranking.scan import Block, Scan
from kge_keras.slots import questions

FACTS, CANDIDATES = 500, 1000


def spearman(committee: Committee, facts: np.ndarray) -> dict[str, dict[str, float]]:
    """Spearman's coefficient between each two members' rankings, averaged over questions.

    It is taken on a sample of the facts and of the candidates.
    """
    rng = np.random.default_rng(0)
    candidates = rng.permutation(committee.num_entities)[:CANDIDATES]

    def reduce(block: Block) -> list[tf.Tensor]:
        return [tf.stack([tf.gather(scores, candidates, axis=1) for scores in block.members], 1)]

    (scores,) = Scan(committee, reduce)(questions(rng.permutation(facts)[:FACTS])[:, :2])
    ranks = rankdata(scores, axis=2) - (len(candidates) + 1) / 2
    ranks /= np.maximum(np.linalg.norm(ranks, axis=2, keepdims=True), 1e-9)
    matrix = (ranks @ ranks.transpose(0, 2, 1)).mean(axis=0).tolist()
    names = [member.name for member in committee.members]
    return {
        name: dict(zip(names, row, strict=True)) for name, row in zip(names, matrix, strict=True)
    }
