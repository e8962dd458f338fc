"""What a question's context says of entities that a run has not seen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph.assembly import with_attributes
from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.graph import Graph
from kge_keras.graph.splits import distinct
from kge_keras.graph.vocabulary import Vocabulary
from kge_keras.io.formats import Source
from kge_keras.io.sides import read_attributes
from kge_keras.io.sources import read_triples
from kge_keras.io.statements import no_rows

MAX_NEW, MAX_FACTS, NAMED = 4096, 100_000, 5


class Arrivals(NamedTuple):
    graph: Graph  # the run's, with the new labels after its own
    facts: np.ndarray  # sorted and distinct
    described: Descriptions  # of the new entities alone
    notes: tuple[str, ...]


def read_arrivals(graph: Graph, context: Source | None, attributes: Source | None) -> Arrivals:
    """Any label of these facts and attributes that the graph lacks is a new entity."""
    notes, labels, names, about, rows = list[str](), [], {}, None, np.empty((0, 3), object)
    if context is not None:
        table = read_triples(context)
        rows, notes = table.to_numpy(object), [*table.attrs["notes"]]
        if (rows == "").any():
            raise UserError("Each row of the context needs a head, a relation and a tail.")
        labels += [*rows[:, ::2].ravel()]
    if attributes is not None:
        about = read_attributes(attributes, pd.Series(labels, dtype=str), notes)
        labels += [*about.attributes["entity"], *about.names["label"]]
        names = dict(about.names.to_numpy())
    labels = [*dict.fromkeys(labels)]
    new = [label for label in labels if not graph.entities.has(label)]
    if len(new) > MAX_NEW or len(rows) > MAX_FACTS:
        raise UserError(
            f"A context holds at most {MAX_NEW:,} new entities and {MAX_FACTS:,} facts, not "
            f"{len(new):,} and {len(rows):,}. Add these to the run: train --from RUN --add FILE"
        )
    own = Vocabulary(new, {label: names[label] for label in new if label in names}, "entity")
    described = replace(graph, entities=own, attributes=no_rows("attributes"))
    if about is not None:
        is_new = own.ids(about.attributes["entity"]) >= 0
        described = with_attributes(described, about.attributes[is_new], notes)
        if not is_new.all():
            notes.append(
                f"Attributes of entities that the run knows, skipped: {(~is_new).sum():,}."
            )
    graph = replace(graph, entities=graph.entities.followed_by(own))
    ids = [
        [*map(words.id, column)]
        for words, column in zip(graph.vocabularies.values(), rows.T, strict=True)
    ]
    more = f" and {len(new) - NAMED:,} more" * (len(new) > NAMED)
    notes.append(f"New to the run: {', '.join(map(repr, new[:NAMED])) or 'no entity'}{more}.")
    facts = distinct(np.array(ids, np.int32).T, *graph.sizes)
    return Arrivals(graph, facts, Descriptions(described), tuple(notes))
