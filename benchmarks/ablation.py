"""Show where the default committee's gain comes from, with the members of a finished run.

python benchmarks/ablation.py RUN
"""

import sys
from dataclasses import replace

import numpy as np

from kge_keras import Committee, load
from kge_keras.ranking.evaluation import Evaluator
from kge_keras.training.monitor import Monitor
from kge_keras.training.stages import Stages

run = load(sys.argv[1])
if run.metrics["folded_in"]:
    sys.exit("This run has trained on its test facts. Use one made from a folder of splits.")
stages = Stages(
    run.graph, replace(run.recipe, finetuning=replace(run.recipe.finetuning, epochs=2)), Monitor()
)
embeddings = run.committee.members[:-1]


def stored(name, split="test"):
    return run.metrics[split][name]["filtered"]["average"]["mrr"]


def show(title, committee):
    ranks = Evaluator(committee, run.answerer.known, ["committee"]).ranks(run.graph.test)
    print(f"{np.mean(1 / ranks['committee']['filtered']):.3f}  {title}", flush=True)


best = max((member.name for member in embeddings), key=lambda name: stored(name, "valid"))
print(f"Filtered test MRR on {run.graph.name}\n{stored(best):.3f}  best member ({best})")
show("the paper's product", committee := Committee(embeddings))
stages.weigh(committee)
show("learned weights", committee)
print(f"{stored('committee'):.3f}  and the structure member: the default")
if epoch := stages.finetune(run.committee):
    show(f"and joint fine-tuning, to epoch {epoch}", run.committee)
else:
    print("Joint fine-tuning gained nothing on validation.")
