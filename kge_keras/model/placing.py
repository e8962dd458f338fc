"""What runs where. Sorted tables and lookups in them have no GPU kernels, or slow ones."""

from typing import Any

import tensorflow as tf


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def on_host() -> Any:
    """A scope for such work, so that a block's goes to the device in one piece."""
    return tf.device("CPU:0")
