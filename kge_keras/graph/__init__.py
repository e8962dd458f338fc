"""From the user's files to integer facts. Nothing here imports TensorFlow."""

from kge_keras.graph.graph import Graph
from kge_keras.graph.loading import load_graph
from kge_keras.graph.vocabulary import Vocabulary

__all__ = ["Graph", "Vocabulary", "load_graph"]
