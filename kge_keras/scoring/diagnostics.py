"""How alike the members rank, and how much each of them counts."""

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.stats import rankdata

from kge_keras.graph import questions
from kge_keras.graph.similarity import unit_rows
from kge_keras.model import Committee
from kge_keras.scoring.rows import top_k
from kge_keras.scoring.scan import Block, Scan

FACTS, CANDIDATES, BEST = 500, 1000, 20


def spearman(committee: Committee, facts: np.ndarray) -> dict[str, dict[str, float]]:
    """Spearman's coefficient between each two members' rankings, averaged over questions.

    It is taken on a sample of the facts and of the candidates.
    """
    rng = np.random.default_rng(0)
    candidates = rng.permutation(committee.num_entities)[:CANDIDATES]

    def reduce(block: Block) -> list[tf.Tensor]:
        return [tf.stack([tf.gather(scores, candidates, axis=1) for scores in block.members], 1)]

    (scores,) = Scan(committee, reduce)(questions(rng.permutation(facts)[:FACTS])[:, :2])
    ranks = unit_rows(rankdata(scores, axis=2) - (len(candidates) + 1) / 2)
    matrix = (ranks @ ranks.transpose(0, 2, 1)).mean(axis=0).astype(float)
    names = [member.name for member in committee.members]
    return pd.DataFrame(matrix, names, names).to_dict("index")


def influence(committee: Committee, facts: np.ndarray) -> dict[int, dict[str, float]]:
    """By directed relation, each member's share of the spread among the best candidates' scores.

    The weights alone cannot be compared, since members score on different scales.
    """
    asked = pd.DataFrame(questions(facts)[:, :2]).sample(frac=1, random_state=0)
    each = int(np.clip(2 * FACTS // asked[1].nunique(), 1, 64))
    asked = asked.groupby(1).head(each).to_numpy()

    def reduce(block: Block) -> list[tf.Tensor]:
        best = tf.maximum(top_k(block.committee, min(BEST, committee.num_entities))[0], 0)
        return [tf.math.reduce_std(block.terms(best), 2)]

    names = [member.name for member in committee.members]
    spread = pd.DataFrame(*Scan(committee, reduce)(asked), columns=names, dtype=float)
    spread = spread.groupby(asked[:, 1]).mean() + 1e-12
    return spread.div(spread.sum(axis=1), axis=0).to_dict("index")
