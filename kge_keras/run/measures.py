"""What is measured of a model, before it has seen the facts that it is measured on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kge_keras.graph import Graph, is_among, questions
from kge_keras.graph.corruption import Corrupter
from kge_keras.io.cells import TRIPLE
from kge_keras.io.progress import progress_bar
from kge_keras.model import Committee, FactIndex
from kge_keras.run.margins import Z, margin
from kge_keras.scoring import Index, affordable_facts
from kge_keras.scoring.evaluation import Evaluator, Ranks, summarize
from kge_keras.tasks.classify import classify
from kge_keras.tasks.complete import Completer, Options
from kge_keras.tasks.knowledge import Calibration, Knowledge
from kge_keras.tasks.predict import best_answers

MAX_SCORES = 2 * 10**9  # ranked for a split: beyond that, a sample of its facts is measured
MAX_VERDICTS, BRIEF_FACTS = 4000, 500
LISTED = 1000
COMPARED = 250  # facts whose questions are answered both exactly and by retrieval
BINS = 10  # of probability, for the calibration error
RESAMPLES = 100  # for its margin


class Measures:
    """Ranking, verdicts and completion, on the held-out facts of a graph.

    `brief` takes small samples for everything but the test facts' ranks. A committee that is
    `folded` has learned the graph's drawn splits, so it is not measured on those.
    """

    def __init__(
        self,
        graph: Graph,
        committee: Committee,
        verbose: bool = False,
        brief: bool = False,
        folded: bool = False,
    ) -> None:
        self.graph, self.committee, self.verbose = graph, committee, verbose
        self._trained = graph.learned if folded else graph.train
        self.index = FactIndex.of(graph.facts, *graph.sizes)
        self._evaluator = Evaluator(committee, self.index)
        most = affordable_facts(len(graph.entities), MAX_SCORES, 500)
        self._verdicts = BRIEF_FACTS if brief else MAX_VERDICTS
        limits = {"valid": BRIEF_FACTS if brief else most, "test": most}
        self.splits = {
            name: np.random.default_rng(0).permutation(facts)[: limits[name]]
            for name, facts in (("valid", graph.valid), ("test", graph.test))
            if len(facts) and not (folded and name in graph.drawn)
        }

    def ranking(self) -> dict[str, Any]:
        """Metrics for each split, and for each relation of the test split.

        `ranks` has the test facts and the committee's ranks, as arrays.
        """
        found: dict[str, Any] = {}
        total = 2 * sum(map(len, self.splits.values()))
        with progress_bar("evaluating", total, "questions", self.verbose) as bar:
            for name, facts in self.splits.items():
                ranks = self._evaluator.ranks(facts, bar)
                found[name] = summarize(ranks)
        if "test" in self.splits:
            found["ranks"] = {"facts": self.splits["test"], **ranks["committee"]}
            found["margins"] = _margins(ranks)
            relations = self.splits["test"][:, 1]
            found["by_relation"] = {
                self.graph.relations.labels[relation]: {
                    "facts": int(count),
                    **summarize(ranks, np.flatnonzero(relations == relation)),
                }
                for relation, count in zip(*np.unique(relations, return_counts=True), strict=True)
            }
        return found

    def probabilities(
        self, calibration: Calibration, max_scores: float, index: Index | None = None
    ) -> dict[str, Any]:
        """How verdicts and completions fare with the test facts hidden from them.

        With `max_scores` 0, completion is left out.
        """
        graph = self.graph
        if not len(graph.test):
            return {}
        known = np.concatenate([graph.train, graph.valid])
        is_hidden = is_among(graph.retracted, graph.test_negatives, *graph.sizes)
        graph = replace(graph, retracted=graph.retracted[~is_hidden])
        knowledge = Knowledge.of(graph, self.committee, calibration, known, self._trained)
        knowledge = knowledge.retrieving(index)
        completer, rng = Completer(knowledge, known, self.verbose), np.random.default_rng(0)
        covered = completer.candidates.cover(graph.test)
        true = self.splits["test"][: self._verdicts]
        found: dict = {"coverage": float(covered.mean()), "coverage_margin": margin(covered)}
        false = rng.permutation(graph.test_negatives)[: len(true)]
        false = false if len(false) else Corrupter(graph, graph.facts, rng).plausible(true)
        if len(false):
            both = np.concatenate([true, false], dtype=np.int32)
            columns = classify(knowledge, both, knowledge.scan_evidence(questions(both)))
            judged = pd.DataFrame({name: own.numpy() for name, own in columns.items()})
            found["classification"] = {
                "negatives": "given" if len(graph.test_negatives) else "generated",
                **classification(judged[: len(true)], judged[len(true) :]),
            }
        if max_scores:
            found["completion"] = self._completion(completer, max_scores)
        return found

    def _completion(self, completer: Completer, max_scores: float) -> dict[str, Any]:
        options = Options(min(LISTED, len(self.graph.test)), max_scores=max_scores)
        best = completer.most_probable(options)
        hits = self.index.holds(best[TRIPLE].to_numpy()).numpy()
        chances = best["probability"]
        if "test" in self.graph.drawn:
            # These are for a list with only the next batch to find, and here there are two.
            chances = chances / (1 + chances)
        return {
            "listed": len(best),
            "share_searched": best.attrs["share"],
            "precision": float(hits.sum() / max(1, len(best))),
            "precision_margin": margin(hits),
            "mean_probability": float(chances.sum() / max(1, len(best))),
        }


def retrieval_loss(knowledge: Knowledge) -> dict[str, float]:
    """What retrieving changes in the best ten answers to questions like those of the facts: the
    share of them that it finds, that share by probability, and how far the first one's moves."""
    graph = knowledge.graph
    facts = graph.valid if len(graph.valid) else graph.train
    asked = questions(facts[np.random.default_rng(0).permutation(len(facts))[:COMPARED]])[:, :2]

    def best(own: Knowledge) -> tuple[np.ndarray, np.ndarray]:
        found = own.scan(lambda block: best_answers(own, block, 10))(asked)
        return found["ids"], np.exp(found["shares"]) * (found["ids"] >= 0)

    (ids, shares), (found, estimates) = best(knowledge.exact), best(knowledge)
    is_found = (ids[:, :, None] == found[:, None]).any(axis=2)
    return {
        "questions": len(asked),
        "top_10": float(is_found[ids >= 0].mean()),
        "top_10_by_probability": float((shares * is_found).sum() / shares.sum()),
        "probability_error": float(np.abs(estimates - shares)[:, 0].mean()),
    }


