"""The exported model: labels in, labels out, one row for each question."""

from dataclasses import replace

import tensorflow as tf

from kge_keras.graph import HEAD, TAIL
from kge_keras.io.cells import TRIPLE
from kge_keras.model.newcomers import view
from kge_keras.run.labels import Labels, Outputs, blanked
from kge_keras.run.new_signature import predict_new
from kge_keras.run.protocol import DEFAULT_SIGNATURE, INPUTS
from kge_keras.tasks.classify import classify
from kge_keras.tasks.embed import embed
from kge_keras.tasks.predict import predict
from kge_keras.tasks.relate import relate
from kge_keras.tasks.support import support
from kge_keras.tasks.welcome import Welcome

UNEQUAL = "The inputs must be of one length."


class Servable(tf.Module):
    """Tracks the model's variables and nothing else of Keras, so no optimizer is saved.

    The methods named in `INPUTS` work on ids, and `signatures` wraps them in labels.
    """

    def __init__(self, welcome: Welcome, k: int, exact: bool) -> None:
        super().__init__()
        knowledge = welcome.knowledge.exact if exact else welcome.knowledge.for_best(k)
        self.entities = Labels(knowledge.graph.entities)
        self.relations = Labels(knowledge.graph.relations)
        calibration = tf.nest.map_structure(tf.Variable, knowledge.calibration)
        self.coefficients = tf.nest.flatten(calibration)
        # Inside a plain object, where TensorFlow's tracking does not look.
        own = replace(knowledge, calibration=calibration)
        self._knowledge, self._welcome, self._k = own, view(welcome, knowledge=own), k
        self.guides = [*tf.nest.flatten(welcome.guides), own.usual]
        self.guides += own.retriever.variables if own.retriever else []
        triples = [tf.TensorSpec([None, 3], tf.int32)]  # each is traced once, for two signatures
        self._classify = tf.function(lambda ids: classify(own, ids), triples, autograph=False)
        pairs = [tf.TensorSpec([None], tf.int32)] * 2
        self._predict = tf.function(
            lambda anchors, directed: predict(own, anchors, directed, k), pairs, autograph=False
        )
        # `lineage` reads the last table, in exports of any age.
        indexes = (own.suspects, own.retracted, own.trained, own.known)
        weights = [*own.committee.weights, *own.constraints.weights, *own.reasoner.weights]
        weights += [index.keys for index in indexes if index is not None]
        self.tables = list({id(weight): weight.value for weight in weights}.values())

    def signatures(self) -> dict[str, tf.types.experimental.ConcreteFunction]:
        concrete = {name: self._signature(name) for name in INPUTS}
        return {**concrete, DEFAULT_SIGNATURE: concrete["predict_tails"]}

    def predict_tails(self, head: tf.Tensor, relation: tf.Tensor) -> Outputs:
        return self._ranked(self.entities, self._predict(head, 2 * relation + TAIL))

    def predict_heads(self, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._ranked(self.entities, self._predict(tail, 2 * relation + HEAD))

    def predict_relations(self, head: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._ranked(
            self.relations, relate(self._knowledge, head, tail, self._k, self._classify)
        )

    def score_triples(self, head: tf.Tensor, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        return self._classify(tf.stack([head, relation, tail], 1))

    def explain_triples(self, head: tf.Tensor, relation: tf.Tensor, tail: tf.Tensor) -> Outputs:
        found = support(self._knowledge, tf.stack([head, relation, tail], 1))
        outputs = {"confidences": found["confidences"]}
        for part, ids in zip(TRIPLE, tf.unstack(found["facts"], 3, axis=3), strict=True):
            labels = self.relations if part == "relation" else self.entities
            outputs |= labels.texts(ids, f"support_{part}_{{}}s")
        return outputs

    def embed(self, entity: tf.Tensor) -> Outputs:
        return {"embedding": embed(self._knowledge.committee, entity)}

    def _ranked(self, labels: Labels, found: Outputs) -> Outputs:
        found |= {n: tf.ensure_shape(found[n], [None, self._k]) for n in ("ids", "probabilities")}
        return labels.texts(found.pop("ids"), "{}s") | found

    def _signature(self, name: str) -> tf.types.experimental.ConcreteFunction:

        def answer(**columns: tf.Tensor) -> Outputs:
            sizes = tf.stack([tf.size(own) for own in columns.values()])
            tf.raw_ops.Assert(condition=tf.reduce_all(sizes == sizes[0]), data=[UNEQUAL])
            if "context" in columns:
                return predict_new(self._welcome, self.entities, self.relations, self._k, **columns)
            count = tf.size(columns[INPUTS[name][0]])
            error, ids = tf.fill([count], ""), {}
            asked: Outputs = {}
            for part in INPUTS[name]:
                labels = self.relations if part == "relation" else self.entities
                found = labels.find(columns[part])
                error = tf.where((found < 0) & (error == ""), f"unknown {part}", error)
                asked |= labels.texts(found, part + "_{}")
                # Id 0 stands in for an unknown label, and fills an empty batch.
                found = tf.maximum(found, 0)
                ids[part] = tf.pad(found, [[0, tf.maximum(1 - count, 0)]])
            outputs = getattr(self, name)(**ids)
            answers = {key: blanked(rows[:count], error) for key, rows in outputs.items()}
            return {**answers, **asked, "error": error}

        specs = {part: tf.TensorSpec([None], tf.string, part) for part in INPUTS[name]}
        return tf.function(answer, autograph=False).get_concrete_function(**specs)
