"""The kernels of a running fold. Long lines are split into stretches, whose totals are scanned first."""

import math

from cldnnc.backend.codegen.body import literal
from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.folds import fold_kernels
from cldnnc.backend.kernels.items import ItemLoop
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Result, Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import axes, unflatten, variable, with_axis
from cldnnc.ir.rewrite import at

_LONGEST_WHOLE_LINE = 512
_STRETCH = 128


def scan_kernels(op: ops.Cumulative, node: Node, context: KernelContext) -> list[Kernel]:
    axis, fold, length = op.axis, op.fold, op.shape[op.axis]
    stretch = length if length <= _LONGEST_WHOLE_LINE else _STRETCH
    shape = with_axis(op.shape, axis, ceil_div(length, stretch))
    items = ItemLoop.partitioned(context.target, math.prod(shape), stretch)
    start = unflatten(variable("item", items.count), shape)
    point = with_axis(start, axis, (start[axis] * stretch + variable("step", stretch)).clamp(length))

    kernels: list[Kernel] = []
    carry = fold.identity
    if stretch < length:
        totals, kernels = _running_totals(op, node, shape, context)
        carry = fn.where(fn.position(start[axis]) > 0, totals[with_axis(start, axis, start[axis] - 1)], carry)

    builder, dtype, names = context.builder(), fold.body.dtype, ("item", "step")
    count = fn.cast((length - start[axis] * stretch).clamp(stretch + 1), DType.i32)
    last = items.kernel(
        builder,
        "scan",
        kind=fold.kind,
        dtype=dtype,
        identity=literal(fold.identity),
        carry=builder.reader("carry", carry, ("item",)),
        length=builder.reader("length", count, ("item",)),
        term=builder.reader("term", at(fold.body, op.shape, point), names),
        store=builder.epilogue("store", node, point, names, 1, [(dtype, 1)]),
    )
    return [*kernels, last]


def _running_totals(
    op: ops.Cumulative, node: Node, shape: tuple[int, ...], context: KernelContext
) -> tuple[Tensor, list[Kernel]]:
    """For each stretch but the last, the fold of everything up to its end."""
    axis, kind, dtype = op.axis, op.fold.kind, op.fold.body.dtype
    whole = with_axis(shape, axis, shape[axis] - 1)
    totals, running = (
        context.scratch(f"{node.output.name}#{name}", whole, dtype) for name in ("totals", "carry")
    )
    point, (step,) = axes(whole), axes((_STRETCH,), "r")
    term = at(op.fold.body, op.shape, with_axis(point, axis, point[axis] * _STRETCH + step))
    reduction = ops.Reduction(whole, (_STRETCH,), ops.Fold(kind, term))
    scan = ops.Cumulative(whole, ops.Fold(kind, totals[point]), axis)
    return running, [
        *fold_kernels(Node(reduction, Result(dtype), totals, node.layers), context),
        *scan_kernels(scan, Node(scan, Result(dtype), running, node.layers), context),
    ]
