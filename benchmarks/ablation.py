"""Show where the default committee's gain comes from, with the embeddings of a finished run.

python benchmarks/ablation.py RUN [--attributes FILE] [--encoder NAME] [--rows N...] [--finetune]

Each row adds to the one above, and is fitted on validation facts. It gives the filtered test MRR,
the core-seconds that the fit took, and the core-microseconds for ranking one question. A path
network that the run has is used as it is, so its training is not in those seconds.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

from kge_keras import Committee, Structure, load
from kge_keras.graph.assembly import with_attributes, with_names
from kge_keras.io.sides import read_attributes
from kge_keras.recipes import load_recipe
from kge_keras.run.stages import Stages
from kge_keras.scoring.evaluation import Evaluator
from kge_keras.training.monitor import Monitor


class Unlinked(Structure):
    """Blind to whether one fact already links the two entities."""

    def _of_pairs(self, anchors, directed):
        keys, values = super()._of_pairs(anchors, directed)
        kept = [name not in ("linked", "link_rule", "reversed") for name in self.FEATURES]
        return keys, values * np.float32(kept)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("--attributes")
parser.add_argument("--encoder")
parser.add_argument("--rows", type=int, nargs="+", default=range(99))
parser.add_argument("--finetune", action="store_true")
args = parser.parse_args()
run = load(args.run)
if run.metrics["folded_in"]:
    parser.error("This run has trained on its test facts. Use one made from a folder of splits.")
graph = run.graph
if args.attributes:
    found = read_attributes(args.attributes, pd.Series(graph.entities.labels), [])
    graph = with_attributes(with_names(graph, found, []), found.attributes, [])
embeddings = [member for member in run.committee.members if member.has_vectors]
structure = next(member for member in run.committee.members if member.explains)


def stages(*optional, encoder="", **settings):
    return Stages(
        graph, replace(run.recipe, optional=optional, encoder=encoder, **settings), Monitor()
    )


def blind():
    own = stages()
    return own.weighed(
        [*embeddings, Unlinked.create("structure", own.context, structure.rule_table())]
    )


def joined(*optional, **settings):
    reused = {"paths"} & {*optional}
    own = [member for member in run.committee.members if member.name in reused]
    return lambda: stages(*optional, **settings).weighed([*embeddings, structure, *own])


def finetuned():
    own = stages(finetuning=replace(run.recipe.finetuning, epochs=2))
    own.finetune(committee := own.weighed([*embeddings, structure]))
    return committee


best = max(embeddings, key=lambda m: run.metrics["valid"][m.name]["filtered"]["average"]["mrr"])
rows = {
    f"the best embedding ({best.name})": lambda: Committee([best]),
    "the paper's product": lambda: Committee(embeddings),
    "learned weights": lambda: stages().weighed(embeddings),
    "the structure member, blind to direct links": blind,
    "the whole structure member": joined(),
    "the path network": joined("paths"),
    "neighbours": joined("paths", "neighbours"),
    "the second look": joined("paths", "neighbours", "second_look"),
}
if len(graph.attributes):
    rows["text and numbers"] = joined(*load_recipe().optional)
if args.encoder:
    rows["the encoder"] = joined(*load_recipe().optional, encoder=args.encoder)
if args.finetune:
    rows["the whole structure member, and joint fine-tuning"] = finetuned
for number, (title, fit) in enumerate(rows.items()):
    if number not in args.rows:
        continue
    start = time.process_time()
    committee = fit()
    fitted = time.process_time()
    evaluator = Evaluator(committee, run.knowledge.known, ["committee"])
    mrr = np.mean(1 / evaluator.ranks(graph.test)["committee"]["filtered"])
    ranked = time.process_time()
    evaluator.ranks(again := graph.test[:1000])
    each = (time.process_time() - ranked) / (2 * len(again)) * 1e6
    kept = ", ".join(member.name for member in committee.members[len(embeddings) :])
    print(
        f"{number}  {mrr:.3f}  {fitted - start:4.0f} s  {each:5.0f} µs  {title} [{kept}]",
        flush=True,
    )
