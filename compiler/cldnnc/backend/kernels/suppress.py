"""The kernel of non-maximum suppression."""

import math

from cldnnc.backend.codegen.body import literal
from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.extents import unflat
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, variable
from cldnnc.ir.rewrite import at
from cldnnc.ir.sizes import product


def suppress_kernels(op: ops.Suppress, node: Node, context: KernelContext) -> list[Kernel]:
    rows, length, sizes = math.prod(op.shape[:-1]), op.shape[-1], node.output.sizes
    row, own = unflat(variable("row", rows), sizes[:-1]), variable("own", length)
    point, names, limit = (*row, own), ("row", "own"), max(0, min(op.limit, length))
    builder, group_size = context.builder(), context.target.group_size
    overlap = fn.cast(op.overlap.at((*row, variable("better", length), own)), DType.f32)
    threshold = at(op.threshold, op.shape, (*row, Index()))
    kernel = builder.finish(
        "suppress",
        tiles=product(sizes[:-1]),
        group_size=group_size,
        local_bytes=DType.i32.size if group_size > 1 else 0,
        length=builder.size(sizes[-1]),
        last=builder.size(sizes[-1] - 1),
        limit=limit,
        eta=literal(fn.constant(op.eta, DType.f32)),
        never_rises=op.eta <= 1,
        threshold_type=threshold.dtype,
        threshold=builder.reader("threshold", threshold, ("row",)),
        candidate=builder.reader("candidate", fn.cast(at(op.candidate, op.shape, point), DType.bool), names),
        overlap=builder.reader("overlap", overlap, ("row", "better", "own")),
        store=builder.epilogue("store", node, point, names, 1, [(DType.bool, 1)]),
        kept=builder.buffer(context.scratch(f"{node.output.name}#kept", (rows, max(limit, 1)), DType.i32)),
    )
    return [kernel]
