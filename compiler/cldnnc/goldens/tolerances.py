"""How far a correct device may be from the reference.

No fixed figure suits both a well-behaved output and a softmax of large logits. So the reference runs again
with every result rounded at random, more coarsely than the device rounds, and the spread of the outputs
shows how the graph amplifies rounding.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cldnnc import reference
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node

# Significant bits that the trials keep. Long f32 sums lose some of the 24.
_SINGLE_BITS, _HALF_BITS = 19, 10
# The least tolerance, relative to an output's size.
_SINGLE_FLOOR, _HALF_FLOOR = 2e-5, 2e-3
# Approximations of exp, erf and the like err by this much of their largest value, also near zero.
_APPROXIMATION = 1e-6
_HALF_SUBNORMAL = 2.0**-23
_SINGLE_UNDERFLOW = 1e-30
_WINOGRAD_ERROR = 0.6  # in units of the last bit that is kept
_SAFETY = 3
_FEWEST_TRIALS, _MOST_TRIALS = 2, 8
_FEWEST_READINGS = 5  # of one output's elements over all trials, since a few may be close by chance
_TRIAL_ELEMENTS = 1 << 26  # that all trials together may compute, beyond the fewest


@dataclass(frozen=True)
class Reference:
    """An element passes when |actual - values| <= atol + rtol * |values|."""

    values: Array
    rtol: float
    atol: float


def reference_outputs(graph: Graph, inputs: Mapping[str, Array], precision: str) -> dict[str, Reference]:
    return estimate_tolerances(graph, inputs, reference.run(graph, inputs), precision)


def estimate_tolerances(
    graph: Graph, inputs: Mapping[str, Array], exact: Mapping[str, Array], precision: str
) -> dict[str, Reference]:
    """`exact` is what the reference makes of `inputs`."""
    spreads = {name: np.zeros(values.shape) for name, values in exact.items()}
    affordable = _TRIAL_ELEMENTS // (1 + sum(node.output.size for node in graph.nodes))
    needed = [math.ceil(_FEWEST_READINGS / values.size) for values in exact.values() if values.size]
    for seed in range(min(max(affordable, _FEWEST_TRIALS, *needed), _MOST_TRIALS)):
        rounding = _Rounding(graph, _SINGLE_BITS if precision == "native" else _HALF_BITS, seed)
        noisy = {name: rounding.coarsened(values) for name, values in inputs.items()}
        for name, values in reference.Interpreter(graph, rounding.evaluate).run(noisy).items():
            if values.shape == exact[name].shape:
                with np.errstate(invalid="ignore"):
                    distance = np.abs(values.astype(np.float64) - exact[name])
                spreads[name] = np.maximum(spreads[name], np.nan_to_num(distance, posinf=0))
    is_half = precision != "native" or any(node.output.dtype is DType.f16 for node in graph.nodes)
    return {name: with_tolerance(values, spreads[name], is_half) for name, values in exact.items()}


def with_tolerance(values: Array, spread: Array, is_half: bool) -> Reference:
    """The tighter of a mostly absolute and a mostly relative tolerance that cover `spread` safely."""
    if values.dtype.kind != "f":
        return Reference(values, 0.0, float(spread.max(initial=0)))
    floor = _HALF_FLOOR if is_half else _SINGLE_FLOOR
    finite = np.isfinite(values)
    sizes, margins = np.abs(values[finite], dtype=np.float64), _SAFETY * spread[finite]
    if not sizes.size:
        return Reference(values, floor, 0.0)
    least = _APPROXIMATION * sizes.max() + (_HALF_SUBNORMAL if is_half else 0)
    # The median, since a few masked elements of -1e9 must not excuse the others.
    choices = [
        (floor, floor * np.median(sizes) + max((margins - floor * sizes).max(), 0) + min(least, floor))
    ]
    if is_softmax := _sums_to_one(values):  # its small values are as exact, and say as much, as the large
        least = _HALF_SUBNORMAL if is_half else _SINGLE_UNDERFLOW
    if is_softmax or values[finite].min() > 0:
        choices.append((floor + max(((margins - least) / np.maximum(sizes, least)).max(), 0), least))
    with np.errstate(divide="ignore"):
        rtol, atol = min(choices, key=lambda pair: np.log(pair[1] + pair[0] * sizes).mean())
    return Reference(values, _rounded_up(rtol), _rounded_up(atol))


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


def _has_window(convolution: ops.Conv) -> bool:
    return math.prod(convolution.weights.shape[2:]) > 1


class _Rounding:
    """Rounds up or down at random. Values with few digits, such as whole numbers, stay exact."""

    def __init__(self, graph: Graph, bits: int, seed: int) -> None:
        self._bits, self._rng = bits, np.random.default_rng(seed)
        self._varying = {*graph.inputs.values(), *(state.tensor for state in graph.states)}

    def evaluate(self, node: Node, values: Mapping[Tensor, Array]) -> Array:
        output = node.output
        if self._varying.isdisjoint(node.inputs):  # the compiler folds it with this same reference
            return reference.evaluate_node(node, values)
        self._varying.add(output)
        if node.is_view or isinstance(node.op, ops.Concat):
            return reference.evaluate_node(node, values)
        bits = self._bits
        if output.dtype is DType.f16:
            node, bits = replace(node, output=Tensor(output.name, output.shape, DType.f32)), _HALF_BITS
        result = reference.evaluate_node(node, values)
        with np.errstate(all="ignore"):
            if isinstance(node.op, ops.Conv) and result.dtype == np.float32 and _has_window(node.op):
                result = self._blurred(result, bits)
            return self.coarsened(result, bits).astype(output.dtype.numpy, copy=False)

    def _blurred(self, values: Array, bits: int) -> Array:
        """Winograd's transforms err by a share of a feature's size, not an element's, and unevenly."""
        others = (0, *range(2, values.ndim))
        sizes = np.nan_to_num(np.sqrt(np.square(values).mean(others, keepdims=True)), posinf=0)
        noise = self._rng.standard_normal(values.shape, np.float32)
        return np.asarray(values + noise * np.abs(noise) * (_WINOGRAD_ERROR * 2.0**-bits * sizes))

    def coarsened(self, values: Array, bits: int | None = None) -> Array:
        if values.dtype != np.float32:
            return values
        dropped = 1 << (24 - (bits or self._bits))
        pattern = np.array(values, order="C").view(np.uint32)
        pattern += self._rng.integers(0, dropped, pattern.shape, np.uint16)
        pattern &= np.uint32(2**32 - dropped)
        rounded = pattern.view(np.float32)
        np.copyto(rounded, values, where=~np.isfinite(rounded))  # masks at the largest float stay finite
        return rounded
