"""What the export, the client and the preview server agree on."""

from collections.abc import Iterable, Mapping

import tensorflow as tf
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.predict_pb2 import PredictRequest

INPUTS = {
    "predict_tails": ("head", "relation"),
    "predict_heads": ("relation", "tail"),
    "predict_relations": ("head", "tail"),
    "score_triples": ("head", "relation", "tail"),
    "embed": ("entity",),
}
DEFAULT_SIGNATURE = "serving_default"
SIGNATURES_FIELD = "signature_def"  # the one kind of metadata that a server has
WARM_UP = "assets.extra/tf_serving_warmup_requests"
# As in TF Serving. gRPC's own limit is 4 MB.
LARGE_MESSAGES = ("grpc.max_receive_message_length", 2**31 - 1)


def predict_request(spec: ModelSpec, columns: Mapping[str, Iterable[str]]) -> PredictRequest:
    texts = {
        name: [str(label).encode(errors="replace") for label in labels]
        for name, labels in columns.items()
    }
    inputs = {name: tf.make_tensor_proto(own, tf.string) for name, own in texts.items()}
    return PredictRequest(model_spec=spec, inputs=inputs)
