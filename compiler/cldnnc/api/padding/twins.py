"""Runs a model at a short size and padded, and compares each tensor with the start of its padded twin."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType, Shape
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.index import axes
from cldnnc.reference import Interpreter, evaluate_node
from cldnnc.reference.expressions import Grid, Values
from cldnnrt.compare import mismatch

# Sums of another length round differently.
_SINGLE_TOLERANCE, _HALF_TOLERANCE = 1e-4, 4e-3
_SENTINEL = 1e3  # values of this size are taken for a mask's


@dataclass
class Differences:
    """About tensors of the padded graph, over all samples and lengths."""

    faults: dict[Tensor, str] = field(default_factory=dict)  # causes that need no further proof
    compared: set[Tensor] = field(default_factory=set)
    differing: set[Tensor] = field(default_factory=set)
    same_shape: set[Tensor] = field(default_factory=set)
    lively: set[Tensor] = field(default_factory=set)  # not just gated off or saturated
    is_conclusive: bool = False


class Twins:
    def __init__(self, short: Graph, padded: Graph, findings: Differences) -> None:
        self._short, self._padded, self._findings = short, padded, findings
        self._nodes = dict(_paired_nodes(padded, short))
        self._twins = {node.output: twin.output for node, twin in self._nodes.items()}
        self._results = dict(zip(_results(padded), _results(short), strict=True))
        findings.faults |= dict(_structural_faults(padded, short))
        findings.is_conclusive |= bool(findings.faults)

    def compare(self, inputs: Mapping[str, Array], padded_inputs: Mapping[str, Array]) -> bool:
        """Adds to the findings, unless the model refuses the short inputs themselves."""
        short = _run(self._short, inputs, _evaluate)
        if any(short[check] for check in self._short.checks):
            return False

        def evaluate(node: Node, values: Values) -> Array:
            result = _evaluate(node, values)
            if isinstance(node.op, ops.Check):
                if result:
                    self._findings.faults[node.output] = f"on the padding, {node.op.message}"
            elif twin := self._nodes.get(node):
                result = _with_padding_ahead(node, twin, values, result)
                result = self._compared(node.output, result, short[twin.output])
            return result

        padded = _run(self._padded, padded_inputs, evaluate)
        for tensor, twin in self._results.items():
            if self._twins.get(tensor) is not twin:
                self._compared(tensor, padded.get(tensor, tensor.data), short.get(twin, twin.data))
        is_shown = not self._findings.differing.isdisjoint(self._results)
        self._findings.is_conclusive = is_shown or bool(self._findings.faults)
        return True

    def _compared(self, tensor: Tensor, values: Array | None, expected: Array | None) -> Array:
        """`values`, with `expected` itself at its start if close, so that rounding does not add up."""
        assert values is not None and expected is not None
        findings, start = self._findings, tuple(map(slice, expected.shape))
        findings.compared.add(tensor)
        if values.shape == expected.shape:
            findings.same_shape.add(tensor)
        if tensor not in findings.lively and ((expected != 0) & (np.abs(expected) != 1)).any():
            findings.lively.add(tensor)
        if values.ndim == expected.ndim:
            if np.array_equal(values[start], expected):
                return values
            if not mismatch(values[start], expected, *_tolerances(expected)):
                values = values.copy()
                values[start] = expected
                return values
        findings.differing.add(tensor)
        return values


def _run(graph: Graph, inputs: Mapping[str, Array], evaluate: Callable[[Node, Values], Array]) -> Values:
    values = {tensor: inputs[name] for name, tensor in graph.inputs.items()}
    values |= {state.tensor: state.initial for state in graph.states}
    Interpreter(graph, evaluate).run(inputs, values.__setitem__)
    return values


def _evaluate(node: Node, values: Values) -> Array:
    if not isinstance(node.op, ops.Custom):
        return evaluate_node(node, values)
    # It has the same shapes at both sizes, so its result is the same if its inputs are.
    return np.asarray(np.random.default_rng(0).uniform(0, 2, node.op.shape), node.output.dtype.numpy)


def _results(graph: Graph) -> list[Tensor]:
    outputs = [
        tensor for item in graph.outputs.values() for tensor in (item.tensor, item.length or item.tensor)
    ]
    return outputs + [state.update or state.tensor for state in graph.states]


def _by_layer(graph: Graph) -> dict[tuple[str, ...], list[Node]]:
    """The nodes that depend on the data."""
    varying = {*graph.inputs.values(), *(state.tensor for state in graph.states)}
    layers: dict[tuple[str, ...], list[Node]] = {}
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.add(node.output)
            layers.setdefault(node.layers, []).append(node)
    return layers


def _paired_nodes(padded: Graph, short: Graph) -> Iterator[tuple[Node, Node]]:
    """Step by step, or in a layer that is lowered otherwise, such as a recurrence, by the user's names."""
    others = _by_layer(short)
    for layers, nodes in _by_layer(padded).items():
        twins = others.get(layers, [])
        if [type(node.op) for node in nodes] == [type(twin.op) for twin in twins]:
            yield from zip(nodes, twins, strict=True)
        else:
            named = {twin.output.name: twin for twin in twins if "#" not in twin.output.name}
            yield from ((node, named[node.output.name]) for node in nodes if node.output.name in named)


