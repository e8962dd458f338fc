"""Which devices training uses, and why a GPU is not among them."""

import math
import os
import re
import shutil
import subprocess
import sys

import joblib
import tensorflow as tf

from kge_keras.model.placing import has_gpu
from kge_keras.training.distribution import from_every_replica

GPU_SPEED = 32  # a cautious guess
VISIBLE = "CUDA_VISIBLE_DEVICES"
PROBE = "import tensorflow; tensorflow.config.list_physical_devices('GPU')"


def describe_devices(strategy: tf.distribute.Strategy) -> list[str]:
    """A line that names the devices, and one for any GPU that TensorFlow cannot use."""
    if strategy.num_replicas_in_sync > 1:
        names = strategy.extended.worker_devices
    else:
        names = [tf.zeros([]).device]  # wherever TensorFlow puts a float
    own = ", ".join(name.rpartition("device:")[2] for name in names)
    others = strategy.num_replicas_in_sync - len(names)
    lines = [f"Training on {own}{f', and on {others} more on other hosts' * (others > 0)}."]
    is_hidden = os.environ.get(VISIBLE) in ("", "-1")
    if not is_hidden and not tf.config.list_physical_devices("GPU") and (gpus := _installed_gpus()):
        lines.append(
            f"TensorFlow cannot use this machine's {gpus[0]}. On Linux, the package's `gpu` extra "
            f"installs the libraries that it needs. {_complaint()}".strip()
        )
    return lines


def speed_of(strategy: tf.distribute.Strategy) -> float:
    """How fast it trains beside two cores, as a power of two, and the same on every host.

    It is reckoned and not timed, so that one machine always makes the same model. A step is too
    small to keep many cores busy, hence the root.
    """
    if has_gpu():
        own = GPU_SPEED * strategy.num_replicas_in_sync
    else:
        own = math.sqrt(max(1, joblib.cpu_count() / 2))
    return 2.0 ** int(math.log2(min(from_every_replica(strategy, own))))


def one_gpu_each(workers: int) -> list[dict[str, str]]:
    """For each process, the environment that shows it one GPU. Too few GPUs are shared in turn."""
    count = len(tf.config.list_physical_devices("GPU"))
    ids = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else [*map(str, range(count))]
    return [{VISIBLE: ids[number % count]} if count else {} for number in range(workers)]


def _installed_gpus() -> list[str]:
    program = shutil.which("nvidia-smi")
    listed = _output([program, "-L"]) if program else ""
    return re.findall(r"^GPU \d+: (.*?)(?: \(UUID.*)?$", listed, re.M)


def _complaint() -> str:
    """TensorFlow's own reason. It gives that once, at start-up, so a new process must ask."""
    log = _output([sys.executable, "-c", PROBE], TF_CPP_MIN_LOG_LEVEL="0")
    reasons = re.findall(r"\] (.*(?:cuda|cuInit|GPU).*)", log, re.I)
    return f"TensorFlow says: {reasons[-1]}" if reasons else ""


def _output(command: list[str], **variables: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, env=os.environ | variables, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")
