"""The kernel of non-maximum suppression."""

from __future__ import annotations

import math

from cldnnc.codegen.body import literal
from cldnnc.codegen.code import Kernel
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, unflatten, variable
from cldnnc.ir.rewrite import at
from cldnnc.kernels.site import Site


def suppress_kernel(op: ops.Suppress, node: Node, site: Site) -> Kernel:
    rows, length = math.prod(op.shape[:-1]), op.shape[-1]
    row, own = unflatten(variable("row", rows), op.shape[:-1]), variable("own", length)
    point, names, limit = (*row, own), ("row", "own"), max(0, min(op.limit, length))
    code, group_size = site.code(), site.target.group_size
    overlap = fn.cast(op.overlap.at((*row, variable("better", length), own)), DType.f32)
    threshold = at(op.threshold, op.shape, (*row, Index()))
    value = at(node.value, op.shape, point)
    return code.finish(
        "suppress",
        tiles=rows,
        group_size=group_size,
        local_bytes=DType.i32.size if group_size > 1 else 0,
        length=length,
        limit=limit,
        eta=literal(fn.constant(op.eta, DType.f32)),
        never_rises=op.eta <= 1,
        threshold_type=threshold.dtype,
        threshold=code.reader("threshold", threshold, ("row",)),
        candidate=code.reader("candidate", fn.cast(at(op.candidate, op.shape, point), DType.bool), names),
        overlap=code.reader("overlap", overlap, ("row", "better", "own")),
        store=code.writer("store", value, node.output, point, names, 1, [(DType.bool, 1)]),
        kept=code.buffer(site.scratch(f"{node.output.name}#kept", (rows, max(limit, 1)), DType.i32)),
    )