def _structural_faults(padded: Graph, short: Graph) -> Iterator[tuple[Tensor, str]]:
    """Work whose result no sample can vouch for."""

    def reach(node: Node) -> tuple[str, Hashable] | None:
        op = node.op
        if isinstance(op, ops.Custom):
            shapes = (op.shape, op.global_size, *(operand.shape for operand in op.inputs))
            return "is a custom kernel, and there is no telling what it does with the padding", shapes
        if isinstance(op, ops.Sort):
            return "ranks the padding along with the data", op.keys.shape[-1]
        return ("takes the padding for candidates", op.shape[-1]) if isinstance(op, ops.Suppress) else None

    known = {(node.layers, reach(node)) for node in short.nodes}
    for node in padded.nodes:
        if (found := reach(node)) and (node.layers, found) not in known:
            yield node.output, f"layer {node.layers[-1]!r} {found[0]}"
    for name, output in padded.outputs.items():
        axis = output.length_axis
        if output.length and output.tensor.shape[axis] != short.outputs[name].tensor.shape[axis]:
            yield output.length, "its length is found at run time, from the padding as well as the data"


def _with_padding_ahead(node: Node, twin: Node, values: Values, result: Array) -> Array:
    """The result of a maximum or minimum as if the padding had won it, where on other data it could."""
    op, other = node.op, twin.op
    if not (
        isinstance(op, ops.Reduction) and isinstance(other, ops.Reduction) and op.fold.kind in ("max", "min")
    ):
        return result
    is_longer = op.extents != other.extents and _ranks(op.shape, op.extents) == _ranks(
        other.shape, other.extents
    )
    if not (is_longer and op.fold.body.dtype.is_float):
        return result
    sign = 1 if op.fold.kind == "max" else -1
    terms = Grid(axes(op.shape) + axes(op.extents, "r"), values).full(op.fold.body)
    terms = sign * terms[tuple(map(slice, other.shape))]
    start = tuple(map(slice, (*other.shape, *other.extents)))
    is_never_negative = terms[start].min(initial=0) >= 0
    terms[start] = -np.inf
    if terms.max(initial=-np.inf) <= (0 if is_never_negative else -_SENTINEL):
        return result
    return np.asarray(result + sign * (0.5 + 0.01 * np.abs(result)), result.dtype)


def _ranks(*shapes: Shape) -> list[int]:
    return list(map(len, shapes))


def _tolerances(expected: Array) -> tuple[float, float]:
    if expected.dtype.kind != "f":
        return 0, 0
    sizes = np.abs(expected[np.abs(expected) < _SENTINEL], dtype=np.float64)
    rtol = _HALF_TOLERANCE if expected.dtype == DType.f16.numpy else _SINGLE_TOLERANCE
    return rtol, rtol * float(sizes.mean()) if sizes.size else 0
