"""A user's own kernel: a program to itself, with copies to and from row-major order where needed."""

from __future__ import annotations

import math
import re

from cldnnc.codegen.code import Argument, Foreign, Kernel
from cldnnc.codegen.environment import render
from cldnnc.errors import CompileError
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Node
from cldnnc.ir.index import axes
from cldnnc.kernels.maps import map_kernel, stage
from cldnnc.kernels.site import Site

_WRAPPER = "cldnn_custom_run"


def custom_kernels(op: ops.Custom, node: Node, site: Site) -> list[Kernel]:
    primitive = node.layers[-1] if node.layers else node.output.name
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", op.entry_point):
        raise CompileError(
            f"the entry point {op.entry_point!r} of {primitive!r} is not the name of a function"
        )
    output = node.output
    if not _is_row_major(output, site):
        output = site.scratch(f"{output.name}#plain", output.shape, output.dtype)

    kernels: list[Kernel] = []
    tensors = {-1: output}
    for number in sorted(set(op.arguments) - {-1}):
        tensors[number], staging = _operand(op.inputs[number], op.input_types[number], output.name, site)
        kernels += staging
    arguments = {
        tensor: Argument(f"t{number}", tensor, written=tensor is output)
        for number, tensor in enumerate(dict.fromkeys(tensors.values()))
    }
    source = render(
        "custom",
        name=_WRAPPER,
        label="primitive '" + re.sub(r"[^A-Za-z0-9_ .,:/#+=-]", "_", primitive) + "'",
        source=op.source.removeprefix("\ufeff"),
        entry_point=op.entry_point,
        arguments=arguments.values(),
        passed=[arguments[tensors[number]] for number in op.arguments],
    )
    foreign = Foreign(_WRAPPER, op.build_options, op.global_size, op.local_size)
    group_size = math.prod(op.local_size)
    kernels.append(Kernel("custom", source, tuple(arguments.values()), 1, group_size, foreign=foreign))
    if output is not node.output:
        kernels.append(map_kernel(Node(ops.Map(op.shape), output[axes(op.shape)], node.output, ()), site))
    return kernels


def _is_row_major(tensor: Tensor, site: Site) -> bool:
    return site.storage.root(tensor) is tensor and site.storage.layout(tensor).is_plain


def _operand(operand: ops.Operand, dtype: DType, name: str, site: Site) -> tuple[Tensor, list[Kernel]]:
    tensor = operand.tensor
    if tensor and tensor.dtype is dtype and _is_row_major(tensor, site):
        return tensor, []
    if 0 in operand.shape:
        return stage(site, f"{name}#empty", (1,), dtype, lambda _: fn.constant(0, dtype))
    return stage(
        site, f"{name}#operand", operand.shape, dtype, lambda point: fn.cast(operand.at(point), dtype.widened)
    )
