"""What is measured of a model, before it has seen the facts that it is measured on."""

from typing import Any

import numpy as np
import pandas as pd

from kge_keras.committee import Committee
from kge_keras.graph import Graph
from kge_keras.graph.corruption import Corrupter
from kge_keras.members import FactIndex
from kge_keras.progress import progress_bar
from kge_keras.ranking.answers import Calibration
from kge_keras.ranking.evaluation import Evaluator, Ranks, summarize
from kge_keras.ranking.scan import affordable_facts
from kge_keras.run.completer import Completer
from kge_keras.run.margins import Z, margin
from kge_keras.slots import TRIPLE

MAX_SCORES = 2 * 10**9  # ranked for a split: beyond that, a sample of its facts is measured
MAX_VERDICTS, BRIEF_FACTS = 4000, 500
LISTED = 1000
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
        self.index = FactIndex.of(graph.facts, len(graph.entities), len(graph.relations))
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
        """Metrics for each split, and for each relation of the test split."""
        found: dict[str, Any] = {}
        total = 2 * sum(map(len, self.splits.values()))
        with progress_bar("evaluating", total, "questions", self.verbose) as bar:
            for name, facts in self.splits.items():
                ranks = self._evaluator.ranks(facts, bar)
                found[name] = summarize(ranks)
        if "test" in self.splits:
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

    def probabilities(self, calibration: Calibration, max_scores: float) -> dict[str, Any]:
        """How verdicts and completions fare with the test facts hidden from them.

        With `max_scores` 0, completion is left out.
        """
        graph = self.graph
        if not len(graph.test):
            return {}
        known = np.concatenate([graph.train, graph.valid])
        predictor = Completer(
            graph, self.committee, calibration, known, self.verbose, self._trained
        )
        true, rng = self.splits["test"][: self._verdicts], np.random.default_rng(0)
        false = rng.permutation(graph.test_negatives)[: len(true)]
        covered = predictor.candidates.cover(graph.test)
        found: dict[str, Any] = {
            "coverage": float(covered.mean()),
            "coverage_margin": margin(covered),
        }
        if len(
            false := false if len(false) else Corrupter(graph, graph.facts, rng).plausible(true)
        ):
            judged = predictor.judge(np.concatenate([true, false]))
            found["classification"] = {
                "negatives": "given" if len(graph.test_negatives) else "generated",
                **classification(judged[: len(true)], judged[len(true) :]),
            }
        if max_scores:
            found["completion"] = self._completion(predictor, max_scores)
        return found

    def _completion(self, predictor: Completer, max_scores: float) -> dict[str, Any]:
        best = predictor.most_probable(min(LISTED, len(self.graph.test)), max_scores=max_scores)
        heads, relations, tails = best[TRIPLE].to_numpy().T
        hits = self.index.contains(heads, 2 * relations, tails).numpy()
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
    both = pd.concat([true.assign(truth=True), false.assign(truth=False)], ignore_index=True)
    weight = np.where(both["truth"], 0.5 / len(true), 0.5 / len(false))
    bins = np.minimum(both["probability"] * BINS, BINS - 1).astype(int)
    sums = (
        both[["probability", "truth"]].mul(weight, axis=0).assign(share=weight).groupby(bins).sum()
    )
    is_right = (both["verdict"] == both["truth"]).to_numpy(bool)
    gaps = (weight * (both["probability"] - both["truth"])).to_numpy(float)
    draws = np.random.default_rng(0).poisson(size=(RESAMPLES, len(both)))
    errors = [np.abs(np.bincount(bins, gaps * draw)).sum() for draw in draws]
    return {
        "accuracy": float(weight @ is_right),
        "accuracy_margin": margin(is_right),
        "expected_calibration_error_margin": float(Z * np.std(errors)),
        "expected_calibration_error": float((sums["probability"] - sums["truth"]).abs().sum()),
        "reliability": [
            {"probability": p / share, "true": truth / share, "share": share}
            for p, truth, share in sums.to_numpy(float).tolist()
        ],
    }
