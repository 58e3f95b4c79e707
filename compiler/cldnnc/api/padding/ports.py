"""Finds the axes of inputs and outputs that a padded dimension sets, by varying its size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real

import numpy as np

from cldnnc.api import arguments
from cldnnc.api.lowering import LoweredModel
from cldnnc.errors import CompileError
from cldnnc.frontends.source import Specialization
from cldnnc.ir.dtypes import Shape
from cldnnc.ir.graph import Graph
from cldnnrt.format import Needs, Plan, Port

Side = tuple[str, str]  # "input" or "output", and the name


def interfaces(lowered: LoweredModel) -> list[Plan]:
    """For each graph, a plan that has nothing but ports: enough to choose a plan for some inputs."""
    dims, values, graph = lowered.request.pad, lowered.request.pad_values, lowered.graphs[0]
    for dim in dims:
        if dim not in lowered.request.specs[0].dims:
            raise CompileError(f"cannot pad {dim!r}, which has no sizes; pass them as in --dim {dim}=32,64")
    arguments.require_known("input", values, graph.inputs)
    padded = {side: [""] * len(shape) for side, shape in _shapes(graph).items()}
    for dim in dims:
        for side, axis in _axes_of(dim, lowered):
            padded[side][axis] = dim
    for name, value in values.items():
        if not any(padded["input", name]):
            raise CompileError(f"a pad value is given for {name!r}, which --pad does not pad")
        _require_fitting(name, value, graph)

    def port(side: Side, shape: Shape, data_type: str, value: float = 0.0) -> Port:
        axes = tuple(padded[side]) if any(padded[side]) else ()
        if axes and len(axes) != len(shape):
            raise CompileError(f"cannot pad: the rank of the {side[0]} {side[1]!r} differs between plans")
        return Port(shape, data_type, "", 0, padded_dims=axes, pad_value=float(value))

    plans = []
    for spec, each in zip(lowered.request.specs, lowered.graphs, strict=True):
        inputs = {
            name: port(("input", name), tensor.shape, tensor.dtype.name, values.get(name, 0.0))
            for name, tensor in each.inputs.items()
        }
        outputs = {
            name: port(("output", name), output.tensor.shape, output.tensor.dtype.name)
            for name, output in each.outputs.items()
        }
        plans.append(Plan("", "", dict(spec.dims), Needs(), inputs, outputs, 0, 0, (), (), ()))
    return plans


def with_padding(plan: Plan, interface: Plan) -> Plan:
    def marked(ports: dict[str, Port], marks: dict[str, Port]) -> dict[str, Port]:
        return {
            name: replace(port, padded_dims=marks[name].padded_dims, pad_value=marks[name].pad_value)
            for name, port in ports.items()
        }

    return replace(
        plan, inputs=marked(plan.inputs, interface.inputs), outputs=marked(plan.outputs, interface.outputs)
    )


def resized(
    lowered: LoweredModel, spec: Specialization, dim: str, sizes: Iterable[int], least: int = 2
) -> tuple[int, Graph] | None:
    """The first of the sizes that the model allows for `dim`, and its graph there. An axis of size 1 may
    be squeezed away, so that size counts only if `least` or a plan has it."""
    for size in sizes:
        other = replace(spec, dims={**spec.dims, dim: size})
        if other in lowered.request.specs:
            return size, lowered.graphs[lowered.request.specs.index(other)]
        if size >= least:
            with suppress(CompileError):
                return size, lowered.model.lower(other)
    return None


def _shapes(graph: Graph) -> dict[Side, Shape]:
    inputs = {("input", name): tensor.shape for name, tensor in graph.inputs.items()}
    return inputs | {("output", name): output.tensor.shape for name, output in graph.outputs.items()}


def _axes_of(dim: str, lowered: LoweredModel) -> Iterator[tuple[Side, int]]:
    first = lowered.request.specs[0].dims
    by_size = {
        spec.dims[dim]: _shapes(graph)
        for spec, graph in zip(lowered.request.specs, lowered.graphs, strict=True)
        if {**spec.dims, dim: first[dim]} == first
    }
    by_size |= _probe(dim, lowered, known=list(by_size))
    for side, shape in by_size[first[dim]].items():
        kind, name = side
        seen = {size: shapes[side] for size, shapes in by_size.items()}
        for axis in range(len(shape)):
            extents = [other[axis] if len(other) == len(shape) else -1 for other in seen.values()]
            is_trimmed = kind == "output" and _is_length_axis(lowered.graphs[0], name, axis)
            if extents == list(seen):
                yield side, axis
            elif len(set(extents)) > 1 and not is_trimmed:
                examples = " and ".join(f"{list(other)} at {dim}={size}" for size, other in seen.items())
                raise CompileError(
                    f"cannot pad {dim!r}: the {kind} {name!r} is {examples}, so there is no telling "
                    "which part of it belongs to a shorter input"
                )


def _is_length_axis(graph: Graph, name: str, axis: int) -> bool:
    return graph.outputs[name].length is not None and graph.outputs[name].length_axis == axis


def _probe(dim: str, lowered: LoweredModel, known: Sequence[int]) -> dict[int, dict[Side, Shape]]:
    """The shapes at one more size: a distant one, since a stride gives neighbours the same outputs, and one
    that shares no factor with the model's, which shows outputs that are rounded to a multiple."""
    size = min(known)
    half = next((other for other in range(size // 2, 1, -1) if math.gcd(other, size) == 1), 0)
    others = (half, 2 * size + 1, size - 1, size + 1, size // 2, 2 * size)
    if found := resized(lowered, lowered.request.specs[0], dim, others):
        return {found[0]: _shapes(found[1])}
    if len(known) > 1:
        return {}
    raise CompileError(f"cannot pad {dim!r}: the model and --shape allow no size for it but {size}")


def _require_fitting(name: str, value: object, graph: Graph) -> None:
    dtype = graph.inputs[name].dtype
    if isinstance(value, Real):
        with np.errstate(all="ignore"):
            stored = np.asarray(float(value)).astype(dtype.numpy)
        if stored.item() == value or (dtype.is_float and np.isfinite(stored)):
            return
    raise CompileError(f"the pad value {value!r} does not fit the input {name!r}, which is {dtype.name}")
