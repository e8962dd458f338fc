"""What training promises: repeatable, blind to the test facts, and safe to stop."""

import errno
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import random_facts

import kge_keras
from kge_keras import Committee, ComplEx, UserError, load_graph
from kge_keras.recipes import Stage, load_recipe
from kge_keras.run import learning
from kge_keras.run.folder import RunFolder
from kge_keras.run.measures import Measures
from kge_keras.tasks.calibration import to_arrays
from kge_keras.training.loop import Trainer
from kge_keras.training.monitor import Monitor

FACTS = random_facts(0, 30, 3, 600)
PIPELINE = Path(__file__).parents[1] / "pipelines" / "train.py"


def trainer(**stage):
    stage = Stage(batch_size=4, group_size=2, optimizer="adam", decay=True, **stage)
    return Trainer(Committee([ComplEx(30, 3, 4, seed=0)]), FACTS, 30, stage)


def parameters(run):
    return [*run.committee.get_weights(), *to_arrays(run.calibration).values()]


def test_early_stopping_keeps_the_best_epoch():
    own, seen, scores = trainer(epochs=9, checks=9, patience=2), [], iter([0.1, 0.5, 0.4, 0.5, 0.9])

    def validate():
        seen.append(own.committee.get_weights())
        return next(scores), {}

    assert own.run("stage", validate, Monitor()).best_epoch == 2
    assert len(seen) == 4
    np.testing.assert_equal(own.committee.get_weights(), seen[1])


def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(UserError, match=r"complex stopped in epoch 1.*learning_rate below 1e\+30"):
        trainer(epochs=3, learning_rate=1e30).run("stage", None, Monitor())


def test_an_interrupt_in_mid_epoch_loses_nothing(tmp_path):
    whole, stopped, resumed = (trainer(epochs=3) for _ in range(3))
    whole.run("stage", None, Monitor())
    train_steps, calls = stopped._steps, iter(range(3))

    def interrupted(*stack):
        loss = train_steps(*stack)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return loss

    stopped._steps = interrupted
    with pytest.raises(KeyboardInterrupt):
        stopped.run("stage", None, Monitor(), tmp_path / "stage.npz")
    assert stopped.position[0] == 1 and stopped.position[1] > 0
    resumed.run("stage", None, Monitor(), tmp_path / "stage.npz")
    np.testing.assert_equal(resumed.committee.get_weights(), whole.committee.get_weights())


def test_a_run_that_is_interrupted_then_killed_ends_like_an_undisturbed_one(
    tmp_path, run, facts, quick
):
    facts.to_csv(tmp_path / "facts.tsv", sep="\t", index=False)
    # A job in the background passes on that it ignores Ctrl-C. `preexec_fn` could undo that, but
    # it forks this process, where gRPC's threads may then abort.
    heeding = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    heeding += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    command = [sys.executable, "-c", heeding, PIPELINE, "--data", "facts.tsv", "--out", "run"]
    command += [f"--set={key}={value}" for key, value in quick.items()]
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}

    def start(*more):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*command, *more], cwd=tmp_path, env=environment, **pipes)

    def stop(process, once_there, how):
        while not (tmp_path / "run" / once_there).exists():
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        process.send_signal(how)
        return process.communicate()[1]

    message = stop(first := start(), "checkpoints/transe.npz", signal.SIGINT)
    assert first.returncode == 130
    assert "--out run --resume" in message and "Traceback" not in message
    stop(start("--resume"), "checkpoints/transe_all_facts.npz", signal.SIGKILL)
    with pytest.raises(UserError, match="has not finished"):
        kge_keras.load(tmp_path / "run")

    out, err = (last := start("--resume")).communicate()
    assert last.returncode == 0, err
    assert "WARNING" not in err and "oneDNN" not in err
    assert "committee" in out and "Most probable missing facts" in out
    assert (tmp_path / "saved_models" / "facts" / "1" / "saved_model.pb").is_file()
    resumed = kge_keras.load(tmp_path / "run")
    assert resumed.metrics == run.metrics
    np.testing.assert_equal(parameters(resumed), parameters(run))


