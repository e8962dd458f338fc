"""Every setting of a run, with its default and its allowed values."""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any

from kge_keras.errors import UserError


def setting(default: Any, least: float = 0, most: float = math.inf, among: tuple = ()) -> Any:
    return field(default=default, metadata={"least": least, "most": most, "among": among})


class Checked:
    """Refuses values of the wrong type or out of range."""

    def __post_init__(self: Any) -> None:
        for option in fields(self):
            if not option.metadata:
                continue
            value, kind = getattr(self, option.name), type(option.default)
            least, most, among = (option.metadata[key] for key in ("least", "most", "among"))
            if type(value) not in ((int, float) if kind is float else (kind,)):
                wanted = {bool: "true or false", int: "a whole number", float: "a number"}
                problem = wanted.get(kind, "text")
            elif among and value not in among:
                problem = f"one of {', '.join(among)}"
            elif kind in (int, float) and not (least <= value <= most and math.isfinite(value)):
                problem = f"at least {least:g}" if most == math.inf else f"from {least} to {most}"
            else:
                continue
            raise UserError(f"{option.name} must be {problem}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Sampling(Checked):
    """How facts are batched and corrupted."""

    batch_size: int = setting(512, least=1)
    # A batch is made of groups of this many facts that share a relation, so that a relation's
    # matrix is fetched and applied once for the group.
    group_size: int = setting(16, least=1)
    # Corrupted heads, and as many corrupted tails, for each fact.
    negatives: int = setting(128, least=1)
    # "batch" shares one draw among the whole batch, which makes scoring a matrix product.
    # "fact" draws afresh for each fact, as the paper does.
    pool: str = setting("batch", among=("batch", "fact"))
    # The share of draws made in proportion to an entity's number of facts.
    by_frequency: float = setting(0.0, most=1)
    # Relations drawn for each batch, to predict a fact's own among.
    rival_relations: int = setting(0)


@dataclass(frozen=True, kw_only=True)
class Stage(Sampling):
    """One stretch of training."""

    loss: str = setting(
        "softmax", among=("margin", "logistic", "adversarial", "softmax", "likelihood")
    )
    margin: float = setting(1.0)  # of the margin loss
    # The loss sees scores divided by this, so it sets the scale of the scores that are learned.
    temperature: float = setting(1.0, least=1e-6)
    relation_loss: float = setting(0.0)  # weight of predicting the relation; bilinear members only
    optimizer: str = setting("adagrad", among=("adagrad", "adam"))
    learning_rate: float = setting(0.1, least=1e-12)
    decay: bool = setting(False)  # lower the learning rate steadily to 1% over the epochs
    epochs: int = setting(50)  # at most
    checks: int = setting(10, least=1)  # validations, spread evenly over the epochs
    patience: int = setting(2, least=1)  # checks without a gain before stopping

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.relation_loss and not self.rival_relations:
            raise UserError("relation_loss needs rival_relations, such as 64.")


@dataclass(frozen=True, kw_only=True)
class MemberRecipe(Stage):
    """A member and its pre-training. See `Embedding` for the layer's arguments."""

    scorer: str = setting("")  # by default, the member's name
    dim: int = setting(100, least=1)
    reciprocal: bool = setting(False)
    regularizer: str = setting("l2", among=("l2", "n3"))
    regularization: float = setting(0.0)
    initial_scale: float = setting(1.0, least=1e-12)
    # Arithmetic that pre-training may take, in teraflops. On a large graph the epochs, then the
    # negatives and the dimension, are cut to fit, and the entity table to 512 MB. 0 sets no limit.
    budget: float = setting(0.0)


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked):
    """Everything that decides the model, apart from the facts."""

    members: dict[str, MemberRecipe]
    finetuning: Stage
    seed: int = setting(0, most=2**31 - 1)
    structure: bool = setting(False)  # add the member that reads the training facts directly
    max_hops: int = setting(3, least=1, most=3)  # in the body of its rules
    learn_say: bool = setting(False)  # fit each member's weight, for each relation and direction
    stop_on: str = setting("filtered", among=("raw", "filtered"))  # the MRR that training watches
    check_facts: int = setting(2000, least=1)  # validation facts ranked at each check
    min_steps: int = setting(0)  # in an epoch: a small graph gets smaller batches
    # The settings that were changed from a recipe's, and which no budget or graph's size may cut.
    fixed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.fixed, list | tuple) or not {*map(type, self.fixed)} <= {str}:
            raise UserError(f"fixed must be a list of settings' names, not {self.fixed!r}.")
        object.__setattr__(self, "fixed", tuple(sorted(set(self.fixed))))
        if not self.members:
            raise UserError("A recipe needs at least one member, such as [members.complex].")
        for name in self.members:
            if name in RESERVED or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise UserError(
                    f"{name!r} cannot name a member. Use lower-case letters, digits and _, "
                    f"and none of {', '.join(RESERVED)}."
                )


RESERVED = ("committee", "structure", "finetuning")
