"""Which triples follow by logic from the facts that are given."""

import re

import numpy as np
from scipy import sparse

from kge_keras.graph.graph import Graph
from kge_keras.graph.splits import is_among

OWL = "http://www.w3.org/2002/07/owl#"
# By the end of their label or name: relations that make classes, and other transitive ones.
SUBCLASS = {"subclassof", "subclass", "isa", "subtypeof", "kindof", "hypernym"}
TRANSITIVE = SUBCLASS | {"subpropertyof", "broadertransitive", "partof", "ispartof", "locatedin"}
INSTANCE = {"type", "instanceof", "instancehypernym"}


def entailed(graph: Graph, triples: np.ndarray) -> np.ndarray:
    """Whether each follows from a chain of a transitive relation, from the class of an instance,
    or from what OWL declares symmetric or inverse."""
    facts, (count, num_relations), found = graph.facts, graph.sizes, np.zeros(len(triples), bool)
    words = [_word(own) for own in graph.relations.display(np.arange(num_relations))]
    subclass, instance = (
        np.flatnonzero([own in kind for own in words]) for kind in (SUBCLASS, INSTANCE)
    )
    # A relation that the data describes is an entity too.
    relation_of = np.full(count + 1, -1)
    relation_of[graph.entities.ids(graph.relations.labels)] = np.arange(num_relations)

    def declared(kind: str) -> np.ndarray:
        is_one = np.isin(facts[:, 1], instance) & (facts[:, 2] == graph.entities.ids([OWL + kind]))
        return relation_of[facts[is_one, 0]]

    def edges(relations: np.ndarray) -> sparse.csr_array:
        heads, _, tails = facts[np.isin(facts[:, 1], relations)].T
        return sparse.csr_array((np.ones(len(heads), bool), (heads, tails)), (count, count))

    transitive = declared("TransitiveProperty")
    for relation in np.unique(triples[:, 1]):
        rows, own = triples[:, 1] == relation, np.array([relation])
        if words[relation] in TRANSITIVE or relation in transitive:
            links = edges(own)
            found[rows] = _reaches(links, links, triples[rows])
        elif relation in instance:
            found[rows] = _reaches(edges(own), edges(subclass), triples[rows])

    opposite = relation_of[facts[facts[:, 1] == graph.relations.ids([OWL + "inverseOf"])][:, ::2]]
    symmetric = np.repeat(declared("SymmetricProperty")[:, None], 2, 1)
    for one, other in np.concatenate([opposite, opposite[:, ::-1], symmetric]):
        if min(one, other) >= 0:
            turned = np.column_stack([triples[:, 2], np.full(len(triples), other), triples[:, 0]])
            found |= (triples[:, 1] == one) & is_among(turned, facts, *graph.sizes)
    return found


def _reaches(first: sparse.csr_array, onward: sparse.csr_array, triples: np.ndarray) -> np.ndarray:
    reached = frontier = first[triples[:, 0]]
    while frontier.nnz:
        frontier = (frontier @ onward) > reached
        reached = reached + frontier
    return reached[np.arange(len(triples)), triples[:, 2]]


def _word(label: str) -> str:
    return re.sub(r"[\W_]", "", re.split("[/#:]", label)[-1].casefold())
