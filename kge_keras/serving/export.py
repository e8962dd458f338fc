"""Publishes a SavedModel as the next version in a folder that TF Serving watches."""

import errno
import shutil
import uuid
from pathlib import Path

import tensorflow as tf

from kge_keras.errors import UserError
from kge_keras.graph import Graph
from kge_keras.ranking.answers import Answerer
from kge_keras.serving.signatures import Servable


def export(answerer: Answerer, graph: Graph, folder: Path, k: int) -> Path:
    """Write `folder/<next version>/`, which appears whole or not at all, and return it."""
    servable = Servable(answerer, graph, k)
    draft = folder / f".partial-{uuid.uuid4().hex}"  # not a number, so the server passes it over
    try:
        draft.mkdir(parents=True)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(servable, str(draft), servable.signatures(), options)
        return _publish(draft, folder)
    except (OSError, tf.errors.OpError) as error:
        raise UserError(f"Cannot export to {folder}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, folder: Path) -> Path:
    while True:
        versions = [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]
        try:
            return draft.rename(folder / str(max(versions, default=0) + 1))
        except OSError as error:
            # Another export took that number first.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
