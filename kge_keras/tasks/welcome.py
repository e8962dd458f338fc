"""Takes in entities that the model has not seen, so that any task can be asked of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from kge_keras.graph import Graph, Vocabulary
from kge_keras.graph.arrivals import MAX_NEW
from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.graph import no_facts
from kge_keras.graph.similarity import largest
from kge_keras.model import Context, Newcomers
from kge_keras.tasks.knowledge import Knowledge

ROOMS = (4, 64, 1024, MAX_NEW)  # a graph is traced for each, not for every number of newcomers


class Welcome:
    """`read` turns what is known of newcomers into arrays, and `admit` is graph code on those."""

    def __init__(self, knowledge: Knowledge, context: Context) -> None:
        self.knowledge, self.context = knowledge, context
        members, facts = knowledge.committee.members, knowledge.graph.learned
        self.guides = tf.nest.map_structure(tf.Variable, {m.name: m.guide(facts) for m in members})

    def read(self, facts: np.ndarray, new: Descriptions) -> tuple[int, dict[str, Any]]:
        """The room that they need, and the arrays. Their ids follow the graph's in `facts`."""
        room, context = next(own for own in ROOMS if own >= len(new.names)), self.context
        alike, likeness = np.empty((0, 2), np.int32), np.empty(0, np.float32)
        has_facts = np.isin(context.sizes[0] + np.arange(len(new.names)), facts[:, ::2])
        if context.described and any(np.array(new.texts, object)[~has_facts]):
            limits = context.recipe.likeness
            k = limits.length(context.sizes[0])
            words, spelling, *_ = context.described.likeness_of(new, k, limits.max_products)
            found = largest((words + spelling) / 2, limits.closest).tocoo()
            alike, likeness = np.stack(found.coords, 1, dtype="i"), np.square(found.data, dtype="f")
        members = self.knowledge.committee.members
        return room, {
            "count": np.int32(len(new.names)),
            "facts": facts,
            "alike": alike,
            "likeness": likeness,
            "members": {m.name: m.read_newcomers(new, room, context) for m in members},
        }

    def undescribed(self) -> tuple[int, dict[str, Any]]:
        """The same for one newcomer of which nothing is known yet."""
        graph = self.knowledge.graph
        return self.read(
            no_facts(), Descriptions(Graph("", Vocabulary([""]), graph.relations, no_facts()))
        )

    def admit(self, room: int, arrays: dict[str, Any]) -> Knowledge:
        """A view of the knowledge with the newcomers and their facts in it."""
        own, arrays = self.knowledge, tf.nest.map_structure(tf.convert_to_tensor, arrays)
        facts, read = arrays.pop("facts"), arrays.pop("members")
        is_old = tf.reduce_max(facts[:, ::2], 1) < own.known.num_entities
        facts = facts[~(is_old & own.known.holds(facts))]
        new = Newcomers(own.known, room, facts=facts, **arrays)
        guides = tf.nest.map_structure(tf.convert_to_tensor, self.guides)
        return replace(
            own,
            committee=own.committee.with_newcomers(new, {n: guides[n] | read[n] for n in read}),
            known=new.added_to(own.known),
            trained=new.added_to(own.trained),
            constraints=own.constraints.with_newcomers(new),
            retriever=None,
            retracted=own.retracted and new.beside(own.retracted),
        )
