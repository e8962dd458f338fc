"""The filtered test MRR that `train` gives a folder of splits, without the stages that follow it.

python benchmarks/accuracy.py DATA [SEED]
"""

import sys

from kge_keras import evaluate, load_graph
from kge_keras.recipes import load_recipe
from kge_keras.run.stages import Stages
from kge_keras.training.monitor import Monitor
from kge_keras.training.sizing import fit_to

graph = load_graph(sys.argv[1])
recipe = fit_to(graph, load_recipe("default", {"seed": int([*sys.argv, 0][2])}))[0]
stages = Stages(graph, recipe, Monitor())
committee = stages.fit(stages.new_members())
for name, found in evaluate(committee, graph.test, graph.facts).items():
    own = found["filtered"]["average"]
    print(
        f"{name:<12} MRR {own['mrr']:.3f}, Hits@10 {own['hits@10']:.3f}, Hits@1 {own['hits@1']:.3f}"
    )
