"""PyKEEN, and a ranker in plain PyTorch."""

import time
from collections import defaultdict

import numpy as np
import pykeen.models
import torch
from common import BATCH, SLICE, graph, latency, run, seconds
from pykeen.evaluation import RankBasedEvaluator
from pykeen.predict import predict_all, predict_target
from pykeen.sampling import BasicNegativeSampler
from pykeen.training import SLCWATrainingLoop, TrainingCallback
from pykeen.triples import TriplesFactory

parts, sizes = graph()
parts = {name: torch.as_tensor(facts) for name, facts in parts.items()}
ids = [{str(number): number for number in range(size)} for size in sizes]
factory = TriplesFactory(parts["train"], *ids)


def new_model(scorer, dim):
    """With no penalty and no norm constraint, which is PyKEEN at its fastest."""
    options = {"relation_dim": dim} if scorer == "TransR" else {}
    model = getattr(pykeen.models, scorer)(
        triples_factory=factory, embedding_dim=dim, loss="marginranking", random_seed=0, **options
    )
    for table in (*model.entity_representations, *model.relation_representations):
        table.constrainer = table.regularizer = None
    return model


def evaluate(model, facts, size):
    return RankBasedEvaluator().evaluate(
        model,
        facts,
        batch_size=size,
        additional_filter_triples=[parts["known"]],
        use_tqdm=False,
        do_time_consuming_checks=False,
    )


def epoch(members, negatives, device="cpu"):
    moments, some = defaultdict(list), TriplesFactory(parts["train"][::SLICE], *ids)

    class Clock(TrainingCallback):
        def post_epoch(self, *_, **__):
            moments[type(self.model).__name__].append(time.perf_counter())

    for model in map(new_model, members, members.values()):
        model.to(device)
        optimizer = torch.optim.SGD(model.get_grad_params(), lr=0.1)
        loop = SLCWATrainingLoop(
            model=model,
            triples_factory=some,
            optimizer=optimizer,
            negative_sampler_kwargs={"num_negs_per_pos": negatives},
            automatic_memory_optimization=False,
        )
        loop.train(some, num_epochs=2, batch_size=BATCH, use_tqdm=False, callbacks=Clock())
    return {"PyKEEN": {scorer: SLICE * (end - start) for scorer, (start, end) in moments.items()}}


def bare_epoch(members, negatives, device):
    """Its model, loss and optimizer alone, on batches that are already on the device."""
    sampler = BasicNegativeSampler(mapped_triples=parts["train"], num_negs_per_pos=negatives)
    facts = parts["train"][torch.randperm(len(parts["train"]))[::SLICE]]
    batches = [
        (own.to(device), sampler.corrupt_batch(own).flatten(0, 1).to(device))
        for own in facts.split(BATCH)
    ]

    def each_epoch(model):
        model.to(device)
        optimizer = torch.optim.SGD(model.get_grad_params(), lr=0.1)

        def train():
            for true, false in batches:
                optimizer.zero_grad()
                scores = model.score_hrt(true), model.score_hrt(false).view(len(true), -1)
                loss = model.loss.process_slcwa_scores(*scores)
                loss.backward()
                optimizer.step()
            loss.item()  # waits for the device

        return SLICE * seconds(train, 5)

    return {"PyKEEN, its step alone": {s: each_epoch(new_model(s, d)) for s, d in members.items()}}


def ranking(members):
    def each_question(model):
        def timed(size):
            start = time.perf_counter()
            evaluate(model, parts["test"][:64], size)
            return (time.perf_counter() - start) / (2 * 64)

        return min(map(timed, (1, 2, 4, 16)))

    own = {scorer: each_question(new_model(scorer, dim)) for scorer, dim in members.items()}
    return {
        "PyKEEN": {**own, "all four": sum(own.values())},
        "plain PyTorch": {"ComplEx": min(matmul_ranker(n, members["ComplEx"]) for n in (128, 512))},
    }


@torch.inference_mode()
def matmul_ranker(size, dim):
    """Seconds a question for one product, one masking and one count. It gives no raw ranks."""
    entities, relations = (torch.randn(n, dim, dtype=torch.cfloat) for n in sizes)
    table, answers = torch.view_as_real(entities).flatten(1), defaultdict(list)
    for head, relation, tail in parts["known"].tolist():
        answers[head, relation].append(tail)
    scores = torch.empty(size, len(table))

    def rank(facts):
        heads, links, tails = facts.T
        queries = torch.view_as_real(entities[heads] * relations[links]).flatten(1)
        target = torch.mm(queries, table.T, out=scores).gather(1, tails[:, None])
        hidden = [(i, t) for i, (h, r, _) in enumerate(facts.tolist()) for t in answers[h, r]]
        scores[tuple(torch.tensor(hidden).T)] = -torch.inf
        return 1 + scores.gt_(target).sum(1)

    facts = parts["test"][:4096]
    return seconds(lambda: list(map(rank, facts.split(size)))) / len(facts)


def question(members):
    model = new_model("ComplEx", members["ComplEx"]).eval()

    def ask(head, relation):
        return predict_target(model, head=head, relation=relation, triples_factory=factory)

    return {
        "PyKEEN": {"ComplEx": latency(ask, 40)},
        "PyKEEN, hiding known facts": {
            "ComplEx": latency(lambda *asked: ask(*asked).filter_triples(factory), 40)
        },
    }


def top_triples(k):
    model, spent = new_model("ComplEx", 100).eval(), []
    for size in (64, 512):
        start = time.perf_counter()
        predict_all(model, k=k, batch_size=size)
        spent.append(time.perf_counter() - start)
    return {"PyKEEN": {"ComplEx": min(spent)}}


def metrics(weights, count):
    """PyKEEN's figures for one of our ComplEx models."""
    stored = np.load(weights)
    model = new_model("ComplEx", stored["entities"].shape[1] // 2)
    for (table,), name in (
        (model.entity_representations, "entities"),
        (model.relation_representations, "relations"),
    ):
        # We store the real parts first, and PyKEEN alternates them with the imaginary parts.
        pairs = np.stack(np.split(stored[name], 2, axis=1), -1)
        next(table.parameters()).data = torch.as_tensor(pairs.reshape(len(pairs), -1))
    result = evaluate(model, parts["test"][:count], 4)
    keys = ("mrr", "mr", "hits@1", "hits@10")
    return {"PyKEEN": {key: result.get_metric(f"both.realistic.{key}") for key in keys}}


run(globals())
