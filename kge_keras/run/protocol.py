"""What the export, the client and the preview server agree on."""

from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest

INPUTS = {
    "predict_tails": ("head", "relation"),
    "predict_heads": ("relation", "tail"),
    "predict_relations": ("head", "tail"),
    "score_triples": ("head", "relation", "tail"),
    "explain_triples": ("head", "relation", "tail"),
    "predict_new": ("head", "relation", "tail", "context"),
    "embed": ("entity",),
}
DEFAULT_SIGNATURE = "serving_default"
SIGNATURES_FIELD = "signature_def"  # the one kind of metadata that a server has
WARM_UP = "assets.extra/tf_serving_warmup_requests"
FIELDS = {tf.string: "string_val", tf.float32: "float_val", tf.bool: "bool_val"}
# As in TF Serving. gRPC's own limit is 4 MB.
LARGE_MESSAGES = ("grpc.max_receive_message_length", 2**31 - 1)


def tensor_proto(array: np.ndarray) -> TensorProto:
    """In a repeated field, as TF Serving replies."""
    dtype = tf.as_dtype(array.dtype)
    shape = {"dim": [{"size": size} for size in array.shape]}
    values = {FIELDS[dtype]: array.ravel().tolist()}
    return TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape, **values)


def predict_request(spec: ModelSpec, columns: Mapping[str, Iterable[str]]) -> PredictRequest:
    texts = {k: [str(own).encode(errors="replace") for own in v] for k, v in columns.items()}
    inputs = {name: tensor_proto(np.array(own, object)) for name, own in texts.items()}
    return PredictRequest(model_spec=spec, inputs=inputs)
