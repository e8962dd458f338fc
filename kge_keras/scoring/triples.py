"""The best-scoring triples of all, with no calibration."""

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.errors import require_count
from kge_keras.graph import TAIL, every_question, triples
from kge_keras.io.cells import TRIPLE
from kge_keras.model import Committee, FactIndex, Member
from kge_keras.scoring.rows import hide, top_k
from kge_keras.scoring.scan import Block, Scan

MAX_HELD = 2**23  # scores at once


def top_triples(model: Committee | Member, k: int, known: np.ndarray | None = None) -> pd.DataFrame:
    """The k highest scores over every head, relation and tail, as ids and a `score`.

    A triple is scored as the answer to its tail question. Rows of `known` are left out.
    """
    require_count(k)
    is_member, sizes = not isinstance(model, Committee), (model.num_entities, model.num_relations)
    index = None if known is None else FactIndex.of(known, *sizes)

    def best_answers(block: Block, width: tf.Tensor) -> list[tf.Tensor]:
        scores = block.members[0] if is_member else block.committee
        if index is not None:
            scores = hide(scores, index.pairs(block.anchors, block.directed))
        return list(top_k(scores, width[0]))

    scan = Scan(Committee([model]) if is_member else model, best_answers)
    asked = every_question(np.arange(sizes[0]), 2 * np.arange(sizes[1]) + TAIL)
    # The top k lie in the k questions whose best answers score highest.
    highest = scan(np.insert(asked, 2, 1, axis=1))[1][:, 0]
    asked, width = asked[np.argsort(-highest, kind="stable")[:k]], min(k, sizes[0])
    found, scores = np.empty((0, 3), np.int32), np.empty(0, np.float32)
    for part in np.array_split(asked, min(len(asked), -(-len(asked) * width // MAX_HELD))):
        ids, own = scan(np.insert(part, 2, width, axis=1))
        anchors, directed = part[np.nonzero(ids >= 0)[0]].T
        found = np.concatenate([found, triples(anchors, directed, ids[ids >= 0])])
        scores = np.concatenate([scores, own[ids >= 0]])
        best = pd.Series(scores).nlargest(k).index
        found, scores = found[best], scores[best]
    return pd.DataFrame(found, columns=TRIPLE).assign(score=scores)
