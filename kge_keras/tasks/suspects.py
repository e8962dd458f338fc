"""Why a fact is suspect, and what was probably meant."""

from dataclasses import replace

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.graph import is_among, questions, triples
from kge_keras.model import FactIndex
from kge_keras.scoring import Block
from kge_keras.tasks.classify import classify
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.objections import NOTABLE, objections
from kge_keras.tasks.predict import best_answers
from kge_keras.tasks.support import support

MIN_CORRECTION = 0.1  # the chance that a correction must have, to be shown
TURNED = 0.5  # the share that a fact's reverse gets beside other corrections
UNSUPPORTED = "Nothing in the graph supports it, and models that had not seen it found it unlikely"
UNLIKELY = "Models that had not seen it found it unlikely"


def reasons(knowledge: Knowledge, facts: np.ndarray) -> list[str]:
    texts: list[list[str]] = [[] for _ in facts]
    for reason in objections(knowledge, facts):
        texts[reason.row].append(reason.text)
    is_supported = support(knowledge, tf.constant(facts))["confidences"][:, 0].numpy() > 0
    plain = np.where(is_supported, UNLIKELY, UNSUPPORTED)
    return ["; ".join(own[:2]) or str(other) for own, other in zip(texts, plain, strict=True)]


def corrections(knowledge: Knowledge, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each fact, the likeliest unknown triple with another tail, another head, or the two
    turned round; and whether that is likely enough to show."""
    graph = knowledge.graph

    def best(block: Block) -> list[tf.Tensor]:
        found = best_answers(knowledge, block, 1)
        ids, shares = found["ids"][:, 0], found["shares"][:, 0]
        return [tf.maximum(ids, 0), tf.where(ids < 0, 0.0, tf.exp(shares))]

    asked = questions(facts)
    ids, shares = knowledge.scan(best)(asked[:, :2])
    tried = np.concatenate([triples(asked[:, 0], asked[:, 1], ids), facts[:, ::-1]], dtype=np.int32)
    # A correction is not a second value beside the fact that it corrects. Only the worst are
    # taken out for that, lest a long list leave no graph.
    rest = FactIndex.of(
        graph.facts[~is_among(graph.facts, facts[: len(graph.facts) // 20], *graph.sizes)],
        *graph.sizes,
    )
    without = replace(knowledge, known=rest, trained=rest)
    chances = classify(without, tf.constant(tried), without.scan_evidence(questions(tried)))[
        "probability"
    ].numpy()
    # The members still hold it to be one, so for a question that is left open a rule will do.
    is_open = np.append(rest.count(*asked.T[:2]) == 0, np.zeros(len(facts)))
    by_rule = support(knowledge, tf.constant(tried))["confidences"][:, 0].numpy()
    chances = np.maximum(chances, is_open * by_rule)
    chances *= (
        np.append(shares, np.full(len(facts), TURNED)) * ~knowledge.known.holds(tried).numpy()
    )
    chances *= _are_corrections(knowledge, asked)
    choice = chances.reshape(3, -1).argmax(axis=0) * len(facts) + np.arange(len(facts))
    return tried[choice], chances[choice] >= MIN_CORRECTION


def _are_corrections(knowledge: Knowledge, asked: np.ndarray) -> np.ndarray:
    """Whether each change would mend its fact. Another person with this nationality would not: that
    is just another fact, unless the first was no person."""
    constraints, directed = knowledge.constraints, asked[:, 1]
    second_value, reverse = (own.numpy() < NOTABLE for own in constraints.rates(directed)[:2])
    is_foreign = constraints.wrong_concept(directed, asked[:, 2]).numpy() < NOTABLE
    other_single, other_foreign = (
        np.roll(own, len(asked) // 2) for own in (second_value, is_foreign)
    )
    is_end = ~other_foreign & (is_foreign | second_value | ~other_single)
    return np.append(is_end, reverse[: len(asked) // 2])


def described(knowledge: Knowledge, facts: np.ndarray, chances: np.ndarray) -> pd.DataFrame:
    """The table of `audit`."""
    graph = knowledge.graph
    meant, is_shown = corrections(knowledge, facts)
    columns: dict = {"correction": graph.sentences(meant)}
    columns |= {
        f"corrected_{end}": graph.entities.labels[meant[:, at]]
        for end, at in (("head", 0), ("tail", 2))
    }
    columns = {name: np.where(is_shown, own, "") for name, own in columns.items()}
    return graph.labelled(
        facts, probability=chances.astype(float), reason=reasons(knowledge, facts), **columns
    )
