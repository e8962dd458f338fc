"""Compare ways of choosing negatives, by the validation MRR of a briefly trained ComplEx.

python benchmarks/negatives.py DATA [EPOCHS]

The ways that the package does not offer are defined here.
"""

import sys
from dataclasses import replace

import numpy as np

from kge_keras.run.startup import import_tensorflow

import_tensorflow()

import tensorflow as tf

from kge_keras import Committee, ComplEx, SampledSoftmax, load_graph
from kge_keras.model.fact_index import FactIndex
from kge_keras.recipes import Stage
from kge_keras.scoring.evaluation import Evaluator
from kge_keras.training.loop import Trainer
from kge_keras.training.sampling import Sampler


class Hard(SampledSoftmax):
    """Shifts weight to the corruptions that score highest."""

    def call(self, positive, negatives):
        totals = [tf.reduce_logsumexp(power * negatives, -1, True) for power in (1, 1.5)]
        return super().call(
            positive, negatives + tf.stop_gradient(negatives / 2 + totals[0] - totals[1])
        )


class FromConcept(Sampler):
    """Adds entities that fill each group's slot. Every group then has a pool of its own."""

    def _batches(self, groups, mixing, seed):
        batch = super()._batches(groups, mixing, seed)
        first, count = (
            tf.gather(t, batch["relations"])[..., None] for t in (self._firsts, self._counts)
        )
        picks = tf.random.stateless_uniform([*groups.shape, 32], seed, 0, 2**31, tf.int64)
        facts = tf.gather(self._facts, first + picks % count)
        own = tf.stack([facts[..., 2], facts[..., 0]], 1)
        for key, extra in (("negatives", own), ("corrections", tf.zeros(own.shape))):
            shared = tf.broadcast_to(batch[key], [*own.shape[:3], batch[key].shape[-1]])
            batch[key] = tf.concat([extra, shared], -1)
        return batch


graph = load_graph(sys.argv[1])
sizes, limit = (len(graph.entities), len(graph.relations)), graph.num_trained_entities
known = FactIndex.of(np.concatenate([graph.train, graph.valid]), *sizes)
valid = np.random.default_rng(0).permutation(graph.learnable_valid)[:3000]
epochs = int(sys.argv[2]) if len(sys.argv) > 2 else 10
base = Stage(
    group_size=8, negatives=512, optimizer="adam", learning_rate=0.03, decay=True, epochs=epochs
)


def measure(title, stage=base, loss=None, sampler=None, regularization=0.02):
    options = {"reciprocal": True, "regularizer": "n3", "initial_scale": 0.1, "seed": 0}
    committee = Committee([ComplEx(*sizes, 128, regularization=regularization, **options)])
    trainer = Trainer(committee, graph.train, limit, stage)
    if loss:
        committee.compile(committee.optimizer, loss)
    if sampler:
        trainer.sampler = sampler(graph.train, limit, stage)
    for _ in range(epochs):
        trainer.epoch()
    ranks = Evaluator(committee, known, ["complex"], limit).ranks(valid)["complex"]["filtered"]
    print(f"{np.mean(1 / ranks):.3f}  {title}", flush=True)


measure("uniform")
measure("half by frequency", replace(base, by_frequency=0.5))
measure("from the slot's concept", replace(base, group_size=32, negatives=128), sampler=FromConcept)
measure("hard", loss=Hard())
measure("self-adversarial", replace(base, loss="adversarial"), regularization=0.005)
