"""How far an answer may be from the reference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}


def worst_error(actual: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]]) -> float:
    """The largest relative L2 error of any output: infinite for a wrong shape or a NaN."""
    worst = 0.0
    for got, want in zip(actual, expected, strict=True):
        if got.shape != want.shape:
            return math.inf
        difference = np.subtract(got, want, dtype=np.float64)
        error = float(np.linalg.norm(difference) / max(float(np.linalg.norm(want)), 1e-30))
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst
