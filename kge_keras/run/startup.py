"""Starts TensorFlow, with its start-up messages kept off the terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec


def import_tensorflow() -> None:
    """Import it silently, unless the user has imported it or set TF_CPP_MIN_LOG_LEVEL."""
    # Otherwise it takes nearly all of a GPU's memory, whatever else is running there.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Otherwise each block of scores is a fresh mapping, and page faults take half of a scan's time.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**30))  # not its own 64 GB
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Some messages are written before that level is read.
    sys.stderr.flush()
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        tensorflow = import_module("tensorflow")
        tensorflow.config.list_physical_devices()
    finally:
        os.dup2(original, 2)
        os.close(original)
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]  # a child process would take it for the user's
    tensorflow.get_logger().setLevel("ERROR")
    import_module("absl.logging").set_verbosity("error")


@contextmanager
def messages_only() -> Iterator[None]:
    """Inside, TensorFlow's protocol buffers can be imported without the seconds that it takes to
    start: its package is there, but has not been run."""
    if "tensorflow" in sys.modules or not (spec := find_spec("tensorflow")):
        yield
        return
    sys.modules["tensorflow"] = module_from_spec(spec)
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "tensorflow"]:
            del sys.modules[name]
