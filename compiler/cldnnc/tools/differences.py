"""The worst elements of outputs that do not match, for a failing test to show."""

from collections.abc import Iterator, Mapping

import numpy as np

from cldnnc.common.text import table
from cldnnc.ir.dtypes import Array
from cldnnrt.compare import mismatch

_SHOWN = 8
Tolerance = float | Mapping[str, float]


def differences(
    actual: Mapping[str, Array], expected: Mapping[str, Array], rtol: Tolerance, atol: Tolerance
) -> list[str]:
    """No lines if they match. Integers must be equal, unless a tolerance names them."""
    if actual.keys() != expected.keys():
        return [f"the outputs are {list(actual)}, but the file has {list(expected)}"]

    def of(tolerance: Tolerance, name: str) -> float:
        if isinstance(tolerance, Mapping):
            return tolerance.get(name, 0.0)
        return tolerance if actual[name].dtype.kind == "f" else 0.0

    lines = []
    for name in actual:
        pair, limits = (actual[name], expected[name]), (of(rtol, name), of(atol, name))
        if summary := mismatch(*pair, *limits):
            lines.append(f"output {name!r} {summary}")
            if actual[name].shape == expected[name].shape:
                header = ("index", "actual", "expected", "error", "allowed")
                lines += [f"  {line}" for line in table(header, _worst(*pair, *limits), right=range(1, 5))]
    return lines


def _worst(actual: Array, expected: Array, rtol: float, atol: float) -> Iterator[tuple[object, ...]]:
    got, wanted = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        error, allowed = np.abs(got - wanted), atol + rtol * np.abs(wanted)
        same = (actual == expected) | (np.isnan(got) & np.isnan(wanted))
        excess = np.where(same, -np.inf, np.nan_to_num(error - allowed, nan=np.inf))
    for flat in np.argsort(-excess, axis=None, kind="stable")[:_SHOWN]:
        at = np.unravel_index(flat, actual.shape)
        if excess[at] > 0:
            yield list(map(int, at)), actual[at], expected[at], f"{error[at]:.3g}", f"{allowed[at]:.3g}"
