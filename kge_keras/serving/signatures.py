"""The exported model: labels in, labels out, one row for each question."""

import numpy as np
import tensorflow as tf

from kge_keras.graph import Graph, Vocabulary
from kge_keras.ranking.answers import Answerer
from kge_keras.ranking.scan import scan_in_graph
from kge_keras.slots import HEAD, TAIL

Outputs = dict[str, tf.Tensor]


class Labels(tf.Module):
    """A vocabulary in a table and variables, which are saved outside the 2 GB graph."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        texts = np.array(
            list(dict.fromkeys([*vocabulary.labels, *vocabulary.names.values()])), object
        )
        self.ids = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        self.ids.insert(texts, vocabulary.ids(texts).astype(np.int64))
        # The last text is what id −1 shows.
        self.labels = tf.Variable(np.append(vocabulary.labels, ""))
        self.names = tf.Variable(np.append(vocabulary.display(np.arange(len(vocabulary))), ""))

    def texts(self, ids: tf.Tensor) -> Outputs:
        places = ids % self.labels.shape[0]
        return {"labels": tf.gather(self.labels, places), "names": tf.gather(self.names, places)}


class Servable(tf.Module):
    """Tracks the model's variables and nothing else of Keras, so no optimizer is saved."""

    def __init__(self, answerer: Answerer, graph: Graph, k: int) -> None:
        super().__init__()
        self.tables = [w.value for w in (*answerer.committee.weights, *answerer.known.weights)]
        self.entities, self.relations = Labels(graph.entities), Labels(graph.relations)
        self._answerer, self._k = answerer, k

    def signatures(self) -> dict[str, tf.types.experimental.ConcreteFunction]:
        inputs = {
            self.predict_tails: ("head", "relation"),
            self.predict_heads: ("relation", "tail"),
            self.predict_relations: ("head", "tail"),
            self.score_triples: ("head", "relation", "tail"),
            self.embed: ("entity",),
        }
        concrete = {
            method.__name__: tf.function(method, autograph=False).get_concrete_function(
                *(tf.TensorSpec([None], tf.string, name) for name in names)
            )
            for method, names in inputs.items()
        }
        return {**concrete, "serving_default": concrete["predict_tails"]}

    def predict_tails(self, head: tf.Tensor, relation: tf.Tensor) -> Outputs:
        (heads, relations), error = self._ids(head=head, relation=relation)
        return self._top_entities(heads, 2 * relations + TAIL, error)

    def predict_heads(self, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        (relations, tails), error = self._ids(relation=relation, tail=tail)
        return self._top_entities(tails, 2 * relations + HEAD, error)

    def predict_relations(self, head: tf.Tensor, tail: tf.Tensor) -> Outputs:
        (heads, tails), error = self._ids(head=head, tail=tail)
        ids, probabilities = self._answerer.top_relations(heads, tails, self._k)
        return _marked({**self.relations.texts(ids), "probabilities": probabilities}, error)

    def score_triples(self, head: tf.Tensor, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        (heads, relations, tails), error = self._ids(head=head, relation=relation, tail=tail)
        committee = self._answerer.committee
        features, votes = scan_in_graph(
            committee,
            self._answerer.evidence,
            [tf.float32, tf.float32],
            tf.concat([heads, tails], 0),
            tf.concat([2 * relations + TAIL, 2 * relations + HEAD], 0),
            tf.concat([tails, heads], 0),
        )
        outputs = self._answerer.judge(tf.stack([heads, relations, tails], 1), features, votes)
        votes = tf.unstack(outputs.pop("votes"), len(committee.members), axis=1)
        outputs |= {f"vote_{m.name}": v for m, v in zip(committee.members, votes, strict=True)}
        return _marked(outputs, error)

    def embed(self, entity: tf.Tensor) -> Outputs:
        (entities,), error = self._ids(entity=entity)
        return _marked({"embedding": self._answerer.embed(entities)}, error)

    def _top_entities(self, anchors: tf.Tensor, slots: tf.Tensor, error: tf.Tensor) -> Outputs:
        ids, probabilities = scan_in_graph(
            self._answerer.committee,
            lambda block: self._answerer.top(block, self._k),
            [tf.int32, tf.float32],
            anchors,
            slots,
        )
        ids, probabilities = (tf.ensure_shape(t, [None, self._k]) for t in (ids, probabilities))
        return _marked({**self.entities.texts(ids), "probabilities": probabilities}, error)

    def _ids(self, **columns: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Ids, with 0 for unknown labels and for an empty batch, and each row's error or ""."""
        count = tf.size(next(iter(columns.values())))
        error, ids = tf.fill([count], ""), []
        for name, labels in columns.items():
            table = self.relations if name == "relation" else self.entities
            # Reshaping refuses inputs of unequal length, which would otherwise broadcast.
            found = tf.reshape(table.ids.lookup(tf.strings.strip(labels)), [count])
            error = tf.where((found < 0) & (error == ""), f"unknown {name}", error)
            ids.append(
                tf.pad(tf.cast(tf.maximum(found, 0), tf.int32), [[0, tf.maximum(1 - count, 0)]])
            )
        return ids, error


def _marked(outputs: Outputs, error: tf.Tensor) -> Outputs:
    """Blank the rows that have an error."""

    def blanked(rows: tf.Tensor) -> tf.Tensor:
        is_fine = (error == "")[(..., *[None] * (rows.shape.rank - 1))]
        return tf.where(is_fine, rows[: tf.size(error)], tf.zeros([], rows.dtype))

    return {**{name: blanked(rows) for name, rows in outputs.items()}, "error": error}
