"""Facts as integers: vocabularies, splits, the schema and updates. No TensorFlow."""

from kge_keras.graph.directed import HEAD, TAIL, every_question, questions, triples, turned
from kge_keras.graph.graph import Graph
from kge_keras.graph.loading import load_graph
from kge_keras.graph.schema import Schema
from kge_keras.graph.splits import distinct, is_among
from kge_keras.graph.summary import describe
from kge_keras.graph.updating import Renumbering, rows_of
from kge_keras.graph.vocabulary import Vocabulary
