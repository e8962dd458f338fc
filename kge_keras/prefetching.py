"""The end of every tf.data pipeline here."""

import tensorflow as tf


def prefetched(dataset: tf.data.Dataset, elements: int = 2) -> tf.data.Dataset:
    """Prefetch, without autotuning: dropping an iterator waits for the autotuner's sleep to end."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(elements).with_options(options)
