"""Every setting of a run, with its default and its allowed values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from kge_keras.errors import UserError

MAX_CURATED = 5_000_000  # facts among which wrong ones and doubles are sought
USUAL_MINUTES = 4.0  # what the default recipe's budgets take on two cores
Whole = Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=1e38)]
Positive = Annotated[float, Meta(gt=0, le=1e38)]
Optional = Literal["paths", "neighbours", "text", "numbers", "second_look"]


class Checked:
    """Refuses values of the wrong type or out of range."""

    def __post_init__(self: Any) -> None:
        for option in fields(self):
            try:
                msgspec.convert(value := getattr(self, option.name), option.type)
            except msgspec.ValidationError as error:
                among = getattr(option.type, "__args__", ()) if "enum" in str(error) else ()
                problem = f"Expected one of {', '.join(among)}" if among else error
                raise UserError(f"{option.name} cannot be {value!r}. {problem}.") from None


@dataclass(frozen=True, kw_only=True)
class Sampling(Checked):
    """How facts are batched and corrupted."""

    batch_size: Count = 512
    # A batch is made of groups of this many facts that share a relation, so that a relation's
    # matrix is fetched and applied once for the group.
    group_size: Count = 16
    # Corrupted heads, and as many corrupted tails, for each fact.
    negatives: Count = 128
    # "batch" shares one draw among the whole batch, which makes scoring a matrix product.
    # "fact" draws afresh for each fact, as the paper does.
    pool: Literal["batch", "fact"] = "batch"
    # The share of draws made in proportion to an entity's number of facts.
    by_frequency: Annotated[float, Meta(ge=0, le=1)] = 0.0
    # Relations drawn for each batch, to predict a fact's own among.
    rival_relations: Whole = 0


@dataclass(frozen=True, kw_only=True)
class Stage(Sampling):
    """One stretch of training."""

    loss: Literal["margin", "logistic", "adversarial", "softmax", "likelihood"] = "softmax"
    margin: Amount = 1.0  # of the margin loss
    # The loss sees scores divided by this, so it sets the scale of the scores that are learned.
    temperature: Positive = 1.0
    relation_loss: Amount = 0.0  # weight of predicting the relation; bilinear members only
    optimizer: Literal["adagrad", "adam"] = "adagrad"
    learning_rate: Positive = 0.1
    decay: bool = False  # lower the learning rate steadily to 1% over the epochs
    epochs: Whole = 50  # at most
    checks: Count = 10  # validations, spread evenly over the epochs
    patience: Count = 2  # checks without a gain before stopping

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.relation_loss and not self.rival_relations:
            raise UserError("relation_loss needs rival_relations, such as 64.")


@dataclass(frozen=True, kw_only=True)
class MemberRecipe(Stage):
    """A member and its pre-training. See `Embedding` for the layer's arguments."""

    scorer: str = ""  # by default, the member's name
    dim: Count = 100
    reciprocal: bool = False
    regularizer: Literal["l2", "n3"] = "l2"
    regularization: Amount = 0.0
    initial_scale: Positive = 1.0
    # Arithmetic that pre-training may take, in teraflops, times the recipe's `effort`. On a large
    # graph the epochs, then the negatives and the dimension, are cut to fit. 0 sets no limit.
    budget: Amount = 0.0
    min_dim: Whole = 0  # cut to less, it would earn no weight, and leaves its budget to the others
    max_dim: Whole = 0  # with an effort of 2 or more, `dim` doubles up to this while it fits


@dataclass(frozen=True, kw_only=True)
class Rules(Checked):
    """How the structure member mines its rules. Each direction of a relation has its own."""

    per_relation: Count = 48
    min_confidence: Positive = 0.005
    unseen_misses: Positive = 5  # added to every rule's misses, so that a lucky rule is not trusted
    fan_out: Count = 32  # in a longer body, a hop with more answers than this is not taken
    sample: Count = 100_000  # questions that rules are mined from
    sample_per_relation: Count = 2000
    max_paths: Count = 30_000_000  # explored while mining, which sets the longest body


