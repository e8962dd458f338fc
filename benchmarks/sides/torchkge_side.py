"""TorchKGE, in the training loop of its manual."""

import pandas as pd
import torch
import torchkge.models
from common import BATCH, SLICE, graph, run, seconds
from torchkge import KnowledgeGraph, LinkPredictionEvaluator
from torchkge.sampling import UniformNegativeSampler
from torchkge.utils import DataLoader, MarginLoss

parts, sizes = graph()


def knowledge_graph(facts):
    entities, relations = ({number: number for number in range(size)} for size in sizes)
    table = pd.DataFrame(facts, columns=["from", "rel", "to"])
    return KnowledgeGraph(table, ent2ix=entities, rel2ix=relations)


def new_model(scorer, dim):
    return getattr(torchkge.models, f"{scorer}Model")(*[dim] * (1 + (scorer == "TransR")), *sizes)


def epoch(members, negatives):
    train = knowledge_graph(parts["train"][::SLICE])
    sampler, loss = UniformNegativeSampler(train, n_neg=negatives), MarginLoss(1.0)

    def timed(model, sparse):
        for module in model.modules():
            if isinstance(module, torch.nn.Embedding):
                module.sparse = sparse
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def one_epoch():
            for batch in DataLoader(train, BATCH):
                optimizer.zero_grad()
                loss(*model(*batch, *sampler.corrupt_batch(*batch, negatives))).backward()
                optimizer.step()

        return SLICE * seconds(one_epoch)

    # TorchKGE has no such option, but a user who knows PyTorch can reach in and set it.
    ways = {"TorchKGE": False, "TorchKGE, patched to sparse gradients": True}
    return {
        way: {scorer: timed(new_model(scorer, dim), sparse) for scorer, dim in members.items()}
        for way, sparse in ways.items()
    }


@torch.no_grad()
def ranking(members):
    test, model = knowledge_graph(parts["test"][:32]), new_model("ComplEx", members["ComplEx"])
    evaluator = LinkPredictionEvaluator(model, test)
    spent = min(seconds(lambda size=size: evaluator.evaluate(size, False)) for size in (1, 8))
    return {"TorchKGE": {"ComplEx": spent / (2 * len(test))}}


run(globals())
