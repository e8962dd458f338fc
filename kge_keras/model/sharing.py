"""Shares work among the hosts of a cluster, all of which run the same program."""

import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain

import numpy as np
import tensorflow as tf

_cluster: ContextVar[tf.distribute.Strategy | None] = ContextVar("cluster", default=None)
Work = Callable[[np.ndarray], list[np.ndarray]]


@contextmanager
def sharing(strategy: tf.distribute.Strategy | None) -> Iterator[None]:
    """Inside, `shared` divides its work among the strategy's hosts. Each must enter it. With None,
    this host works alone."""
    has_others = strategy and strategy.num_replicas_in_sync > _local_replicas(strategy)
    token = _cluster.set(strategy if has_others else None)
    try:
        yield
        _in_step([])  # frees any host that is still waiting to share something
    finally:
        _cluster.reset(token)


def shared(work: Work, parts: Sequence[np.ndarray], at_once: int = 1) -> Iterator[list[np.ndarray]]:
    """What `work` gives for each of the parts, in their order, whichever host did it."""
    if not (strategy := _in_step(parts)):
        yield from _threaded(work, parts, at_once)
        return
    local = _local_replicas(strategy)
    ids = strategy.experimental_distribute_values_from_function(
        lambda replica: replica.replica_id_in_sync_group
    )
    host = int(strategy.experimental_local_results(ids)[0]) // local
    hosts = strategy.num_replicas_in_sync // local
    own = io.BytesIO()
    for results in _threaded(work, parts[host::hosts], at_once):
        for array in (np.array(len(results)), *results):
            np.save(own, array)
    streams = [io.BytesIO(content) for content in _exchanged(strategy, own.getvalue())]
    for at in range(len(parts)):
        stream = streams[at % hosts]
        yield [np.load(stream) for _ in range(np.load(stream))]


def _threaded(work: Work, parts: Sequence[np.ndarray], at_once: int) -> Iterator[list[np.ndarray]]:
    first = [work(part) for part in parts[:1]]  # alone, since it may trace
    pool = ThreadPoolExecutor(at_once)
    try:
        yield from chain(first, (pool.map if at_once > 1 else map)(work, parts[1:]))
    finally:
        pool.shutdown(cancel_futures=True)


def _in_step(parts: Sequence[np.ndarray]) -> tf.distribute.Strategy | None:
    """The cluster, unless its hosts are about to do different work. Rounding on unlike devices can
    lead to that, and each host then goes on alone."""
    if strategy := _cluster.get():
        checks = np.array([zlib.crc32(np.ascontiguousarray(part).data) for part in parts])
        if len({*_exchanged(strategy, checks.tobytes())}) > 1:
            _cluster.set(None)
    return _cluster.get()


def _exchanged(strategy: tf.distribute.Strategy, content: bytes) -> list[bytes]:
    """Each host's bytes. They travel as int64, since a GPU cannot gather int32 or bytes."""
    local = _local_replicas(strategy)
    words = np.frombuffer(content + bytes(-len(content) % 8), np.int64)

    def sent(replica: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        is_first = replica.replica_id_in_sync_group % local == 0
        return tf.constant(np.append(len(content), words) if is_first else [0], tf.int64)

    rest = strategy.gather(strategy.experimental_distribute_values_from_function(sent), 0).numpy()
    found = []
    while len(rest):
        size, own, rest = np.split(rest, [1, 1 + -(-rest[0] // 8)])
        found.append(own.tobytes()[: size[0]])
    return found[::local]


def _local_replicas(strategy: tf.distribute.Strategy) -> int:
    return len(strategy.extended.worker_devices) if strategy.num_replicas_in_sync > 1 else 1
