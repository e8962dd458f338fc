"""A small stand-in for TF Serving: its gRPC services and status codes, for one model."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import tensorflow as tf
from google.protobuf.message import DecodeError
from grpc import ServicerContext as Context
from grpc import StatusCode as Code
from grpc_reflection.v1alpha import reflection
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import model_service_pb2, prediction_service_pb2
from tensorflow_serving.apis import model_service_pb2_grpc as models
from tensorflow_serving.apis import prediction_service_pb2_grpc as predictions
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse, ModelVersionStatus
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse

from kge_keras.errors import UserError
from kge_keras.io.versions import versions
from kge_keras.run.protocol import LARGE_MESSAGES, SIGNATURES_FIELD
from kge_keras.serving.listening import address, listen
from kge_keras.serving.session import MAX_SECONDS, Loaded

POLL_SECONDS, THREADS = 1.0, 8
SERVICES = [
    service.full_name
    for module in (prediction_service_pb2, model_service_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
CODES = {code.value[0]: code for code in Code}  # TensorFlow's have the same numbers


class Preview(predictions.PredictionServiceServicer, models.ModelServiceServicer):
    """Serves the highest version in `folder`. A newer one takes over once it is warm."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self._loaded: Loaded | None = None
        self._states: dict[int, ModelVersionStatus] = {}
        self._last_tried: list[tuple[Path, int]] = []

    def refresh(self) -> int | None:
        """Switch to the highest version and return it, if it is new. A failure changes nothing."""
        try:
            version, path = max(versions(self.folder).items())
            if self._loaded and self._loaded.version == version:
                return None
            files = [(file, file.stat().st_size) for file in [path, *sorted(path.rglob("*"))]]
        except (OSError, ValueError):  # the folder is being rearranged
            return None
        if files == self._last_tried:  # a version that failed is tried again when it has changed
            return None
        self._last_tried = files
        self._note(version, "LOADING")
        try:
            loaded = Loaded(path)
        except (OSError, RuntimeError, ValueError, KeyError, DecodeError, tf.errors.OpError) as e:
            cause = str(e).strip().partition("\n")[0]
            self._note(version, "END", error_code="UNKNOWN", error_message=cause)
            raise UserError(f"Cannot load {path}: {cause}") from e
        previous, self._loaded, self._last_tried = self._loaded, loaded, []
        self._note(version, "AVAILABLE")
        if previous:
            self._note(previous.version, "END")
        return version

    def server(self) -> grpc.Server:
        """A gRPC server with these services, and no port yet."""
        # With port sharing, a second server would silently take half of the requests.
        options = [LARGE_MESSAGES, ("grpc.so_reuseport", 0)]
        server = grpc.server(ThreadPoolExecutor(THREADS), options=options)
        predictions.add_PredictionServiceServicer_to_server(self, server)
        models.add_ModelServiceServicer_to_server(self, server)
        reflection.enable_server_reflection([*SERVICES, reflection.SERVICE_NAME], server)
        return server

    def Predict(self, request: PredictRequest, context: Context) -> PredictResponse:
        try:
            seconds = context.time_remaining()
            seconds = MAX_SECONDS if seconds is None else seconds
            return self._find(request, context).predict(request, seconds)
        except tf.errors.OpError as error:
            return context.abort(CODES[error.error_code], _cause(error.message))

    def GetModelMetadata(self, request: Any, context: Context) -> Any:
        if set(request.metadata_field) != {SIGNATURES_FIELD}:
            context.abort(Code.INVALID_ARGUMENT, f"metadata_field must be {SIGNATURES_FIELD!r}.")
        loaded = self._find(request, context)
        spec = {"name": self.name, "version": {"value": loaded.version}}
        reply = metadata.GetModelMetadataResponse(model_spec=spec)
        signatures = metadata.SignatureDefMap(signature_def=loaded.signatures)
        reply.metadata[SIGNATURES_FIELD].Pack(signatures)
        return reply

    def GetModelStatus(self, request: Any, context: Context) -> GetModelStatusResponse:
        states = self._states
        asked = self._asked(request, context, sorted(states, reverse=True))
        return GetModelStatusResponse(model_version_status=[states[version] for version in asked])

    def _find(self, request: Any, context: Context) -> Loaded:
        loaded = self._loaded
        self._asked(request, context, [loaded.version] if loaded else [])
        assert loaded is not None
        return loaded

    def _asked(self, request: PredictRequest, context: Context, offered: list[int]) -> list[int]:
        """Those of the `offered` versions that the request asks for: at least one."""
        spec = request.model_spec
        if not spec.name or spec.version_label:
            context.abort(Code.INVALID_ARGUMENT, "model_spec needs a name, and no version label.")
        asked = [v for v in offered if not spec.HasField("version") or v == spec.version.value]
        if spec.name != self.name or not asked:
            context.abort(Code.NOT_FOUND, f"It has {self.name!r}, in the versions {offered}.")
        return asked

    def _note(self, version: int, state: str, **status: str) -> None:
        # A new dictionary, since requests read the old one meanwhile.
        noted = ModelVersionStatus(version=version, state=state, status=status)
        self._states = self._states | {version: noted}


def serve(folder: Path, name: str, host: str, port: int, ready: Callable, say: Callable) -> None:
    """Serve until interrupted. `ready` gets the address, and `say` each change of version."""
    listen(host, port).close()  # fails before the model loads, and with the cause
    preview = Preview(folder, name)
    preview.refresh()
    server = preview.server()
    port = server.add_insecure_port(address(host, port))
    server.start()
    try:
        ready(address(host, port))
        while True:
            time.sleep(POLL_SECONDS)
            try:
                if (version := preview.refresh()) is not None:
                    say(f"Now serving version {version}.")
            except UserError as error:
                say(str(error))
    finally:
        server.stop(grace=5).wait()


def _cause(message: str) -> str:
    """TensorFlow's message without the stack traces around it, which would not fit in a status."""
    lines = [line for line in message.splitlines() if line and not line[0].isspace()]
    noise = ("Graph execution error", "Detected at node", "Node:", "Original stack trace")
    return " ".join(line for line in lines if not line.startswith(noise))[:1000]
