"""A member that corrects the others, on each question's best few candidates."""

from typing import Any, Self

import numpy as np
import tensorflow as tf

from kge_keras.graph import Renumbering, distinct, rows_of
from kge_keras.model.fact_index import FactIndex, Ids, read
from kge_keras.model.member import Context, Member
from kge_keras.model.newcomers import Newcomers, view


class SecondLook(Member, abstract=True):
    """One hidden layer, with a bias for each directed relation, over what the other members say
    of a shortlisted candidate. Its output is added to the committee's log-product.

    It has no opinion of a candidate outside a shortlist, and so none of given candidates.

    Args:
        sizes: The numbers of facts, inputs and hidden units, and the shortlist's length.
    """

    reranks = True

    def __init__(self, num_entities: int, num_relations: int, sizes: list, **kwargs: Any) -> None:
        super().__init__(num_entities, num_relations, **{"name": "second_look", **kwargs})
        self.sizes = [int(size) for size in sizes]
        num_facts, inputs, hidden, self.length = self.sizes
        self.facts = FactIndex(num_facts, num_entities, num_relations)
        # The kernel's last column is a linear term.
        shapes = (inputs, hidden + 1), (2 * num_relations, hidden), (hidden + 1,)
        self.kernel, self.biases, self.output_weights = (
            self.add_weight(shape, "zeros", trainable=False) for shape in shapes
        )
        self.centres, self.scales = (
            self.add_weight((inputs,), start, trainable=False) for start in ("zeros", "ones")
        )
        self.built = True

    @classmethod
    def of(cls, context: Context, sizes: list, **kwargs: Any) -> Self:
        facts = distinct(context.facts, *context.sizes)
        self = cls(*context.sizes, [len(facts), *sizes], **kwargs)
        self.facts.keys.assign(FactIndex.of_distinct(facts, *context.sizes).keys)
        return self

    def warm_start(self, context: Context, old_ids: Renumbering) -> Self:
        heir = self.of(context, self.sizes[1:], name=self.name)
        for name in ("kernel", "output_weights", "centres", "scales"):
            getattr(heir, name).assign(getattr(self, name))
        heir.biases.assign(rows_of(self.biases.numpy(), old_ids.directed))
        return heir

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Self:
        return view(self, num_entities=new.total, facts=new.added_to(self.facts))

    def score_candidates(self, anchors: Ids, directed: Ids, ids: tf.Tensor) -> tf.Tensor:
        return tf.zeros_like(ids, tf.float32)

    def rescore(self, inputs: tf.Tensor, directed: Ids) -> tf.Tensor:
        scaled = (inputs - read(self.centres)[:, None]) / read(self.scales)[:, None]
        own = map(read, (self.kernel, self.biases, self.output_weights))
        return self.network(tf.linalg.matrix_transpose(scaled), directed, *own)

    @staticmethod
    def network(inputs: tf.Tensor, directed: Ids, *weights: tf.Tensor) -> tf.Tensor:
        """[questions, n] from scaled inputs [questions, n, inputs]."""
        kernel, biases, output = weights
        sums = tf.einsum("qni,ih->qnh", inputs, kernel)
        hidden = tf.nn.relu(sums[..., :-1] + tf.gather(biases, directed)[:, None])
        return tf.einsum("qnh,h->qn", hidden, output[:-1]) + sums[..., -1] + output[-1]

    def first_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Weights to start a fit from, under which it changes nothing."""
        kernel = rng.normal(size=self.kernel.shape) / np.sqrt(self.kernel.shape[0])
        kernel[:, -1] = 0
        return [kernel, np.zeros(self.biases.shape), np.zeros(self.output_weights.shape)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sizes": list(self.sizes)}
