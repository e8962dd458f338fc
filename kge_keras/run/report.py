"""A run on one page, which needs no script and no other file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from kge_keras.graph import Graph
from kge_keras.io.storage import save_text
from kge_keras.run.margins import figure, meaningful

MAX_ROWS = 100  # of facts or relations, so that the page stays small on any graph
LABEL_GAP = 0.055  # of a chart's height: one line of text


def write_report(graph: Graph, metrics: dict, completions: pd.DataFrame, path: Path) -> None:
    """Write the page. Whatever `metrics` lacks, because it could not be measured, is left out."""
    metrics = meaningful(metrics)
    environment = Environment(
        loader=PackageLoader(__package__, "."),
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
        facts=completions.head(MAX_ROWS).to_dict("records"),
        listed=len(completions),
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
