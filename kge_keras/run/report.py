"""A run on one page, which needs no server and no other file."""

import hashlib
import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from kge_keras.graph import Graph
from kge_keras.io.decisions import SAME_AS
from kge_keras.io.storage import save_text
from kge_keras.run.margins import figure, meaningful
from kge_keras.run.review import Review

MAX_ROWS = 100  # of relations, so that the page stays small on any graph
LABEL_GAP = 0.055  # of a chart's height: one line of text


def write_report(
    graph: Graph, metrics: dict, completions: pd.DataFrame, review: Review, path: Path
) -> None:
    """Write the page. Whatever `metrics` lacks, because it could not be measured, is left out."""
    metrics = meaningful(metrics)
    environment = Environment(
        loader=PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "grouped": "{:,}".format,
        "percent": "{:.1%}".format,
        # A tiny sample must not read as 0%, nor a nearly whole one as 100%.
        "sample": lambda share: f"{100 * min(share, 0.999):.3g}%",
        "spread": _spread,
        "figure": figure,
    }
    page = environment.get_template("report.html").render(
        graph=graph,
        metrics=metrics,
        members=list(metrics["correlation"]),
        lists=review.lists(graph),
        same_as=SAME_AS,
        folder=shlex.quote(str(path.parent)),
        # The browser keeps decisions under this, so that another graph's page starts with none.
        fingerprint=hashlib.sha256(json.dumps(graph.digests()).encode()).hexdigest()[:16],
        completed=len(completions),
        searched=completions.attrs.get("share", 1),
        tested=_commonest(graph, metrics.get("by_relation", {})),
        weighed=_commonest(graph, metrics.get("influence", {})),
    )
    save_text(path, page)


def _commonest(graph: Graph, by_label: dict[str, Any]) -> list[tuple[str, Any]]:
    """The display name and the entry of the relations that have the most facts."""
    ids = np.argsort(-np.bincount(graph.facts[:, 1]), kind="stable")
    pairs = zip(graph.relations.labels[ids], graph.relations.display(ids), strict=True)
    return [(name, by_label[label]) for label, name in pairs if label in by_label][:MAX_ROWS]


def _spread(heights: list[float]) -> list[float]:
    """Heights from 0 to 1, moved apart until labels placed there do not overlap."""
    placed, ceiling = list(heights), 1.0
    for done, i in enumerate(sorted(range(len(heights)), key=lambda i: -heights[i]), 1):
        placed[i] = max(min(heights[i], ceiling), LABEL_GAP * (len(heights) - done))
        ceiling = placed[i] - LABEL_GAP
    return placed
