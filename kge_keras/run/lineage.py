"""What a folder of versions already serves, so that the next version continues it."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from kge_keras.errors import UserError
from kge_keras.graph import Graph, Vocabulary
from kge_keras.graph.updating import num_shared
from kge_keras.io.versions import DEFAULT_K, versions
from kge_keras.model.fact_index import facts_of_keys
from kge_keras.run.protocol import DEFAULT_SIGNATURE

MIN_SHARED = 0.25  # of the smaller graph's facts, for two graphs to be versions of one
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def continues(graph: Graph, folder: Path) -> bool:
    """Whether the folder serves nothing yet, or a version of this graph."""
    for version in _whole_versions(folder):
        with suppress(tf.errors.OpError):  # a damaged version serves nothing
            served = _served_graph(version)
            if served is None:
                return False
            smaller = min(len(graph.facts), len(served.facts))
            return num_shared(graph, served) >= MIN_SHARED * smaller
    return True


def require_continues(graph: Graph, folder: Path) -> None:
    if not continues(graph, folder):
        raise UserError(
            f"{folder} holds the model of another graph, and a server would switch from that to "
            "this one. Export to another folder, or move that one away."
        )


def default_folder(graph: Graph) -> Path:
    """saved_models/NAME, or NAME-2 and so on where that serves another graph."""
    names = itertools.chain([graph.name], (f"{graph.name}-{n}" for n in itertools.count(2)))
    return next(path for name in names if continues(graph, path := Path("saved_models", name)))


def served_k(folder: Path) -> int:
    """How many answers to a question the folder's clients get."""
    for version in _whole_versions(folder):
        with suppress(DecodeError, IndexError):
            served = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0]
            labels = served.signature_def[DEFAULT_SIGNATURE].outputs["labels"]
            return labels.tensor_shape.dim[1].size
    return DEFAULT_K


def _whole_versions(folder: Path) -> list[Path]:
    found = versions(folder) if folder.is_dir() else {}
    return [found[n] for n in sorted(found, reverse=True) if (found[n] / "saved_model.pb").exists()]


def _served_graph(version: Path) -> Graph | None:
    """The labels and facts in an export's variables. None if it is no export of ours."""
    stored = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    tables = re.findall(r"\btables/(\d+)/", " ".join(stored.get_variable_to_shape_map()))
    names = [f"{kind}/shown/label{VALUE}" for kind in ("entities", "relations")]
    if not tables or not all(map(stored.has_tensor, names)):
        return None
    entities, relations = (Vocabulary(map(bytes.decode, stored.get_tensor(n)[:-1])) for n in names)
    keys = np.asarray(stored.get_tensor(f"tables/{max(map(int, tables))}{VALUE}"))
    return Graph("served", entities, relations, facts_of_keys(keys, len(entities), len(relations)))
