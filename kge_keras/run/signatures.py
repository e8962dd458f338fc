"""The exported model: labels in, labels out, one row for each question."""

import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from kge_keras.graph import HEAD, TAIL, Vocabulary
from kge_keras.model import Ids
from kge_keras.run.protocol import DEFAULT_SIGNATURE, INPUTS
from kge_keras.tasks.classify import classify
from kge_keras.tasks.embed import embed
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.predict import predict
from kge_keras.tasks.relate import relate

Outputs = dict[str, tf.Tensor]


class Labels(tf.Module):
    """A vocabulary in a table and variables, which are saved outside the 2 GB graph."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        spellings = [*vocabulary.labels, *vocabulary.names.values(), *vocabulary.abbreviations]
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

    def texts(self, ids: Ids, key: str) -> Outputs:
        """Labels and any display names, under `key` with "label" or "name" filled in."""
        shown = self.shown.items()
        return {key.format(kind): tf.gather(own, ids % own.shape[0]) for kind, own in shown}


class Servable(tf.Module):
    """Tracks the model's variables and nothing else of Keras, so no optimizer is saved.

    The methods named in `INPUTS` work on ids, and `signatures` wraps them in labels.
    """

    def __init__(self, knowledge: Knowledge, k: int) -> None:
        super().__init__()
        self.entities = Labels(knowledge.graph.entities)
        self.relations = Labels(knowledge.graph.relations)
        calibration = tf.nest.map_structure(tf.Variable, knowledge.calibration)
        self.coefficients = tf.nest.flatten(calibration)
        # Inside a plain object, where TensorFlow's tracking does not look.
        own = replace(knowledge, committee=knowledge.committee.cached(), calibration=calibration)
        self._knowledge, self._k = own, k
        triples = [tf.TensorSpec([None, 3], tf.int32)]  # traced once, for two signatures
        self._classify = tf.function(lambda ids: classify(own, ids), triples, autograph=False)
        # `lineage` reads the last table, in exports of any age.
        indexes = (own.retracted, own.trained, own.known)
        weights = [*own.committee.weights, *own.constraints.weights]
        weights += [index.keys for index in indexes if index is not None]
        self.tables = list({id(weight): weight.value for weight in weights}.values())

    def signatures(self) -> dict[str, tf.types.experimental.ConcreteFunction]:
        concrete = {name: self._signature(name) for name in INPUTS}
        return {**concrete, DEFAULT_SIGNATURE: concrete["predict_tails"]}

    def predict_tails(self, head: tf.Tensor, relation: tf.Tensor) -> Outputs:
        return self._ranked(self.entities, predict, head, 2 * relation + TAIL)

    def predict_heads(self, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._ranked(self.entities, predict, tail, 2 * relation + HEAD)

    def predict_relations(self, head: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._ranked(self.relations, relate, head, tail, classify=self._classify)

    def score_triples(self, head: tf.Tensor, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._classify(tf.stack([head, relation, tail], 1))

    def embed(self, entity: tf.Tensor) -> Outputs:
        return {"embedding": embed(self._knowledge.committee, entity)}

    def _ranked(self, labels: Labels, task: Any, *question: tf.Tensor, **more: Any) -> Outputs:
        found = task(self._knowledge, *question, self._k, **more)
        found |= {n: tf.ensure_shape(found[n], [None, self._k]) for n in ("ids", "probabilities")}
        return labels.texts(found.pop("ids"), "{}s") | found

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
