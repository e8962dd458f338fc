"""Time the same training steps on a small and on a large entity table.

python benchmarks/table_size.py
"""

import timeit

import numpy as np

from kge_keras import Committee, ComplEx
from kge_keras.recipes import Stage
from kge_keras.training.loop import Trainer

for optimizer in ("adagrad", "adam"):
    for entities in (40_000, 1_000_000):
        facts = np.random.default_rng(0).integers((entities, 20, entities), size=(200_000, 3))
        stage = Stage(negatives=256, optimizer=optimizer)
        trainer = Trainer(Committee([ComplEx(entities, 20, 64)]), facts, entities, stage)
        seconds = min(timeit.repeat(trainer.epoch, number=1, repeat=3)) / trainer.sampler.steps
        print(f"{optimizer}, {entities:,} entities: {1000 * seconds:.2f} ms a step")