@dataclass(frozen=True, kw_only=True)
class Likeness(Checked):
    """How the text and neighbours members find and use the entities that are alike."""

    listed: Count = 48  # of an entity's most similar others, by each measure
    closest: Count = 8  # of those, whose facts count as evidence
    fan_out: Count = 32  # links are not followed from an entity with more
    unseen_misses: Positive = 5  # as for the rules of the structure member
    max_products: Count = 10**8  # for one measure; the commonest words or traits are left out
    max_facts: Count = 2_000_000  # a larger graph gets no neighbours member
    max_compared: Count = 200_000  # with more entities, an encoder's nearest are not listed
    max_listed: Count = 4_000_000  # by one measure in all, which shortens a large graph's lists
    dim: Count = 256  # of an encoder's vectors that are kept

    def length(self, num_entities: int) -> int:
        return max(2, min(self.listed, self.max_listed // num_entities))


@dataclass(frozen=True, kw_only=True)
class PathSettings(Checked):
    """The path network, and its training."""

    hops: Count = 7  # from the anchor, and layers of the network
    edges: Count = 4000  # the most that one hop adds to a question's neighbourhood
    mean_edges: Count = 1400  # where neighbourhoods have more in all, `edges` is halved
    dim: Count = 16
    max_degree: Positive = 16  # with more facts for each entity, hubs flood the neighbourhood
    questions: Count = 96_000  # that it is trained on, at most
    pilot: Count = 8000  # of those, for the network that is tried first
    epochs: Positive = 0.8  # at most, unless that is less than the pilot
    batch_size: Count = 48
    learning_rate: Positive = 0.025


@dataclass(frozen=True, kw_only=True)
class Ensemble(Checked):
    """How the members' weights are fitted on validation facts."""

    rounds: Count = 2  # each sees the mistakes of those before
    shrinkage: Amount = 30.0  # of a relation's weights towards the shared ones
    few_questions: Amount = 200  # over the number of questions, the shrinkage of the shared weights
    # The loss is 1 − p to this power. Like a reciprocal rank it is bounded, so hopeless questions
    # do not set the weights.
    focus: Positive = 0.3
    hard_negatives: Count = 64  # a question's best wrong answers, in each round
    random_negatives: Count = 30
    max_facts: Count = 20_000
    max_scores: Count = 2 * 10**9  # ranked in one round
    check_facts: Whole = 4000  # on which a member that beats the committee takes over; 0 for never
    min_facts: Count = 100  # with fewer, no optional member could show that it helps
    second_look_facts: Count = 1000  # the same for that, which learns from these facts alone
    shortlist: Count = 40  # candidates of a question that get a second look
    hidden_units: Count = 32  # of the second look
    weight_decay: Amount = 1.0  # of the second look


@dataclass(frozen=True, kw_only=True)
class Retrieval(Checked):
    """How many candidates a question gets, on a graph that is too large to score them all."""

    min_entities: Count = 200_000  # a smaller graph stays exact
    proposed: Count = 96  # by each member that reads the graph or the text
    nearby: Count = 256  # two facts away from the anchor, by the most routes
    usual: Count = 32  # of the relation's commonest answers
    probed: Count = 256  # from the nearest cells of the best embedding
    sampled: Count = 32  # to stand for the next cells, and as many for all the others
    known: Count = 8  # of the question's known answers, which a new one is compared with

    @property
    def width(self) -> int:
        """A question's candidates, where one member proposes."""
        return (
            self.proposed + self.nearby + self.usual + self.probed + 2 * self.sampled + self.known
        )


@dataclass(frozen=True, kw_only=True)
class Audit(Checked):
    """How wrong facts are found."""

    # With more facts, `train` leaves wrong facts and doubles to their own commands.
    max_facts: Annotated[int, Meta(ge=0, le=MAX_CURATED)] = 1_000_000
    decoys: Positive = 0.05  # false triples that are planted, for each fact
    folds: Annotated[int, Meta(ge=2)] = 3  # of the facts, each judged by an embedding of the others
    dim: Count = 48  # of those embeddings
    epochs: Count = 6


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked):
    """Everything that decides the model, apart from the facts."""

    members: dict[str, MemberRecipe]
    finetuning: Stage
    rules: Rules = Rules()
    paths: PathSettings = PathSettings()
    likeness: Likeness = Likeness()
    ensemble: Ensemble = Ensemble()
    retrieval: Retrieval = Retrieval()
    audit: Audit = Audit()
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    # The shares of train, valid and test, for data that is not split. By default 10% are held out
    # for each of the two, up to 20,000 facts.
    split: tuple[Amount, ...] = ()
    structure: bool = False  # add the member that reads the training facts directly
    # With that member and `learn_say`, these join where they help on the validation facts.
    optional: tuple[Optional, ...] = get_args(Optional)
    encoder: str = ""  # a pretrained sentence encoder for the text: a folder or a Hugging Face name
    max_hops: Annotated[int, Meta(ge=1, le=3)] = 3  # in the body of its rules
    learn_say: bool = False  # fit each member's weight, for each relation and direction
    stop_on: Literal["raw", "filtered"] = "filtered"  # the MRR that training watches
    check_facts: Count = 2000  # validation facts ranked at each check
    min_steps: Whole = 0  # in an epoch: a small graph gets smaller batches
    # The machine's speed, where two cores have 1. For 0, `train` looks, and records what it found.
    speed: Amount = 0.0
    minutes: Positive = USUAL_MINUTES  # about the longest that the embeddings train for, together
    # The settings that were changed from a recipe's, and which no budget or graph's size may cut.
    fixed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "fixed", tuple(sorted(set(self.fixed))))
        object.__setattr__(self, "split", tuple(self.split))
        object.__setattr__(self, "optional", tuple(self.optional))
        require_shares(self.split)
        if not self.members:
            raise UserError("A recipe needs at least one member, such as [members.complex].")
        for name in self.members:
            if name in RESERVED or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
                raise UserError(
                    f"{name!r} cannot name a member. Use lower-case letters, digits and _, "
                    f"and none of {', '.join(RESERVED)}."
                )

    @property
    def effort(self) -> float:
        """The factor on the members' budgets."""
        return (self.speed or 1) * self.minutes / USUAL_MINUTES

    @property
    def scorers(self) -> dict[str, str]:
        """Each member's name and scorer, in the committee's order."""
        own = {name: member.scorer for name, member in self.members.items()}
        return own | ({"structure": "structure"} if self.structure else {})

    @property
    def candidates(self) -> list[str]:
        """The optional members that get a trial. A member of the recipe's own keeps its name."""
        is_tried = self.structure and self.learn_say
        return [name for name in self.optional if is_tried and name not in self.members]

    def seed_of(self, name: str) -> int:
        """The seed of a member or a stage, which does not depend on which others there are."""
        from numpy.random import default_rng  # not above, so that a mistake is told at once

        return int(default_rng([self.seed, *name.encode()]).integers(2**30))


def require_shares(split: Sequence[float]) -> None:
    is_whole = any(abs(sum(split) / whole - 1) < 0.011 for whole in (1, 100))
    if len(split) and not (len(split) == 3 and is_whole and split[0] > 0 and min(split) >= 0):
        raise UserError(
            "split takes the shares of train, valid and test, which add up to 100 or to 1, such as "
            f"80,10,10. It cannot be {','.join(f'{share:g}' for share in split)}."
        )


RESERVED = ("committee", "structure", "finetuning")
