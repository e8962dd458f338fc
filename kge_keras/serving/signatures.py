"""The exported model: labels in, labels out, one row for each question."""

import unicodedata
from copy import copy

import numpy as np
import tensorflow as tf

from kge_keras.graph import Graph, Vocabulary
from kge_keras.ranking.answers import Answerer, Calibration
from kge_keras.ranking.frozen import freeze
from kge_keras.ranking.scan import scan_in_graph
from kge_keras.serving.protocol import DEFAULT_SIGNATURE, INPUTS
from kge_keras.slots import HEAD, TAIL

Outputs = dict[str, tf.Tensor]


class Labels(tf.Module):
    """A vocabulary in a table and variables, which are saved outside the 2 GB graph."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        spellings = [*vocabulary.labels, *vocabulary.names.values()]
        # A graph cannot join an accent to its letter, so the table holds both forms.
        spellings += [unicodedata.normalize("NFD", text) for text in spellings]
        texts = np.array(list(dict.fromkeys(spellings)), object)
        self.ids = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        self.ids.insert(texts, vocabulary.ids(texts).astype(np.int64))
        shown = {"label": vocabulary.labels}
        if vocabulary.names:
            shown["name"] = vocabulary.display(np.arange(len(vocabulary)))
        # The last text is what id −1 shows.
        self.shown = {kind: tf.Variable(np.append(own, "")) for kind, own in shown.items()}

    def texts(self, ids: tf.Tensor, key: str) -> Outputs:
        """Labels and any display names, under `key` with "label" or "name" filled in."""
        return {
            key.format(kind): tf.gather(own, ids % own.shape[0]) for kind, own in self.shown.items()
        }


class Servable(tf.Module):
    """Tracks the model's variables and nothing else of Keras, so no optimizer is saved.

    The methods named in `INPUTS` work on ids, and `signatures` wraps them in labels.
    """

    def __init__(self, answerer: Answerer, graph: Graph, k: int) -> None:
        super().__init__()
        self.entities, self.relations = Labels(graph.entities), Labels(graph.relations)
        self.coefficients = [tf.Variable(part) for part in answerer.calibration]
        calibration = Calibration(*self.coefficients)
        # Inside a plain object, where TensorFlow's tracking does not look.
        self._answerer, self._ranker = copy(answerer), copy(answerer)
        self._answerer.calibration = self._ranker.calibration = calibration
        self._ranker.committee = freeze(answerer.committee)
        self._k = k
        # Traced once for two signatures.
        triples = tf.TensorSpec([None, 3], tf.int32)
        self._judge = tf.function(self._ranker.judge_in_graph, [triples], autograph=False)
        # `lineage` reads the last table, in exports of any age.
        indexes = (answerer.retracted, answerer.trained, answerer.known)
        weights = [*self._ranker.committee.weights, *answerer.constraints.weights]
        weights += [index.keys for index in indexes if index is not None]
        self.tables = list({id(weight): weight.value for weight in weights}.values())

    def signatures(self) -> dict[str, tf.types.experimental.ConcreteFunction]:
        concrete = {name: self._signature(name) for name in INPUTS}
        return {**concrete, DEFAULT_SIGNATURE: concrete["predict_tails"]}

    def predict_tails(self, head: tf.Tensor, relation: tf.Tensor) -> Outputs:
        return self._top_entities(head, 2 * relation + TAIL)

    def predict_heads(self, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._top_entities(tail, 2 * relation + HEAD)

    def predict_relations(self, head: tf.Tensor, tail: tf.Tensor) -> Outputs:
        found = self._answerer.top_relations(head, tail, self._k, self._judge)
        return self._answers(self.relations, *found)

    def score_triples(self, head: tf.Tensor, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        committee, outputs = (
            self._ranker.committee,
            self._judge(tf.stack([head, relation, tail], 1)),
        )
        votes = tf.unstack(outputs.pop("votes"), len(committee.members), axis=1)
        return outputs | {
            f"vote_{member.name}": vote
            for member, vote in zip(committee.members, votes, strict=True)
        }

    def embed(self, entity: tf.Tensor) -> Outputs:
        return {"embedding": self._answerer.embed(entity)}

    def _top_entities(self, anchors: tf.Tensor, slots: tf.Tensor) -> Outputs:
        found = scan_in_graph(
            self._ranker.committee,
            lambda block: self._ranker.top(block, self._k),
            [tf.int32, tf.float32, tf.float32],
            anchors,
            slots,
        )
        return self._answers(self.entities, *found)

    def _answers(self, labels: Labels, *found: tf.Tensor) -> Outputs:
        ids, probabilities = (tf.ensure_shape(part, [None, self._k]) for part in found[:2])
        figures = {"probabilities": probabilities, "answerable": found[2][:, 0]}
        return labels.texts(ids, "{}s") | figures

    def _signature(self, name: str) -> tf.types.experimental.ConcreteFunction:

        def answer(**columns: tf.Tensor) -> Outputs:
            count = tf.size(columns[INPUTS[name][0]])
            error, ids = tf.fill([count], ""), {}
            asked: Outputs = {}
            for part in INPUTS[name]:
                labels = self.relations if part == "relation" else self.entities
                # Reshaping refuses inputs of unequal length, which would otherwise broadcast.
                found = tf.reshape(labels.ids.lookup(tf.strings.strip(columns[part])), [count])
                error = tf.where((found < 0) & (error == ""), f"unknown {part}", error)
                asked |= labels.texts(found, part + "_{}")
                # Id 0 stands in for an unknown label, and fills an empty batch.
                found = tf.cast(tf.maximum(found, 0), tf.int32)
                ids[part] = tf.pad(found, [[0, tf.maximum(1 - count, 0)]])
            outputs = getattr(self, name)(**ids)
            answers = {key: _blanked(rows[:count], error) for key, rows in outputs.items()}
            return {**answers, **asked, "error": error}

        specs = {part: tf.TensorSpec([None], tf.string, part) for part in INPUTS[name]}
        return tf.function(answer, autograph=False).get_concrete_function(**specs)


def _blanked(rows: tf.Tensor, error: tf.Tensor) -> tf.Tensor:
    is_fine = (error == "")[(..., *[None] * (rows.shape.rank - 1))]
    return tf.where(is_fine, rows, tf.zeros([], rows.dtype))
