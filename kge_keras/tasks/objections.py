"""What the schema holds against a triple, in words."""

import numpy as np

from kge_keras.graph import questions, triples
from kge_keras.model.member import Reason
from kge_keras.tasks.knowledge import Knowledge

NOTABLE = -1.5  # the log of how rarely true facts commit a violation
GRAVER = -10.0  # a wrong concept explains any other violation, so it comes first


def objections(knowledge: Knowledge, asked: np.ndarray) -> list[Reason]:
    """A known fact is judged as if it had been held out. The gravest come first."""
    graph, constraints, known = knowledge.graph, knowledge.constraints, knowledge.known
    entity, relation, found = graph.entities.display, graph.relations.display, []
    anchors, directed, answers = both = questions(asked).astype(np.int32).T
    foreign = constraints.wrong_concept(directed, answers).numpy()
    rows, others = (own.numpy() for own in known.answers(anchors, directed))
    rows, others = (own[others != answers[rows]] for own in (rows, others))
    seconds = constraints.rates(directed)[0].numpy() * np.isin(np.arange(len(anchors)), rows)

    def add(at: int | np.integer, weight: float, text: str, facts: np.ndarray = asked[:0]) -> None:
        found.append((weight, Reason(at % len(asked), "against", text, facts)))

    at: int | np.integer
    for at, (anchor, own, answer) in enumerate(both.T):
        end, name = ("tail", "head")[own % 2], relation(own // 2)
        if foreign[at] < NOTABLE:
            add(
                at,
                foreign[at] + GRAVER,
                f"{entity(answer)} is not of a kind that is the {end} of {name}",
            )
        if seconds[at] < NOTABLE:
            other = others[rows == at][:1]
            text = (
                f"{name} usually has one {end}, and for {entity(anchor)} that is {entity(other[0])}"
            )
            add(at, seconds[at], text, triples(anchors[[at]], directed[[at]], other))
    violations = knowledge.violations(asked)
    for kind, text in (
        ("reversed", "The reverse is a fact, and {} seldom holds both ways"),
        ("loop", "{} seldom links an entity to itself"),
        ("cycle", "It closes a cycle of {}, which seldom has any"),
    ):
        for at in np.flatnonzero((weights := violations[kind].numpy()) < NOTABLE):
            cited = asked[[at], ::-1] if kind == "reversed" else asked[:0]
            add(at, weights[at], text.format(relation(asked[at, 1])), cited)
    for at in np.flatnonzero(knowledge.is_retracted(asked)):
        add(at, -np.inf, "It is known to be false")
    return [reason for _, reason in sorted(found, key=lambda own: own[0])]
