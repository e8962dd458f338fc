"""The graph of an update: new data as a whole, or the earlier graph with some changes."""

from dataclasses import replace
from typing import Any

from kge_keras.errors import UserError
from kge_keras.graph.amending import decisions_on, held_out_again, joined, with_decisions
from kge_keras.graph.graph import Graph
from kge_keras.graph.loading import load_graph
from kge_keras.graph.updating import trained_entities_first
from kge_keras.io.formats import Source


def revised(
    old: Graph,
    data: Source | Graph | None,
    add: Source | None,
    decisions: Source | None,
    **reading: Any,
) -> Graph:
    """`reading` has the options of `load_graph`, for `data` or for the facts to `add`."""
    if data is not None and add is not None:
        raise UserError("Give the whole graph as --data, or its new facts as --add, but not both.")
    notes: list[str] = []
    taken = [old.decisions, *([] if decisions is None else [decisions_on(old, decisions, notes)])]
    if data is not None:
        graph = data if isinstance(data, Graph) else load_graph(data, earlier=old, **reading)
        if not any(map(len, taken)):
            return graph
        graph = with_decisions(graph, *taken)
        return trained_entities_first(replace(graph, notes=(*graph.notes, *notes)))
    options = {key: own for key, own in reading.items() if key not in ("seed", "split")}
    if add is None and (
        given := [key for key, own in options.items() if own is not None and own is not False]
    ):
        raise UserError(f"--{given[0]} goes with --data or --add.")
    more = None if add is None else load_graph(add, earlier=old, split=(1, 0, 0), **options)
    graph = with_decisions(joined(old, more), *taken)
    graph = replace(graph, notes=(*graph.notes, *notes))
    return held_out_again(graph, reading["seed"], reading["split"])
