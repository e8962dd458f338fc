"""The committee, its members and their losses."""

from kge_keras.model.committee import Committee
from kge_keras.model.constraints import VIOLATIONS, Constraints
from kge_keras.model.fact_index import FactIndex, Ids
from kge_keras.model.losses import IGNORED, log_sigmoid, product_of_sigmoids, softmax_loss
from kge_keras.model.member import Context, Member, scorer_class

# So that recipes and saved models can name them.
from kge_keras.model.members import (
    bilinear,
    distance,
    neighbours,
    numbers,
    paths,
    second_look,
    structure,
    text,
)
from kge_keras.model.newcomers import Newcomers
from kge_keras.model.tracing import compiled, traced
