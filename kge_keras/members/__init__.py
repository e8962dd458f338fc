"""The layers that a committee is made of."""

from kge_keras.members.base import SCORERS, Embedding, Member, scorer_class
from kge_keras.members.bilinear import RESCAL, Bilinear, ComplEx, DistMult, HolE
from kge_keras.members.constraints import Constraints
from kge_keras.members.distance import Distance, RotatE, TransD, TransE, TransH, TransR
from kge_keras.members.fact_index import FactIndex
from kge_keras.members.structure import Structure

__all__ = [
    "RESCAL",
    "SCORERS",
    "Bilinear",
    "ComplEx",
    "Constraints",
    "DistMult",
    "Distance",
    "Embedding",
    "FactIndex",
    "HolE",
    "Member",
    "RotatE",
    "Structure",
    "TransD",
    "TransE",
    "TransH",
    "TransR",
    "scorer_class",
]
