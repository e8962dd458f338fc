"""Time the compiled training steps on a GPU whose machine has JAX and PyKEEN but no TensorFlow.

python benchmarks/gpu.py FOLDER [--data FOLDER]
cd FOLDER && python CLONE/benchmarks/sides/xla_side.py compare {}    # on that machine

The first writes each step as StableHLO, with one call's batches and what TensorFlow makes of them.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf
from sides.common import BATCH, PAPER, checked_rows, seeded_table

import kge_keras
from kge_keras.recipes import Stage, load_recipe
from kge_keras.run.stages import Stages
from kge_keras.training.devices import GPU_SPEED
from kge_keras.training.loop import Trainer
from kge_keras.training.monitor import Monitor
from kge_keras.training.sizing import fit_to

CHECKED_STEPS = 4


def write(file, member, graph, stage):
    trainer = Trainer(kge_keras.Committee([member]), graph.train, len(graph.entities), stage)
    count, batches = next(iter(trainer.sampler.multi_batches(tf.data.Dataset.range(1))))
    steps = tf.function(trainer._steps.steps, jit_compile=True, autograph=False)
    program = steps.experimental_get_compiler_ir(count, batches)(stage="stablehlo")
    traced = steps.get_concrete_function(count, batches)
    variables = {id(variable.handle): variable for variable in traced.variables}
    state = [variables.get(id(handle), handle) for handle in traced.captured_inputs]

    # Tables would be too large to carry, so both machines draw them from one seed.
    arrays = {f"batch_{at}": part for at, part in enumerate(tf.nest.flatten(batches))}
    table = member.encoder.table.value
    place = next(at for at, variable in enumerate(state) if variable is table)
    scale = float(np.std(table))
    table.assign(0 * table)
    arrays |= {f"state_{at}": variable.numpy() for at, variable in enumerate(state)}
    table.assign(seeded_table(table.shape, scale))
    loss = steps(tf.constant(CHECKED_STEPS, count.dtype), batches)
    arrays |= {"loss": loss, "rows": checked_rows(table.numpy()), "checked": CHECKED_STEPS}
    arrays |= {"count": count, "steps": trainer.sampler.steps, "epochs": stage.epochs}
    np.savez_compressed(file, program=program, table=place, scale=scale, **arrays)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--data", type=Path, default=Path(), help="holds wn18 and fb15k-237")
args = parser.parse_args()
args.folder.mkdir(exist_ok=True)

wn18 = kge_keras.load_graph(args.data / "wn18")
np.savez_compressed(args.folder / "graph.npz", train=wn18.train, valid=wn18.valid, test=wn18.test)
margin = Stage(loss="margin", batch_size=BATCH, negatives=16, group_size=32)
for scorer, dim in PAPER.items():
    member = getattr(kge_keras, scorer)(*wn18.sizes, dim, seed=0)
    write(args.folder / f"wn18 {scorer}.npz", member, wn18, margin)

freebase = kge_keras.load_graph(args.data / "fb15k-237")
for speed in (1, GPU_SPEED):
    recipe = fit_to(freebase, load_recipe("default", {"speed": speed}))[0]
    for member in Stages(freebase, recipe, Monitor()).new_members():
        if not member.is_differentiable:
            break
        file = args.folder / f"fb15k-237 speed={speed} {member.name} dim={member.dim}.npz"
        write(file, member, freebase, recipe.members[member.name])
