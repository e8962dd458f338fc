"""One version of a model in a session, which is how TF Serving runs it."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from kge_keras.run.protocol import DEFAULT_SIGNATURE, WARM_UP, tensor_proto

MAX_ROWS = 2**20  # a request of a few bytes may declare any shape
MAX_SECONDS = 24 * 3600


class Loaded:
    """Loads and warms up a version. Its session closes when the last request lets go of it."""

    def __init__(self, path: Path) -> None:
        self.version = int(path.name)
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(path))
        self.signatures = dict(graph.signature_def)
        if (path / WARM_UP).exists():
            for record in tf.data.TFRecordDataset(str(path / WARM_UP)).as_numpy_iterator():
                self.predict(PredictionLog.FromString(record).predict_log.request)

    def predict(self, request: PredictRequest, seconds: float = MAX_SECONDS) -> PredictResponse:
        """The reply, or a `tf.errors.OpError` with the code that TF Serving gives."""
        name = request.model_spec.signature_name or DEFAULT_SIGNATURE
        if name not in self.signatures:
            raise tf.errors.FailedPreconditionError(None, None, f"No signature {name!r}.")
        inputs, outputs = self.signatures[name].inputs, self.signatures[name].outputs
        if set(request.inputs) != set(inputs):
            raise invalid(f"{name} takes {sorted(inputs)}, not {sorted(request.inputs)}.")
        wanted = list(request.output_filter or outputs)
        if len(set(wanted) & set(outputs)) < len(wanted):
            raise invalid(f"The output filter must name some of {sorted(outputs)}, once each.")
        results = self._session.run(
            {key: outputs[key].name for key in wanted},
            {inputs[key].name: _decoded(key, tensor) for key, tensor in request.inputs.items()},
            tf.compat.v1.RunOptions(timeout_in_ms=max(1, int(1000 * min(seconds, MAX_SECONDS)))),
        )
        spec = {"name": request.model_spec.name, "version": {"value": self.version}}
        return PredictResponse(
            model_spec={**spec, "signature_name": name},
            outputs={key: tensor_proto(result) for key, result in results.items()},
        )


def invalid(message: str) -> tf.errors.OpError:
    return tf.errors.InvalidArgumentError(None, None, message)


def _decoded(name: str, tensor: TensorProto) -> np.ndarray:
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if tensor.dtype != tf.string.as_datatype_enum or len(shape) != 1 or shape[0] > MAX_ROWS:
        raise invalid(f"{name} must be a vector of at most {MAX_ROWS:,} strings.")
    # TF Serving's own parser; `tf.make_ndarray` cannot read strings from `tensor_content`.
    return tf.io.parse_tensor(tensor.SerializeToString(), tf.string).numpy()
