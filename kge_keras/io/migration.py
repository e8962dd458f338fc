"""Reads what format 1 stored, so that it answers as it did. No other module knows that format."""

from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# Format 1 took every question to lack answers, and any number. An update starts these anew.
STAND_INS = ("answerable/bias", "linked/odds", "lacking/bias", "lacking/answers")
SURE = np.float32(1e30)
EVIDENCE = ["share", "rank", "answered", "answers", "gap"]


def graph_text(text: dict[str, Any]) -> dict[str, Any]:
    """`graph.json` had "split_by_seed", and a run folded in both splits or neither."""
    lacking = {"mapping": {}, "prefixes": {}, "attributes": 0, "decisions": None}
    return lacking | {"drawn": ["valid", "test"] * text.get("split_by_seed", 0)} | text


def graph_arrays(stored: Arrays) -> Arrays:
    """Facts had no weights."""
    return {"weighted": np.empty((0, 3), np.int32), "weights": np.empty(0, np.float32)} | stored


def variables(layer: Any, stored: Arrays) -> list[tuple[Any, Arrays]]:
    """Which layers get the variables that a `.keras` file holds under this one."""
    if not stored:  # those of a new kind of layer stay as they are
        return []
    if hasattr(layer, "encoder"):  # an embedding held its two tables itself
        return [(layer.encoder, {"0": stored["0"]}), (layer.relations, {"0": stored["1"]})]
    if hasattr(layer, "feature_weights"):  # the schema's features had no weights, and now have 0
        weights = stored[last := max(stored)]
        stored[last] = np.pad(weights, ((0, 0), (0, len(layer.FEATURES) - weights.shape[1])))
    return [(layer, stored)]


def without_stand_ins(arrays: Arrays) -> Arrays:
    return {key: own for key, own in arrays.items() if key not in STAND_INS or own[0] != SURE}


def calibration(stored: Arrays, members: list) -> Arrays:
    """It was seven arrays in order, and is now one for each "regression/coefficient"."""
    if "arr_0" not in stored:
        return stored
    temperature, verdict, threshold, missing, review, ceiling, relation = stored.values()
    side = [*EVIDENCE, *(f"vote_{member.name}" for member in members)]
    both = [f"{end}_{name}" for end in ("tail", "head") for name in side]
    counts = [f"{end}_{name}" for end in ("tail", "head") for name in ("answered", "answers")]
    scores = [f"score_{member.name}" for member in members if member.has_vectors]
    missing = np.column_stack([np.exp(missing[:, 0]), missing[:, 1:]])
    ceiling = np.clip(float(ceiling), 1e-12, 1 - 1e-12)
    models = {
        "softmax": (["inverse_temperature"], temperature[:, None]),
        "verdict": (["bias", *both, *(f"{name}_curved" for name in both)], verdict),
        "threshold": (["probability"], np.full((len(verdict), 1), threshold)),
        "missing": (["slope", "bias", "degree", *EVIDENCE[2:]], missing),
        "rerank": (["bias", "first", *EVIDENCE], review),
        "curve": (["ceiling"], np.array([[np.log(ceiling / (1 - ceiling))]])),
        "relation": (scores + counts, relation[None]),
    }
    named = {
        f"{model}/{name}": column
        for model, (names, values) in models.items()
        for name, column in zip(names, values.T, strict=True)
    }
    return named | {key: np.full(len(temperature), SURE) for key in STAND_INS}
