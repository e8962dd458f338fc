"""PyKEEN's half of speed.py. It runs in PyKEEN's own environment, and prints JSON."""

import json
import logging
import sys
import time

import numpy as np
import pykeen.models
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.training import SLCWATrainingLoop, TrainingCallback
from pykeen.triples import CoreTriplesFactory

logging.disable(logging.WARNING)
work, dims, batch = np.load(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3])
train, known, test = (torch.as_tensor(work[key]).long() for key in ("train", "known", "test"))
factory = CoreTriplesFactory.create(train, len(work["entities"]), len(work["relations"]))


def new_model(name, stripped):
    """Stripped, it has no penalty and no norm constraint: PyKEEN's fastest setting."""
    options = {"relation_dim": dims[name]} if name == "TransR" else {}
    model = getattr(pykeen.models, name)(
        triples_factory=factory, embedding_dim=dims[name], loss="marginranking", **options
    )
    for table in (*model.entity_representations, *model.relation_representations) * stripped:
        table.constrainer = table.regularizer = None
    return model


def epoch_seconds(model, optimizer):
    moments = []

    class Clock(TrainingCallback):
        def post_epoch(self, *_, **__):
            moments.append(time.perf_counter())

    loop = SLCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=optimizer(model.get_grad_params(), lr=0.1),
        automatic_memory_optimization=False,
    )
    loop.train(factory, num_epochs=2, batch_size=batch, use_tqdm=False, callbacks=Clock())
    return moments[1] - moments[0]


def evaluate(model, facts, size):
    options = {
        "additional_filter_triples": [known],
        "use_tqdm": False,
        "do_time_consuming_checks": False,
    }
    return RankBasedEvaluator().evaluate(model, facts, batch_size=size, **options)


def questions_per_second(model, size):
    start = time.perf_counter()
    evaluate(model, test[:64], size)
    return 2 * 64 / (time.perf_counter() - start)


found = {}
for name in dims:
    epochs = {
        "Adagrad": epoch_seconds(new_model(name, False), torch.optim.Adagrad),
        "stripped, SGD": epoch_seconds(model := new_model(name, True), torch.optim.SGD),
    }
    speed = max(questions_per_second(model, size) for size in (1, 4, 32))
    found[name] = {"epoch": epochs, "questions": speed}

model = new_model("ComplEx", True)
for table, key in (
    (model.entity_representations, "entities"),
    (model.relation_representations, "relations"),
):
    # We store the real parts first, and PyKEEN alternates them with the imaginary parts.
    pairs = np.stack(np.split(work[key], 2, axis=1), -1)
    next(table[0].parameters()).data = torch.as_tensor(pairs.reshape(len(pairs), -1))
result = evaluate(model, test, 4)
found["metrics"] = {
    ours: {
        key: result.get_metric(f"{theirs}.realistic.{key}")
        for key in ("mrr", "mr", "hits@1", "hits@10")
    }
    for ours, theirs in (("head", "head"), ("tail", "tail"), ("average", "both"))
}
print(json.dumps(found))
