"""Publishes a SavedModel as the next version in a folder that TF Serving watches."""

import shutil
import uuid
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog, PredictLog

from kge_keras.errors import UserError, require_count
from kge_keras.graph import Graph
from kge_keras.io.versions import MAX_K, publish
from kge_keras.run.lineage import require_continues
from kge_keras.run.protocol import DEFAULT_SIGNATURE, INPUTS, WARM_UP, predict_request
from kge_keras.run.signatures import Servable
from kge_keras.tasks.welcome import Welcome


def export(welcome: Welcome, folder: Path, k: int, exact: bool = False) -> Path:
    """Write `folder/<next version>/`, which appears whole or not at all, and return it."""
    require_count(k, MAX_K)
    knowledge = welcome.knowledge
    require_continues(knowledge.graph, folder)
    draft = folder / f".partial-{uuid.uuid4().hex}"  # not a number, so the server passes it over
    try:
        draft.mkdir(parents=True)
        servable = Servable(welcome, k, exact)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(servable, str(draft), servable.signatures(), options)
        _write_warm_up(knowledge.graph, draft / WARM_UP)
        return publish(draft)
    except (OSError, tf.errors.OpError) as error:
        raise UserError(f"Cannot export to {folder}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write_warm_up(graph: Graph, path: Path) -> None:
    """A request for each signature, since a session optimises its graph on the first one."""
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, names in {**INPUTS, DEFAULT_SIGNATURE: INPUTS["predict_tails"]}.items():
            columns: dict = {n: graph.vocabularies.get(n, graph.entities).labels[:1] for n in names}
            if "context" in names:
                columns |= {"tail": [""], "context": [""]}
            request = predict_request(ModelSpec(signature_name=signature), columns)
            writer.write(PredictionLog(predict_log=PredictLog(request=request)).SerializeToString())