def _margins(ranks: Ranks) -> dict[str, dict[str, float]]:
    """Of the committee's averages. A fact's two questions go together, so each fact counts once."""
    return {
        setting: {
            "mrr": margin(np.mean(1 / own, axis=0)),
            **{f"hits@{k}": margin(np.mean(own <= k, axis=0)) for k in range(1, 11)},
        }
        for setting, own in ranks["committee"].items()
    }


def classification(true: pd.DataFrame, false: pd.DataFrame) -> dict[str, Any]:
    """Accuracy and calibration of the verdicts on true and false triples, at even odds."""
    both, truth = pd.concat([true, false]), np.arange(len(true) + len(false)) < len(true)
    chance, is_right = both["probability"].to_numpy(float), both["verdict"].to_numpy() == truth
    weight = np.where(truth, 0.5 / len(true), 0.5 / len(false))
    bins = np.minimum(chance * BINS, BINS - 1).astype(int)
    sums = zip(*(np.bincount(bins, weight * own) for own in (chance, truth, 1)), strict=True)
    draws = [1, *np.random.default_rng(0).poisson(size=(RESAMPLES, len(both)))]
    error, *errors = (abs(np.bincount(bins, weight * (chance - truth) * n)).sum() for n in draws)
    return {
        "accuracy": float(weight @ is_right),
        "accuracy_margin": margin(is_right),
        "expected_calibration_error": float(error),
        "expected_calibration_error_margin": float(Z * np.std(errors)),
        "reliability": [{"probability": p / n, "true": t / n, "share": n} for p, t, n in sums if n],
    }
