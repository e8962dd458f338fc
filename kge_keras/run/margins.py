"""How far a measured figure may be off. No TensorFlow here."""

from typing import Any

import numpy as np

from kge_keras.graph.splits import MIN_MEASURED

Z = 1.96  # standard errors in a margin of 95%


def margin(values: np.ndarray) -> float:
    """Of the mean of values from 0 to 1. Agresti and Coull's four extra values keep a few equal
    ones from looking certain."""
    padded = np.append(values, [0, 0, 1, 1])
    shift = abs(padded.mean() - np.mean(values)) if len(values) else 0
    return float(Z * padded.std() / len(padded) ** 0.5 + shift)


def figure(table: dict[str, Any], key: str, style: str = ".3f") -> str:
    """A figure as text, with its margin. The metrics of format 1 have none."""
    return " ± ".join(format(table[own], style) for own in (key, f"{key}_margin") if own in table)


def num_tested(metrics: dict[str, Any]) -> int:
    return sum(own["facts"] for own in metrics.get("by_relation", {}).values())


def meaningful(metrics: dict[str, Any]) -> dict[str, Any]:
    """The metrics to show: none from the test facts if those were too few."""
    if not 0 < (count := num_tested(metrics)) < MIN_MEASURED:
        return metrics
    hidden = ("test", "by_relation", "coverage", "classification", "completion")
    note = f"Accuracy is not shown: {count} test facts are too few to measure it."
    shown = {key: own for key, own in metrics.items() if key not in hidden}
    return shown | {"notes": [note, *metrics["notes"]]}
