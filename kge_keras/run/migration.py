"""Reads what earlier formats of a run stored, so that it answers as it did.

The layers of `model.keras` migrate as they load, since that file also stands alone.
"""

import numpy as np

from kge_keras.ranking.answers import KNOTS, Calibration
from kge_keras.ranking.calibration import schema_coefficients

CERTAIN = 30.0  # log-odds that round to a probability of 1


def calibration_of_format_1(arrays: list[np.ndarray]) -> Calibration:
    """It had seven arrays in order, one threshold and no schema, and took every question to have
    an answer."""
    unused = {name: 0 * own for name, own in schema_coefficients(len(arrays[1])).items()}
    unused["answerable"][:, 0], unused["linked"] = CERTAIN, np.array(1e30, np.float32)
    names = ("sharpness", "verdict", "threshold", "missing", "review", "ceiling", "relation")
    stored = dict(zip(names, arrays, strict=True))
    stored["threshold"] = np.full(len(stored["verdict"]), stored["threshold"])
    return Calibration(**stored, curve=KNOTS, **unused)
