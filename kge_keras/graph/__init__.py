"""From the user's files to integer facts. Nothing here imports TensorFlow."""

from kge_keras.graph.description import describe
from kge_keras.graph.graph import Graph
from kge_keras.graph.loading import load_graph, read_triples
from kge_keras.graph.vocabulary import Vocabulary

__all__ = ["Graph", "Vocabulary", "describe", "load_graph", "read_triples"]
