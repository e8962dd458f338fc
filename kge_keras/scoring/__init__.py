"""One scan over all candidates, and the ranking metrics that are built on it."""

from kge_keras.scoring.evaluation import Evaluator, metrics, other_answers, ranks_of
from kge_keras.scoring.retrieval import Index, Retriever
from kge_keras.scoring.rows import hide, top_k
from kge_keras.scoring.scan import Block, Scan, affordable_facts
