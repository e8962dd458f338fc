"""kge_keras."""

import tempfile
import time
from pathlib import Path

import numpy as np
from common import BATCH, graph, latency, run, seconds
from served import served

import kge_keras
from kge_keras import Client, Committee, ComplEx, Graph, RowAdagrad, corrupted_batches

# isort: split
from kge_keras.graph import Vocabulary
from kge_keras.model.fact_index import FactIndex
from kge_keras.recipes import Stage
from kge_keras.run.protocol import predict_request
from kge_keras.run.run import Run
from kge_keras.scoring.evaluation import Evaluator
from kge_keras.serving.session import Loaded
from kge_keras.tasks.calibration import unfitted
from kge_keras.training.loop import Trainer

parts, sizes = graph()


def new_members(members):
    return {scorer: getattr(kge_keras, scorer)(*sizes, dim) for scorer, dim in members.items()}


def both_loops(member, loss, **sampling):
    """An epoch's seconds in the loop that `train` runs, and in `Committee.fit`."""
    committee = Committee([member])
    trainer = Trainer(committee, parts["train"], sizes[0], Stage(loss=loss, **sampling))
    own = seconds(trainer.epoch, 3)
    committee.compile(RowAdagrad(), loss)
    batches = corrupted_batches(parts["train"], sizes[0], **sampling)
    return own, seconds(lambda: committee.fit(batches, epochs=3, verbose=0)) / 3


def by_loop(spent):
    names = "ours", "ours, Committee.fit"
    return {name: {key: both[i] for key, both in spent.items()} for i, name in enumerate(names)}


def epoch(members, negatives):
    sampling = {"batch_size": BATCH, "negatives": max(1, negatives // 2), "group_size": 32}
    return by_loop(
        {s: both_loops(m, "margin", **sampling) for s, m in new_members(members).items()}
    )


def softmax_epoch(dim, negatives, batch_size):
    member = ComplEx(*sizes, dim, reciprocal=True)
    spent = both_loops(member, "softmax", negatives=negatives, batch_size=batch_size)
    return by_loop({"ComplEx": spent})


def learn(dim, regularization, **settings):
    """When the data was read and each epoch ended, and a file of each epoch's weights."""
    data = kge_keras.load_graph(".")
    moments, weights, counts = [time.time()], [], (len(data.entities), len(data.relations))
    options = {"regularization": regularization, "initial_scale": 0.1}
    member = ComplEx(*counts, dim, reciprocal=True, regularizer="n3", seed=0, **options)
    trainer = Trainer(Committee([member]), data.train, counts[0], Stage(**settings))
    for _ in range(settings["epochs"]):
        trainer.epoch()
        weights.append(member.get_weights())
        moments.append(time.time())
    labels = [own.labels.astype(str) for own in (data.entities, data.relations)]
    files = [f"{tempfile.mkdtemp(dir='.')}/weights.npz" for _ in weights]
    for file, own in zip(files, weights, strict=True):
        np.savez(file, *labels, *own)
    return moments, files


def mrr(files):
    """The filtered validation MRR of the weights that either side's `learn` left."""
    known, found = FactIndex.of(parts["known"], *sizes), []
    for file in files:
        with np.load(file) as stored:
            entities, relations, table, rows = stored.values()
        rows = rows.reshape(len(relations), -1)[np.argsort(relations.astype(int))]
        member = ComplEx(*sizes, table.shape[1] // 2, reciprocal=True)
        member.set_weights(
            [table[np.argsort(entities.astype(int))], rows.reshape(2 * sizes[1], -1)]
        )
        ranks = Evaluator(Committee([member]), known, ["complex"]).ranks(parts["valid"])
        found.append(float(np.mean(1 / ranks["complex"]["filtered"])))
    return found


def ranking(members):
    known, members = FactIndex.of(parts["known"], *sizes), new_members(members)

    def each_question(own, name):
        evaluator = Evaluator(Committee(own), known, [name])
        return seconds(lambda: evaluator.ranks(parts["test"]), 2) / (2 * len(parts["test"]))

    alone = {scorer: each_question([member], member.name) for scorer, member in members.items()}
    return {"ours": {**alone, "all four": each_question(list(members.values()), "committee")}}


def question(members):
    """The weights are random, which makes no difference to the time."""
    members, found = new_members(members), {}
    labelled = Graph("graph", *(Vocabulary(map(str, range(n))) for n in sizes), parts["train"])
    for name, own in (("ComplEx", [members["ComplEx"]]), ("all four", list(members.values()))):
        committee = Committee(own)
        for way, spent in _interfaces(Run(labelled, committee, unfitted(committee))):
            found.setdefault(f"ours, {way}", {})[name] = spent
    return found


def _interfaces(predictor):
    yield "Python", latency(predictor.predict, 500)
    version = predictor.export(Path(tempfile.mkdtemp(dir=".")), 10)
    session = Loaded(version)

    def in_session(head, relation):
        session.predict(predict_request({}, {"head": [head], "relation": [relation]}))

    yield "SavedModel", latency(in_session, 500)
    with served(version.parent) as address, Client(address, version.parent.name) as client:
        yield "gRPC", latency(client.predict, 500)


def top_triples(k):
    """Each call traces and compiles anew, and that is counted."""
    member = ComplEx(*sizes, 100)
    return {"ours": {"ComplEx": seconds(lambda: kge_keras.top_triples(member, k), 2)}}


def metrics(weights, count):
    """Train a ComplEx, leave its weights for PyKEEN to measure too, and measure it."""
    committee = Committee([member := ComplEx(*sizes, 100, seed=0)])
    committee.compile(RowAdagrad(), "softmax")
    committee.fit(corrupted_batches(parts["train"], sizes[0]), epochs=5, verbose=0)
    np.savez(
        weights, entities=member.encoder.table.numpy(), relations=member.relations.table.numpy()
    )
    found = kge_keras.evaluate(committee, parts["test"][:count], parts["known"])["complex"]
    keys = ("mrr", "mr", "hits@1", "hits@10")
    return {"ours": {key: found["filtered"]["average"][key] for key in keys}}


run(globals())
