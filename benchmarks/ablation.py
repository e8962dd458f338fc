"""Show where the default committee's gain comes from, with the members of a finished run.

python benchmarks/ablation.py RUN [--finetune]
"""

import sys
from dataclasses import replace

import numpy as np

from kge_keras import Committee, Structure, load
from kge_keras.run.stages import Stages
from kge_keras.scoring.evaluation import Evaluator
from kge_keras.training.monitor import Monitor


class Unlinked(Structure):
    """Blind to whether one fact already links the two entities."""

    def _of_pairs(self, anchors, directed):
        keys, values = super()._of_pairs(anchors, directed)
        kept = [name not in ("linked", "link_rule", "reversed") for name in self.FEATURES]
        return keys, values * np.float32(kept)


run = load(sys.argv[1])
if run.metrics["folded_in"]:
    sys.exit("This run has trained on its test facts. Use one made from a folder of splits.")
recipe = replace(run.recipe, finetuning=replace(run.recipe.finetuning, epochs=2))
stages, (*embeddings, structure) = Stages(run.graph, recipe, Monitor()), run.committee.members


def stored(name, split="test"):
    return run.metrics[split][name]["filtered"]["average"]["mrr"]


def show(title, committee, weigh=False):
    if weigh:
        stages.weigh(committee)
    ranks = Evaluator(committee, run.knowledge.known, ["committee"]).ranks(run.graph.test)
    print(f"{np.mean(1 / ranks['committee']['filtered']):.3f}  {title}", flush=True)


best = max((member.name for member in embeddings), key=lambda name: stored(name, "valid"))
print(f"Filtered test MRR on {run.graph.name}\n{stored(best):.3f}  best member ({best})")
show("the paper's product", Committee(embeddings))
show("learned weights", Committee(embeddings), weigh=True)
blind = Unlinked.create("structure", stages.context, structure.rule_table())
show("and the structure member, blind to direct links", Committee([*embeddings, blind]), weigh=True)
print(f"{stored('committee'):.3f}  and the whole structure member: the default")
if "--finetune" in sys.argv:
    stages.finetune(run.committee)
    show(f"and joint fine-tuning, to epoch {stages.best_epochs['finetuning']}", run.committee)
