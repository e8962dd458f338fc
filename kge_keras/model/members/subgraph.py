"""The neighbourhood of each question's anchor, found in core ops."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from kge_keras.model.fact_index import FactIndex, Ids, inverse
from kge_keras.recipes import PathSettings


class Subgraphs(NamedTuple):
    """All questions' nodes and edges, flat, in the order in which they were reached.

    The anchors are the first nodes. Edges join positions among the nodes.
    """

    rows: Ids  # each node's question
    entities: Ids
    visits: tf.Tensor  # how often a random walk from the anchor comes by
    degrees: tf.Tensor
    sources: Ids
    directed: Ids
    targets: Ids
    sizes: Ids  # [hops, 2]: the numbers of nodes and edges after each hop


def explore(facts: FactIndex, asked: Ids, limits: PathSettings) -> Subgraphs:
    """Follow the facts of each node that a walk visits often enough for its degree. So a hub is
    reached but not crossed, and a hop adds at most `limits.edges` edges to a question.

    `asked` has rows of anchor, directed relation, and an answer whose fact is hidden, or −1.
    """
    anchors, _, hidden = tf.unstack(asked, 3, axis=1)
    count, none = facts.num_entities, tf.zeros([0], tf.int32)

    def degrees_of(rows: Ids, ids: Ids) -> tf.Tensor:
        answers = tf.gather(hidden, rows)
        is_end = (answers >= 0) & ((ids == answers) | (ids == tf.gather(anchors, rows)))
        return tf.cast(facts.degree(ids) - tf.cast(is_end, tf.int32), tf.float32)

    def hop(found: Subgraphs, walkers: tf.Tensor, is_open: tf.Tensor) -> tuple:
        opens = ~is_open & (found.visits * limits.edges >= found.degrees)
        senders = tf.cast(tf.where(opens)[:, 0], tf.int32)
        which, along, ends = facts.neighbours(tf.gather(found.entities, senders))
        sources = tf.gather(senders, which)
        rows, starts = (tf.gather(own, sources) for own in (found.rows, found.entities))
        anchor, own, answer = tf.unstack(tf.gather(asked, rows), 3, axis=1)
        is_hidden = (starts == anchor) & (along == own) & (ends == answer)
        is_hidden |= (starts == answer) & (along == inverse(own)) & (ends == anchor)
        kept = tf.where(~is_hidden)[:, 0]
        sources, along, rows, ends = (tf.gather(own, kept) for own in (sources, along, rows, ends))

        old = tf.size(found.rows)
        rows, ends = tf.concat([found.rows, rows], 0), tf.concat([found.entities, ends], 0)
        keys, places = tf.unique(tf.cast(rows, tf.int64) * count + tf.cast(ends, tf.int64))
        rows, ids = tf.cast(keys // count, tf.int32), tf.cast(keys % count, tf.int32)
        degrees = tf.concat([found.degrees, degrees_of(rows[old:], ids[old:])], 0)
        pairs = zip(found[4:7], (sources, along, places[old:]), strict=True)
        sources, along, targets = (tf.concat(own, 0) for own in pairs)

        leaving = tf.gather(walkers / tf.maximum(found.degrees, 1), sources)
        walkers = tf.math.unsorted_segment_sum(leaving, targets, tf.size(keys))
        more = [[0, tf.size(keys) - old]]
        sizes = tf.concat([found.sizes, [[tf.size(keys), tf.size(sources)]]], 0)
        visits = tf.pad(found.visits, more) + walkers
        found = Subgraphs(rows, ids, visits, degrees, sources, along, targets, sizes)
        return found, walkers, tf.pad(is_open | opens, more)

    rows, ones = tf.range(tf.size(anchors)), tf.ones_like(anchors, tf.float32)
    nodes = rows, anchors, ones, degrees_of(rows, anchors)
    start = Subgraphs(*nodes, none, none, none, tf.zeros([0, 2], tf.int32)), ones, ones < 0
    shapes = tf.nest.map_structure(lambda own: tf.TensorShape([None, *own.shape[1:]]), start)
    return tf.while_loop(lambda *_: True, hop, start, shapes, maximum_iterations=limits.hops)[0]


def likeliest_paths(found: Subgraphs, answers: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For each question, the entities and directed relations on the way that a random walk most
    often takes to its answer. One that is not reached has no relations."""
    if not len(answers):
        return
    rows, entities, _, degrees, sources, directed, targets, _ = (own.numpy() for own in found)
    _, firsts = np.unique(np.stack([sources, targets]), return_index=True, axis=1)
    ends, shape = (sources[firsts], targets[firsts]), (len(rows), len(rows))
    costs = sparse.csr_array((np.log(degrees[ends[0]] + 1), ends), shape)
    along = sparse.csr_array((directed[firsts], ends), shape)
    before = dijkstra(
        costs, indices=np.arange(len(answers)), return_predecessors=True, min_only=True
    )[1]
    goals = np.arange(len(answers))
    is_answer = entities == answers[rows]
    goals[rows[is_answer]] = np.flatnonzero(is_answer)
    for goal in goals:
        nodes = [goal]
        while before[nodes[0]] >= 0:
            nodes.insert(0, before[nodes[0]])
        yield entities[nodes], np.array([along[pair] for pair in pairwise(nodes)], np.int32)
