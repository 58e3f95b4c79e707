"""Finds the tensors that half precision cannot hold on a sample input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cldnnc import reference
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.ir.rewrite import loads
from cldnnc.options import Options
from cldnnc.passes import optimise
from cldnnc.passes.precision import HALF_MAX
from cldnnc.targets import Target

_HIGHEST = HALF_MAX / 2  # leaves room for inputs that are larger than the sample
_LOWEST = float(np.finfo(np.float16).smallest_normal)  # below it, every element has lost digits


def out_of_half_range(
    graph: Graph, inputs: Mapping[str, Array], targets: Sequence[Target], options: Options
) -> dict[str, float]:
    """The largest magnitude of each such tensor, by the name that it has once layers are fused."""
    if any(isinstance(node.op, ops.Custom) for node in graph.nodes):
        return {}
    found: dict[str, float] = {}
    measured: dict[tuple[str, ...], dict[str, float]] = {}
    for target in targets:
        single, half = _around_narrowing(graph, target, options)
        key = tuple(node.output.name for node in single.nodes)
        if key not in measured:
            measured[key] = _peaks(single, inputs)
        narrow = _narrow_names(half)
        for name, peak in measured[key].items():
            if name in narrow and (peak > _HIGHEST or 0 < peak < _LOWEST):
                found[name] = peak
    return found


def _around_narrowing(graph: Graph, target: Target, options: Options) -> tuple[Graph, Graph]:
    steps = [("", graph)]
    optimise(graph, target, replace(options, after_pass=lambda name, result: steps.append((name, result))))
    at = [name for name, _ in steps].index("store_as_half")
    return steps[at - 1][1], steps[at][1]


def _narrow_names(graph: Graph) -> set[str]:
    """Tensors that are stored as f16, or that a product may round to it as it loads them."""
    tensors = {tensor for node in graph.nodes for tensor in node.inputs if tensor.dtype is DType.f16}
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv | ops.MatMul | ops.Attention):
            factors = [item for key, item in vars(node.op).items() if key != "score"]
            operands = [item.value for item in factors if isinstance(item, ops.Operand)]
            tensors.update(load.tensor for load in loads(*operands))
    return {tensor.name for tensor in tensors - graph.wide}


def _peaks(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, float]:
    peaks: dict[str, float] = {}

    def observe(tensor: Tensor, values: Array) -> None:
        if tensor.dtype is DType.f32:
            peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
            peaks[tensor.name] = max(peak, peaks.get(tensor.name, 0))

    for name, tensor in graph.inputs.items():
        observe(tensor, inputs[name])
    for tensor in graph.readers:
        if tensor.data is not None:
            observe(tensor, tensor.data)
    reference.Interpreter(graph).run(inputs, observe)
    return peaks
