"""How far a correct device may be from the reference, judged by the spread of the trials."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnnc.goldens.trials import Trials
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.reference.expressions import Values

# The least tolerance, relative to an output's size.
_SINGLE_FLOOR, _HALF_FLOOR = 2e-5, 2e-3
# Approximations of exp, erf and the like err by this much of their largest value, also near zero.
_APPROXIMATION = 1e-6
_HALF_SUBNORMAL = 2.0**-23
_SINGLE_UNDERFLOW = 1e-30


@dataclass(frozen=True)
class Reference:
    """An element passes when |actual - values| <= atol + rtol * |values|."""

    values: Array
    rtol: float
    atol: float


def reference_outputs(
    graph: Graph, inputs: Mapping[str, Array], precision: str, sizes: Values | None = None
) -> dict[str, Reference]:
    trials, is_half = Trials(graph, inputs, precision, sizes), in_half_precision(graph, precision)
    deque(trials.steps(), maxlen=0)

    def of(output: Tensor) -> Reference:
        values, spread = np.array(trials.value(output), order="C"), trials.spread(output)
        return Reference(values, *tolerance(values, trials.safety * np.nan_to_num(spread, posinf=0), is_half))

    return {name: of(output) for name, output in graph.outputs.items()}


def in_half_precision(graph: Graph, precision: str) -> bool:
    return precision != "native" or any(node.output.dtype is DType.f16 for node in graph.nodes)


def tolerance(values: Array, margin: Array, is_half: bool) -> tuple[float, float]:
    """`rtol` and `atol`: the tighter of a mostly absolute and a mostly relative pair that cover `margin`."""
    if values.dtype.kind != "f":
        return 0.0, max(float(margin.max(initial=0)) - 2, 0)
    floor = _HALF_FLOOR if is_half else _SINGLE_FLOOR
    finite = np.isfinite(values)
    sizes, margins = np.abs(values[finite], dtype=np.float64), margin[finite].astype(np.float64)
    if not sizes.size:
        return floor, 0.0
    least = _APPROXIMATION * sizes.max() + (_HALF_SUBNORMAL if is_half else 0)
    # The median, since a few masked elements of -1e9 must not excuse the others.
    absolute = floor * np.median(sizes) + max((margins - floor * sizes).max(), 0) + min(least, floor)
    choices = [(floor, absolute)]
    if is_softmax := _sums_to_one(values):  # its small values are as exact, and say as much, as the large
        least = _HALF_SUBNORMAL if is_half else _SINGLE_UNDERFLOW
    if is_softmax or values[finite].min() > 0:
        choices.append((floor + max(((margins - least) / np.maximum(sizes, least)).max(), 0), least))
    with np.errstate(divide="ignore"):
        rtol, atol = min(choices, key=lambda pair: np.log(pair[1] + pair[0] * sizes).mean())
    return _rounded_up(rtol), _rounded_up(atol)


def _sums_to_one(values: Array) -> bool:
    """Along some axis. Two values may be `p` and `1 - p`, of which the smaller is not exact."""
    along = (axis for axis, extent in enumerate(values.shape) if extent > 2)
    return bool(values.min() >= 0) and any(
        np.allclose(values.sum(axis, np.float64), 1, rtol=0, atol=2e-3) for axis in along
    )


def _rounded_up(number: float) -> float:
    """To two digits, which reads well."""
    if number <= 0:
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(number)) - 1)
    return float(f"{math.ceil(number / unit - 1e-9) * unit:.2g}")
