"""Everything that `import kge_keras` offers."""

from kge_keras.run import startup

startup.import_tensorflow()

from kge_keras.errors import UserError
from kge_keras.graph import Graph, describe, load_graph
from kge_keras.io.relational.mapping import write_mapping
from kge_keras.io.tables import write_table
from kge_keras.model.committee import Committee
from kge_keras.model.encoders import EntityEncoder
from kge_keras.model.losses import (
    CommitteeLikelihood,
    Logistic,
    Margin,
    SampledSoftmax,
    SelfAdversarial,
)
from kge_keras.model.member import Member
from kge_keras.model.members.bilinear import RESCAL, Bilinear, ComplEx, DistMult, HolE
from kge_keras.model.members.distance import Distance, RotatE, TransD, TransE, TransH, TransR
from kge_keras.model.members.structure import Structure
from kge_keras.run.pipeline import train
from kge_keras.run.run import Run, load
from kge_keras.scoring.evaluation import evaluate
from kge_keras.scoring.triples import top_triples
from kge_keras.serving.client import Client
from kge_keras.training.optimizers import LazyAdam, RowAdagrad
from kge_keras.training.sampling import corrupted_batches
from kge_keras.tuning.hypermodel import CommitteeHyperModel
from kge_keras.tuning.search import tune
