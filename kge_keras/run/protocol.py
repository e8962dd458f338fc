"""What the export, the client and the preview server agree on. It needs TensorFlow's message
classes, and none of its runtime."""

from collections.abc import Iterable, Mapping

import numpy as np
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.framework.types_pb2 import DT_BOOL, DT_FLOAT, DT_STRING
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
# For each type that is served: its name, its field in a message, and NumPy's type.
TYPES = {
    DT_STRING: ("string", "string_val", np.dtype(object)),
    DT_FLOAT: ("float32", "float_val", np.dtype(np.float32)),
    DT_BOOL: ("bool", "bool_val", np.dtype(bool)),
}
# As in TF Serving. gRPC's own limit is 4 MB.
LARGE_MESSAGES = ("grpc.max_receive_message_length", 2**31 - 1)


def tensor_proto(array: np.ndarray) -> TensorProto:
    """In a repeated field, as TF Serving replies."""
    ((dtype, field),) = ((key, own[1]) for key, own in TYPES.items() if own[2] == array.dtype)
    shape = {"dim": [{"size": size} for size in array.shape]}
    return TensorProto(dtype=dtype, tensor_shape=shape, **{field: array.ravel().tolist()})


def array_of(tensor: TensorProto) -> np.ndarray:
    """Strings come as text. A server may be set to pack its numbers."""
    _, field, dtype = TYPES[tensor.dtype]
    values = [*map(bytes.decode, tensor.string_val)] or getattr(tensor, field)[:]
    packed = tensor.tensor_content
    array = np.frombuffer(packed, dtype) if packed else np.array(values, dtype)
    return array.reshape([own.size for own in tensor.tensor_shape.dim])


def predict_request(spec: ModelSpec, columns: Mapping[str, Iterable[str]]) -> PredictRequest:
    texts = {k: [str(own).encode(errors="replace") for own in v] for k, v in columns.items()}
    inputs = {name: tensor_proto(np.array(own, object)) for name, own in texts.items()}
    return PredictRequest(model_spec=spec, inputs=inputs)