def test_a_folder_is_guarded(tmp_path, facts):
    graph, recipe, folder = load_graph(facts), load_recipe(), RunFolder(tmp_path / "run")

    def refused(message, graph=graph, recipe=recipe, resume=True, folder=folder):
        with pytest.raises(UserError, match=message), folder.writing(graph, recipe, None, resume):
            pass

    refused("not a run folder")
    with pytest.raises(ZeroDivisionError), folder.writing(graph, recipe, None, False):
        refused("Another process")
        raise ZeroDivisionError
    refused("--resume", resume=False)
    refused("the train data", graph=replace(graph, train=graph.train[1:]))
    refused("max_hops: 3 -> 1", recipe=replace(recipe, max_hops=1))
    refused("not empty", resume=False, folder=RunFolder(tmp_path))


def test_a_full_disk_is_named_and_the_checkpoint_survives(tmp_path, monkeypatch):
    own, path = trainer(epochs=1), tmp_path / "stage.npz"
    own._save(path)
    before = path.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match=r"stage\.npz: No space left"):
        own.run("stage", None, Monitor(), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@pytest.mark.usefixtures("no_export")
def test_other_test_facts_change_nothing_that_is_learned(tmp_path, facts, quick):
    graph = load_graph(
        pd.concat([facts, pd.DataFrame([["~new", "speaks", "language 0"]], columns=facts.columns)])
    )
    newcomer = graph.train[:, 0] == graph.entities.id("~new")
    graph = replace(graph, train=graph.train[~newcomer], drawn=())
    assert graph.num_trained_entities == len(graph.entities) - 1
    others = random_facts(0, len(graph.entities), len(graph.relations), 25)
    settings = quick | {"members": "complex", "finetuning.epochs": 1}
    first, second = (
        kge_keras.train(
            replace(graph, test=test),
            settings=settings,
            out=tmp_path / str(number),
            export_dir=tmp_path / "model",
            verbose=False,
        )
        for number, test in enumerate([graph.test, others])
    )
    assert first.metrics["test"] != second.metrics["test"]
    np.testing.assert_equal(parameters(first), parameters(second))

    measured = first.evaluate()
    assert measured["test"] == first.metrics["test"]
    hidden = replace(graph, test=graph.test[:0])
    listed = kge_keras.Run(hidden, first.committee, first.calibration).complete(len(graph.test))
    true = listed.merge(first.graph.labelled(graph.test))
    assert measured["completion"]["precision"] == len(true) / len(listed) > 0


def test_the_paper_recipe_trains_a_graph_too_small_to_hold_anything_out(tmp_path):
    facts = pd.DataFrame([["a", "r", "b"], ["c", "r", "d"]], columns=["head", "relation", "tail"])
    settings = {"pretraining.epochs": 2, "finetuning.epochs": 1, "pretraining.dim": 4}
    run = kge_keras.train(
        facts, "paper", settings, out=tmp_path / "run", export_dir=tmp_path / "model"
    )
    assert "test" not in run.metrics
    assert "accuracy was not measured" in " ".join(run.metrics["notes"])
    assert sorted(run.completions["head"] + run.completions["tail"]) == ["ad", "cb"]
    assert (run.committee.ensemble_weights.numpy() == [1, 1, 0]).all()


@pytest.mark.usefixtures("no_export")
def test_a_folder_without_valid_loses_no_facts_and_is_measured_as_it_ends(tmp_path, facts, quick):
    (data := tmp_path / "data").mkdir()
    test = facts[5::9]
    facts.drop(test.index).to_csv(data / "train.csv", index=False)
    test.to_csv(data / "test.csv", index=False)
    options = {"out": tmp_path / "run", "export_dir": tmp_path / "model", "verbose": False}
    run = kge_keras.train(data, settings=quick | {"members": "complex"}, **options)
    assert len(run.graph.valid) > 30
    learned = run.graph.labelled(run.committee.members[-1].facts.triples())
    assert len(learned) == len(facts) - len(test) and learned.merge(test).empty
    direct = kge_keras.evaluate(run.committee, run.graph.test, run.graph.facts)
    for found in (run.metrics, kge_keras.load(run.path).evaluate()):
        assert found["valid"] == run.metrics["valid"]
        assert found["test"]["committee"]["filtered"]["average"] == pytest.approx(
            direct["committee"]["filtered"]["average"], abs=1e-3
        )


def test_a_member_that_takes_over_is_named(run):
    def notes(committee):
        return " ".join(learning._caveats(run.graph, Measures(run.graph, committee), False, False))

    committee = Committee(run.committee.members)
    assert "all the weight" not in notes(committee)
    committee.ensemble_weights.assign(committee.ensemble_weights * np.float32([[0], [1], [0]]))
    assert "complex alone ranked" in notes(committee)
