"""Shortens the work around the sums of integer products, once their epilogues are fused."""

import math
from dataclasses import replace

from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Apply, Const, Expr, Result, Tensor
from cldnnc.ir.graph import Graph, Node
from cldnnc.ir.quantized import BYTES, Steps
from cldnnc.ir.rewrite import loads, rewrite, walk
from cldnnc.reference import evaluate_operand

_MOST_FLOAT_TERMS = (1 << 24) // 255**2  # whose sum is sure to be exact in f32
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-40, 2.0**40


def shorten_requantization(graph: Graph) -> Graph:
    return graph.with_nodes(map(_shortened, graph.nodes))


def _shortened(node: Node) -> Node:
    op = node.op
    source = op.source if isinstance(op, ops.Conv) else op.left if isinstance(op, ops.MatMul) else None
    if not source or source.value.dtype is not DType.i32 or not (steps := Steps.of(source.value)):
        return node
    node = replace(node, value=rewrite(node.value, _cheaper))
    return _summed_as_floats(node, op, steps) if isinstance(op, ops.Conv) else node


def _cheaper(expr: Expr) -> Expr:
    match expr:
        case Apply(function="rint", arguments=(Apply(function="div", arguments=(real, Const(value=step))),)):
            is_ordinary = _LEAST_SCALE < step < _GREATEST_SCALE
            if is_ordinary and (steps := _scaled_sum(real, 1 / step)) is not None:
                return fn.apply("rint", steps)
        case Apply(dtype=DType.f32, function="cast", arguments=(Apply(function="cast") as code,)):
            (whole,) = code.arguments
            if code.dtype in BYTES and _is_rounded_sum(whole):
                return fn.clip(whole, code.dtype.lowest, code.dtype.highest)
        case Apply(function="add", arguments=(Apply(function="rint") as rounded, Const(value=0))):
            return rounded
    return expr


def _scaled_sum(real: Expr, factor: float) -> Expr | None:
    """With the factor in the constants of a scaled, biased and clipped sum, which is inexact anyway."""
    match real:
        case Apply(function="mul", arguments=(Apply(function="cast", arguments=(Result(),)) as total, scale)):
            return total * (scale * factor) if _is_constant(scale) else None
        case Apply(function="add" | "min" | "max", arguments=(first, last)) if _is_constant(last):
            scaled = _scaled_sum(first, factor)
            return None if scaled is None else fn.apply(real.function, scaled, _times(last, factor))
    return None


def _times(value: Expr, factor: float) -> Expr:
    return fn.constant(value.value * factor, value.dtype) if isinstance(value, Const) else value * factor


def _is_constant(value: Expr) -> bool:
    has_sum = any(isinstance(expr, Result) for expr in walk([value]))
    return not has_sum and all(load.tensor.data is not None for load in loads(value))


def _is_rounded_sum(value: Expr) -> bool:
    """Whether it is a whole number, and made of the sum and moderate constants alone, so never NaN."""
    match value:
        case Apply(function="add", arguments=(first, Const(value=zero))):
            return float(zero).is_integer() and _is_rounded_sum(first)
        case Apply(function="rint"):
            return all(map(_is_moderate, walk([value])))
    return False


def _is_moderate(expr: Expr) -> bool:
    if isinstance(expr, Apply):
        return expr.function in ("rint", "cast", "add", "mul", "min", "max") and expr.dtype.size == 4
    if isinstance(expr, Const):
        return abs(expr.value) < _GREATEST_SCALE
    tables = [load.tensor.data for load in loads(expr)]
    return all(data is not None and (abs(data) < _GREATEST_SCALE).all() for data in tables)


def _summed_as_floats(node: Node, op: ops.Conv, steps: Steps) -> Node:
    """No dot instruction suits a sum over one channel, and floats multiply faster than integers."""
    is_short = op.weights.shape[1] == 1 and math.prod(op.weights.shape[2:]) <= _MOST_FLOAT_TERMS
    if not is_short or not Steps.of(op.weights.value) or not _is_constant(op.weights.value):
        return node
    data = evaluate_operand(op.weights, {}).astype(DType.f32.numpy)
    weights = Tensor(loads(op.weights.value)[0].tensor.name, data.shape, DType.f32, data)
    total = Result(DType.f32)
    whole = fn.cast(total, DType.i32)

    def from_float(expr: Expr) -> Expr:
        if isinstance(expr, Apply) and expr.function == "cast" and expr.arguments[0] is whole:
            return total if expr.dtype is DType.f32 else expr
        return whole if isinstance(expr, Result) else expr

    op = replace(
        op, source=replace(op.source, value=steps.as_type(DType.f32)), weights=ops.Operand.of(weights)
    )
    return replace(node, op=op, value=rewrite(node.value, from_float))
