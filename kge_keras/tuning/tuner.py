"""KerasTuner's tuners, with a deadline, logs for TensorBoard and state that survives a kill."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import keras_tuner
import tensorflow as tf
from keras_tuner import oracles
from keras_tuner.engine.trial import Trial
from tensorboard.plugins.hparams import api as hparams

from kge_keras.errors import TooLarge, UserError
from kge_keras.io.storage import reading, save_text
from kge_keras.tuning.hypermodel import CommitteeHyperModel

Limit = float | None
ORACLES = {
    "hyperband": oracles.HyperbandOracle,
    "bayesian": oracles.BayesianOptimizationOracle,
    "random": oracles.RandomSearchOracle,
}


class Tuner(keras_tuner.Tuner):
    """Runs one trial after another. A trial that Hyperband promotes starts afresh."""

    def run_trial(self, trial: Any) -> dict[str, float]:
        hp = trial.hyperparameters
        epochs = hp.values.get("tuner/epochs", self.hypermodel.FULL)
        failure = "diverged"
        try:
            result = self.hypermodel.fit(hp, self.hypermodel.build(hp), epochs)
        except TooLarge:
            result, failure = {"val_mrr": 0.0}, "too large for the memory"
        except Exception as error:  # not the trial's fault, so the search should stop
            raise keras_tuner.errors.FatalError(error) from error
        values = {key: value for key, value in hp.values.items() if not key.startswith("tuner/")}
        values["budget"] = epochs / self.hypermodel.FULL
        logs = Path(self.directory, "logs", f"trial_{trial.trial_id}")
        with tf.summary.create_file_writer(str(logs)).as_default():
            hparams.hparams(values, trial.trial_id)
            tf.summary.scalar("val_mrr", result["val_mrr"], 0)
        outcome = f"validation MRR {result['val_mrr']:.4f}" if result["val_mrr"] else failure
        print(f"Trial {trial.trial_id}: {outcome}", file=sys.stderr)
        return result


def make_tuner(
    model: CommitteeHyperModel, out: Path, method: str, trials: Limit = None, deadline: Limit = None
) -> Tuner:
    if method not in ORACLES:
        raise UserError(f"The method must be one of {', '.join(ORACLES)}, not {method!r}.")
    journal = out / "trials.json"

    class Oracle(ORACLES[method]):  # type: ignore[misc, valid-type]
        def populate_space(self, trial_id: str) -> dict[str, Any]:
            is_late = deadline is not None and time.time() > deadline
            if is_late or (trials is not None and len(self.trials) >= trials):
                return {"status": "STOPPED", "values": None}
            return super().populate_space(trial_id)

        # KerasTuner rewrites many small files in place, and a kill can leave them at odds. One
        # file, replaced whole, holds the same.
        def save(self) -> None:
            each = [trial.get_state() for trial in self.trials.values()]
            save_text(journal, json.dumps({"oracle": self.get_state(), "trials": each}))

    hyperband = {"max_epochs": model.FULL, "hyperband_iterations": 10**6}
    options = hyperband if method == "hyperband" else {"max_trials": 999}
    oracle = Oracle(objective=model.OBJECTIVE, seed=model.space.base.seed + 1, **options)
    if journal.exists():
        _restore(oracle, journal)
    oracle.verbose = 0
    own = os.environ.get("KERASTUNER_TUNER_ID", "tuner")
    return Tuner(oracle, model, directory=str(out), project_name=f".scratch/{own}", overwrite=True)


def _restore(oracle: keras_tuner.Oracle, journal: Path) -> None:
    """Load the saved trials, and queue again those that were cut short."""
    with reading(journal):
        saved = json.loads(journal.read_bytes())
        oracle.trials = {own["trial_id"]: Trial.from_state(own) for own in saved["trials"]}
        running = [name for name, trial in oracle.trials.items() if trial.status == "RUNNING"]
        oracle.set_state(saved["oracle"] | {"ongoing_trials": {}, "retry_queue": running})
