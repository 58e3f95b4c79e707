"""Compares an output with its golden. Needs no OpenCL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def mismatch(actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float) -> str | None:
    """Describes the worst element out of tolerance, if any. NaN and infinity match only themselves."""
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, expected {expected.shape}"
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        error, allowed = np.abs(got - wanted), atol + rtol * np.abs(wanted)
        close = np.isfinite(error) & (error <= allowed) & (allowed > 0)
        wrong = ~(close | (actual == expected) | (np.isnan(got) & np.isnan(wanted)))
        if not wrong.any():
            return None
        excess = np.where(wrong, np.nan_to_num(error - allowed, nan=np.inf), -np.inf)
    worst = tuple(int(axis) for axis in np.unravel_index(excess.argmax(), excess.shape))
    return (
        f"differs in {wrong.sum()} of {wrong.size} elements, most at {list(worst)}: "
        f"{actual[worst]!s}, expected {expected[worst]!s} ± {allowed[worst]:.3g}"
    )
