"""Spreads training over devices and hosts. Everything but the training step stays on one device."""

import functools
import json
import os

import tensorflow as tf

from kge_keras.errors import UserError
from kge_keras.model import Committee


@functools.cache  # a process can join a cluster only once
def default_strategy() -> tf.distribute.Strategy:
    """Every host in TF_CONFIG, or else every local GPU, or else the one device."""
    if os.environ.get("TF_CONFIG"):
        try:
            _bypass_proxy(json.loads(os.environ["TF_CONFIG"]).get("cluster", {}))
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise UserError(f"Cannot join the cluster in TF_CONFIG: {error}") from error
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def _bypass_proxy(cluster: dict[str, list[str]]) -> None:
    """gRPC would send the traffic between hosts to `https_proxy`."""
    hosts = [own.rpartition(":")[0].strip("[]") for job in cluster.values() for own in job]
    earlier = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [earlier, *hosts]))  # noqa: SIM112


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return strategy.extended.should_checkpoint is not False


def mirrored(committee: Committee, strategy: tf.distribute.Strategy) -> Committee:
    """A copy of the members that learn, on every replica; with one replica, the committee."""
    if strategy.num_replicas_in_sync == 1:
        return committee
    learners = committee.with_members([m for m in committee.members if m.is_differentiable])
    with strategy.scope():
        copy = Committee.from_config(learners.get_config())
    for own, original in zip(copy.members, learners.members, strict=True):
        own.set_weights(original.get_weights())
    copy.ensemble_weights.assign(learners.ensemble_weights.numpy())
    return copy


def copy_weights(source: Committee, target: Committee) -> None:
    if source is not target:
        for old, new in zip(target.trainable_weights, source.trainable_weights, strict=True):
            old.assign(new.numpy())


def from_every_replica(strategy: tf.distribute.Strategy, value: float) -> list[float]:
    """Each replica's value, the chief's first, so that all hosts can take the same decision."""
    if strategy.num_replicas_in_sync == 1:
        return [value]
    own = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([value], tf.float64)
    )
    return strategy.gather(own, axis=0).numpy().tolist()
