"""Stores f32 tensors as f16 where that saves time or space and is unlikely to overflow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Apply, Const, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.rewrite import loads, walk
from cldnnc.threads import side_by_side

HALF_MAX = float(np.finfo(np.float16).max)
_PRODUCTS = (ops.Conv, ops.MatMul, ops.Attention)
_GROWING = frozenset({"exp", "expm1", "pow", "sinh", "cosh", "div"})
_SMALL_CONSTANT = 1 << 13  # elements; biases and the like keep their precision at no real cost


def store_as_half(graph: Graph, keep: Sequence[str]) -> Graph:
    def is_kept(*names: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in keep)

    constants = dict.fromkeys(t for node in graph.nodes for t in node.inputs if t.data is not None)
    huge = {tensor for tensor in constants if tensor.dtype is DType.f32 and _exceeds_half(tensor)}
    wide = huge | {tensor for tensor in (*graph.inputs.values(), *constants) if is_kept(tensor.name)}
    multiplied: set[Tensor] = set()
    whole: set[Tensor] = set()
    for node in graph.nodes:
        whole.update(_read_as_integers(node))
        if isinstance(node.op, _PRODUCTS):
            multiplied.update(_factors(node.op))
        if is_kept(node.output.name, *node.layers):
            wide.update([node.output, *(tensor for tensor in node.inputs if tensor in constants)])

    half = {tensor for tensor in constants if tensor.size > _SMALL_CONSTANT and tensor not in whole}
    half.update(tensor for tensor in constants if tensor in multiplied)
    half |= _half_activations(graph, multiplied, huge, wide)
    chosen = [tensor for tensor in half - wide - set(graph.results) if tensor.dtype is DType.f32]
    narrowed = dict(zip(chosen, side_by_side(_narrowed, chosen), strict=True))
    nodes = [
        replace(node.reading(narrowed), output=narrowed.get(node.output, node.output)) for node in graph.nodes
    ]
    return replace(graph.with_results(narrowed), nodes=tuple(nodes), wide=frozenset(wide))


def _factors(op: ops.Op) -> list[Tensor]:
    operands = (
        [op.query.value, op.key.value, op.value.value] if isinstance(op, ops.Attention) else op.expressions()
    )
    return [load.tensor for load in loads(*operands)]


def _narrowed(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else tensor.data.astype(np.float16)
    return Tensor(tensor.name, tensor.shape, DType.f16, data)


def _exceeds_half(tensor: Tensor) -> bool:
    data = tensor.data
    if data is None or not data.size or max(-data.min(), data.max()) <= HALF_MAX:
        return False
    return bool((np.abs(data[np.isfinite(data)]) > HALF_MAX).any())


def _half_activations(
    graph: Graph, multiplied: set[Tensor], huge: set[Tensor], wide: set[Tensor]
) -> set[Tensor]:
    half: set[Tensor] = set()
    masks = set(huge)  # tensors that hold values such as -3e38 on purpose
    for node in graph.nodes:
        sources = [tensor for tensor in node.inputs if tensor.data is None and tensor.dtype.is_float]
        if node.output in wide or isinstance(node.op, ops.Custom):
            continue
        if node.output in multiplied:
            half.add(node.output)
        elif _has_huge_literal(node) or not masks.isdisjoint(node.inputs):
            masks.add(node.output)
        elif isinstance(node.op, _PRODUCTS) or (sources and half.issuperset(sources) and _keeps_range(node)):
            half.add(node.output)
    # Parts share the type of the whole, so that they can be written in place.
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Concat) or node.is_view:
            parts = {tensor for tensor in node.inputs if tensor in graph.producers}
            if node.output in half and node.output not in graph.results:
                half |= parts - masks
            else:
                half -= parts - multiplied
    return half - {node.output for node in graph.nodes if isinstance(node.op, ops.Custom)}


def _has_huge_literal(node: Node) -> bool:
    terms = walk([*node.op.expressions(), node.value])
    return any(isinstance(term, Const) and HALF_MAX < abs(term.value) < math.inf for term in terms)


def _is_wide_integer_as_float(term: Apply) -> bool:
    source = term.arguments[0].dtype
    return term.function == "cast" and term.dtype.is_float and source.is_integer and source.size > 1


def _read_as_integers(node: Node) -> list[Tensor]:
    terms = walk([*node.op.expressions(), node.value])
    casts = (term for term in terms if isinstance(term, Apply) and term.function == "cast")
    return [load.tensor for load in loads(*(cast for cast in casts if cast.dtype.is_integer))]


def _keeps_range(node: Node) -> bool:
    """Whether the node's values are of the size of its inputs': no long sum, square or coordinate."""
    op = node.op
    if isinstance(op, ops.Cumulative | ops.Summary) or (
        isinstance(op, ops.Reduce) and math.prod(op.extents) > 64
    ):
        return False
    terms = [term for term in walk([*op.expressions(), node.value]) if isinstance(term, Apply)]
    divisors = {term.arguments[1] for term in terms if term.function == "div"}
    # f16 holds whole numbers, such as positions, only up to 2048.
    if any(_is_wide_integer_as_float(term) and term not in divisors for term in terms):
        return False
    if isinstance(op, ops.Row):
        return True
    for term in terms:
        if term.dtype.is_float:
            first, last = term.arguments[0], term.arguments[-1]
            is_average = term.function == "div" and isinstance(op, ops.Reduce)
            if term.function in _GROWING and not is_average:
                return False
            if term.function == "mul" and first is last:
                return False
    return True
