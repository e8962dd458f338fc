"""Calls to one model on a server, through TF Serving's official gRPC stubs."""

import ipaddress
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import pandas as pd
from tensorflow.core.framework.types_pb2 import DataType
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from kge_keras.errors import UserError
from kge_keras.io.files import read_bytes
from kge_keras.run.protocol import (
    LARGE_MESSAGES,
    SIGNATURES_FIELD,
    TYPES,
    array_of,
    predict_request,
)

BATCH = 256  # rows in a call: within the limit of saved_models/batching.config
MAX_DEADLINE = 10**6


class Connection(AbstractContextManager):
    """One model on one server. Threads may share it. A failed call raises a `UserError`.

    Args:
        server: HOST:PORT.
        model: The name that the model is served under.
        version: By default, the newest that the server has loaded.
        deadline: Seconds allowed for each call.
        tls: Encrypt, and check the server's certificate against the usual authorities.
        ca: A PEM file of the authorities to trust instead. Implies `tls`.
        certificate: A PEM file of the client's own key and certificate. Implies `tls`.
    """

    def __init__(
        self,
        server: str,
        model: str,
        *,
        version: int | None = None,
        deadline: float = 30.0,
        tls: bool = False,
        ca: str | Path | None = None,
        certificate: str | Path | None = None,
    ) -> None:
        if "://" in server or not server.rpartition(":")[2].isdecimal() or ":" not in server:
            raise UserError(f"Give the server as HOST:PORT, not {server!r}.")
        if not 0 < deadline <= MAX_DEADLINE:
            raise UserError(f"The deadline must be from 0 to {MAX_DEADLINE:,} s, not {deadline}.")
        if version is not None and not 0 <= version < 2**63:
            raise UserError(f"The version must be the number of an export, not {version}.")
        self.server, self.model, self.version, self.deadline = server, model, version, deadline
        # gRPC would send even a call to this machine through `https_proxy`.
        options = [LARGE_MESSAGES, ("grpc.enable_http_proxy", int(not _is_local(server)))]
        if tls or ca or certificate:
            own = _pem(certificate, "CERTIFICATE", "PRIVATE KEY")
            credentials = grpc.ssl_channel_credentials(_pem(ca, "CERTIFICATE"), own, own)
            self._channel = grpc.secure_channel(server, credentials, options)
        else:
            self._channel = grpc.insecure_channel(server, options)
        self._predictions = PredictionServiceStub(self._channel)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def call(self, signature: str, **columns: Iterable[str]) -> dict[str, np.ndarray]:
        """A signature's outputs for columns of labels, of any length."""
        rows = {name: [own] if isinstance(own, str) else list(own) for name, own in columns.items()}
        if len(sizes := {len(own) for own in rows.values()}) != 1:
            raise UserError(f"Give columns of one length, not of {sorted(sizes)}.")
        replies = []
        for start in range(0, max(*sizes, 1), BATCH):
            batch = {name: own[start : start + BATCH] for name, own in rows.items()}
            request = predict_request(self._spec(signature), batch)
            replies.append(self._send(self._predictions.Predict, request).outputs)
        return {
            key: np.concatenate([array_of(reply[key]) for reply in replies])
            for key in sorted(replies[0])
        }

    def status(self) -> pd.DataFrame:
        """Each `version` that the server knows, its `state`, and any `error` in loading it."""
        request = GetModelStatusRequest(model_spec=self._spec())
        reply = self._send(ModelServiceStub(self._channel).GetModelStatus, request)
        rows = [
            (own.version, ModelVersionStatus.State.Name(own.state), own.status.error_message)
            for own in reply.model_version_status
        ]
        return pd.DataFrame(sorted(rows, reverse=True), columns=["version", "state", "error"])

    def metadata(self) -> pd.DataFrame:
        """One row for each input and output of each signature."""
        spec, fields = self._spec(), [SIGNATURES_FIELD]
        request = GetModelMetadataRequest(model_spec=spec, metadata_field=fields)
        found = SignatureDefMap()
        reply = self._send(self._predictions.GetModelMetadata, request)
        reply.metadata[SIGNATURES_FIELD].Unpack(found)
        rows = [
            (name, role, key, _type_name(own.dtype), [d.size for d in own.tensor_shape.dim])
            for name, signature in sorted(found.signature_def.items())
            if not name.startswith("__")  # the loader's own
            for role, tensors in (("input", signature.inputs), ("output", signature.outputs))
            for key, own in sorted(tensors.items())
        ]
        return pd.DataFrame(rows, columns=["signature", "role", "name", "dtype", "shape"])

    def _spec(self, signature: str = "") -> ModelSpec:
        version = None if self.version is None else {"value": self.version}
        return ModelSpec(name=self.model, version=version, signature_name=signature)

    def _send(self, method: Callable, request: Any) -> Any:
        try:
            return method(request, timeout=self.deadline)
        except grpc.RpcError as error:
            model = f"model {self.model!r}"
            if self.version is not None:
                model = f"version {self.version} of {model}"
            problem = {
                "UNAVAILABLE": "is unavailable. Is it running, and do both ends agree on TLS?",
                "DEADLINE_EXCEEDED": f"did not answer within the deadline of {self.deadline:g} s.",
                "NOT_FOUND": f"has no {model}.",
                "FAILED_PRECONDITION": (
                    f"has no signature {request.model_spec.signature_name!r} in {model}."
                ),
            }.get(error.code().name, "refused the request.")
            details = " ".join((error.details() or "").split())
            raise UserError(
                f"The server at {self.server} {problem} ({error.code().name}: {details})"
            ) from error


def _is_local(server: str) -> bool:
    host = server.rpartition(":")[0].strip("[]").lower()
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _pem(path: str | Path | None, *needed: str) -> bytes | None:
    if path is None:
        return None
    content = read_bytes(Path(path).expanduser())
    for kind in needed:
        if f"{kind}-----".encode() not in content:
            raise UserError(f"{path} holds no {kind.lower()} in PEM form.")
    return content


def _type_name(dtype: int) -> str:
    return TYPES[dtype][0] if dtype in TYPES else DataType.Name(dtype).removeprefix("DT_").lower()
