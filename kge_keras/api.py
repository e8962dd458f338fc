"""Everything that `import kge_keras` offers."""

from kge_keras.quiet import import_tensorflow

import_tensorflow()

from kge_keras.committee import Committee
from kge_keras.errors import UserError
from kge_keras.graph import Graph, describe, load_graph
from kge_keras.losses import CommitteeLikelihood, Logistic, Margin, SampledSoftmax, SelfAdversarial
from kge_keras.members import (
    RESCAL,
    Bilinear,
    ComplEx,
    Distance,
    DistMult,
    HolE,
    RotatE,
    Structure,
    TransD,
    TransE,
    TransH,
    TransR,
)
from kge_keras.ranking.evaluation import evaluate
from kge_keras.ranking.triples import top_triples
from kge_keras.run.pipeline import train
from kge_keras.run.run import Run, load
from kge_keras.serving.client import Client
from kge_keras.tables import write_table
from kge_keras.training.optimizers import LazyAdam, RowAdagrad
from kge_keras.training.sampling import corrupted_batches
from kge_keras.tuning.hypermodel import CommitteeHyperModel
from kge_keras.tuning.search import tune

__all__ = [
    "RESCAL",
    "Bilinear",
    "Client",
    "Committee",
    "CommitteeHyperModel",
    "CommitteeLikelihood",
    "ComplEx",
    "DistMult",
    "Distance",
    "Graph",
    "HolE",
    "LazyAdam",
    "Logistic",
    "Margin",
    "RotatE",
    "RowAdagrad",
    "Run",
    "SampledSoftmax",
    "SelfAdversarial",
    "Structure",
    "TransD",
    "TransE",
    "TransH",
    "TransR",
    "UserError",
    "corrupted_batches",
    "describe",
    "evaluate",
    "load",
    "load_graph",
    "top_triples",
    "train",
    "tune",
    "write_table",
]
