"""GraphML, node-link JSON and NetworkX graphs, as a list of edges and a table of nodes."""

import io
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from kge_keras.errors import UserError
from kge_keras.io.cells import Cells, cells_of_records
from kge_keras.io.edges import EdgeReader
from kge_keras.io.files import read_bytes, read_utf8
from kge_keras.io.formats import parse_json
from kge_keras.io.nodes import with_nodes
from kge_keras.io.statements import Statements


def is_networkx(data: Any) -> bool:
    return hasattr(data, "is_multigraph")


def read_graphml(path: Path, reader: EdgeReader) -> Statements:
    import networkx as nx

    try:
        graph = nx.read_graphml(
            io.BytesIO(read_bytes(path)), edge_key_type=str, force_multigraph=True
        )
    except (nx.NetworkXError, ParseError, KeyError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not readable GraphML: {error}") from error
    return read_networkx(graph, reader, str(path))


def read_networkx(graph: Any, reader: EdgeReader, source: str = "The graph") -> Statements:
    def edge(head: Any, tail: Any, *rest: Any) -> dict:
        *key, about = rest
        ends = {"head node": _label(head), "tail node": _label(tail)}
        return (
            ends
            | graph.graph.get("edge_default", {})
            | dict(zip(["key"], key, strict=False))
            | about
        )

    options = {"keys": True} if graph.is_multigraph() else {}
    edges = _cells(source, "edge", (edge(*own) for own in graph.edges(data=True, **options)))
    default = graph.graph.get("node_default", {})
    nodes = ({"node id": _label(node)} | default | about for node, about in graph.nodes(data=True))
    found = reader.read(edges, is_network=True)
    return _finished(found, _cells(source, "node", nodes), graph.is_directed(), reader)


def read_node_link(path: Path, reader: EdgeReader) -> Statements:
    """As NetworkX, D3, KGX and Cytoscape write it."""
    whole = parse_json(read_utf8(path, reader.notes), path)
    inner = (whole.get(key) for key in ("elements", "graph"))
    graph = next(
        (
            own
            for own in (whole, *inner)
            if isinstance(own, dict) and own.keys() & {"edges", "links"}
        ),
        {},
    )
    edges, nodes = graph.get("edges", graph.get("links")), graph.get("nodes", [])
    if not isinstance(edges, list) or not isinstance(nodes, list):
        raise UserError(f"{path} needs a list of nodes and one of edges or links, side by side.")
    edges, nodes = ([*map(_flat, own)] for own in (edges, nodes))
    found = reader.read(_cells(str(path), "edge", edges), is_network=True)
    if nodes and "id" not in nodes[0] and found.facts["head"].str.isdecimal().all():
        nodes = [{"id": at} | node for at, node in enumerate(nodes)]  # D3 links by position
    is_directed = graph.get("directed") is not False
    return _finished(found, _cells(str(path), "node", nodes), is_directed, reader)


def _finished(found: Statements, nodes: Cells, is_directed: bool, reader: EdgeReader) -> Statements:
    if not is_directed:
        found.facts["undirected"] = True
    return with_nodes(found, [replace(nodes, source=f"{nodes.source}'s nodes")], reader.notes)


def _cells(source: str, unit: str, records: Iterable) -> Cells:
    return cells_of_records(source, enumerate(records, 1), unit)


def _label(node: Any) -> Any:
    return str(node) if isinstance(node, tuple | frozenset) else node


def _flat(record: Any) -> Any:
    """With the fields that some tools keep one level down."""
    if not isinstance(record, dict):
        return record if isinstance(record, list) else {"id": record}
    inner = [own for own in record.values() if isinstance(own, dict)]
    outer = {key: own for key, own in record.items() if not isinstance(own, dict)}
    return outer | {key: value for own in inner for key, value in own.items() if key not in outer}
