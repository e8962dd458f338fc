"""Time a run's export: over gRPC, and while a new version is published.

python benchmarks/serving.py RUN
"""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from sides.served import served

from kge_keras.run.startup import import_tensorflow

import_tensorflow()

from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from kge_keras import Graph, load
from kge_keras.io.versions import publish
from kge_keras.run.protocol import predict_request

CLIENTS = 8


def requests(graph: Graph, size: int) -> list:
    """Tail questions from random facts, so a batch mixes relations as the graph does."""
    batches = graph.facts[np.random.default_rng(0).integers(len(graph.facts), size=(200, size))]
    return [
        predict_request(
            ModelSpec(name="model"),
            {"head": graph.entities.labels[heads], "relation": graph.relations.labels[relations]},
        )
        for heads, relations, _ in batches.transpose(0, 2, 1)
    ]


def timings(ask: Callable, questions: list, seconds: float) -> np.ndarray:
    ask(questions[-1])
    moments, endless = [time.perf_counter()], itertools.cycle(questions)
    while moments[-1] < moments[0] + seconds:
        ask(next(endless))
        moments.append(time.perf_counter())
    return np.diff(moments)


def over_grpc(graph: Graph, address: str) -> None:
    with grpc.insecure_channel(address) as channel:
        for size, seconds in ((1, 3), (64, 8)):
            took = timings(PredictionServiceStub(channel).Predict, requests(graph, size), seconds)
            p50, p99 = 1000 * np.percentile(took, [50, 99])
            print(
                f"gRPC, batches of {size}: p50 {p50:.1f} ms, p99 {p99:.1f} ms, "
                f"{size / took.mean():,.0f} questions/s ({len(took):,} calls by one client)"
            )


def while_publishing(graph: Graph, address: str, version: Path, seconds: float) -> bool:
    """Whether no request failed, and both versions answered."""
    draft, questions = shutil.copytree(version, version.with_name(".partial")), requests(graph, 1)

    def client() -> Counter:
        seen: Counter = Counter()
        # A connection of its own; channels to one address would otherwise share one.
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            stub = PredictionServiceStub(channel)

            def ask(request: object) -> None:
                try:
                    seen[f"version {stub.Predict(request, 30).model_spec.version.value}"] += 1
                except grpc.RpcError:
                    seen["failed"] += 1

            timings(ask, questions, seconds)
        return seen

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        time.sleep(seconds / 10)
        publish(draft)
    seen = sum((own.result() for own in clients), Counter())
    counts = ", ".join(f"{key}: {seen[key]:,}" for key in ("version 1", "version 2", "failed"))
    print(f"{CLIENTS} clients for {seconds:g} s while a version is published. {counts}")
    return set(seen) == {"version 1", "version 2"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--seconds", type=float, default=30, help="of the eight clients")
    options = parser.parse_args()
    run = load(options.run)
    print(f"{run.graph}; {', '.join(member.name for member in run.committee.members)}")
    with tempfile.TemporaryDirectory() as folder:
        version = run.export(Path(folder, "model"))
        with served(version.parent) as address:
            over_grpc(run.graph, address)
            is_seamless = while_publishing(run.graph, address, version, options.seconds)
    sys.exit(not is_seamless)


if __name__ == "__main__":
    main()
