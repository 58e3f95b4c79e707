"""Packs the right operand of a product into panels, in the order in which the inner loop reads it."""

from __future__ import annotations

import math

import numpy as np

from cldnnc.backend.codegen.body import lanes
from cldnnc.backend.kernels.context import KernelContext
from cldnnc.backend.kernels.cpu.machine import Panel
from cldnnc.backend.kernels.products import Product
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.index import axes, unflatten, variable
from cldnnc.ir.rewrite import at, loads, replace_loads
from cldnnc.passes.constants import worth_storing
from cldnnc.reference.expressions import Grid


def stored_type(weights: ops.Operand) -> DType | None:
    """The type in which the bundle can hold the weights ready for use; None if they are made at run time."""
    value = weights.value
    is_half = isinstance(value, Load) and value.tensor.dtype is DType.f16
    dtype = DType.f16 if is_half else value.dtype
    sources = {load.tensor for load in loads(value)}
    return dtype if worth_storing(math.prod(weights.shape) * dtype.size, sources) else None


def values_of(weights: ops.Operand) -> Array:
    """Constant weights, in their stored type."""
    grid, value = Grid(axes(weights.shape), {}), weights.value
    return np.broadcast_to(
        grid.load(value) if isinstance(value, Load) else grid.evaluate(value), weights.shape
    )


def in_panels(values: Array, columns: int) -> Array:
    """Splits axis 1 into panels of `columns`. The last is filled up with zeros."""
    if missing := -values.shape[1] % columns:
        values = np.pad(values, [(0, missing if axis == 1 else 0) for axis in range(values.ndim)])
    return values.reshape(values.shape[0], -1, columns, *values.shape[2:])


def pack(context: KernelContext, weights: ops.Operand, block: int, panel: Panel) -> Tensor:
    """A constant `[group, panel, depth, column]`."""
    return context.packed(weights, (block, panel), lambda: _packed(weights, block, panel))


def _packed(weights: ops.Operand, block: int, panel: Panel) -> Tensor:
    groups, _, channels, *taps = weights.shape
    panels = in_panels(values_of(weights), panel.columns)
    blocks = panels.reshape(*panels.shape[:3], channels // block, block, math.prod(taps))
    data = np.ascontiguousarray(blocks.transpose(0, 1, 3, 5, 4, 2))
    data = data.reshape(groups, panels.shape[1], -1, panel.columns)
    return constant_like(weights, data)


def constant_like(weights: ops.Operand, data: Array) -> Tensor:
    name = next((load.tensor.name for load in loads(weights.value)), "weights")
    return Tensor(name, data.shape, DType.of(data.dtype), data)


def vector_of_weights(context: KernelContext, product: Product, panel: Panel) -> Expr:
    """Weights made at run time, in terms of `group`, `panel`, `vector`, `depth` and `lane`.

    The large constants among their sources, such as 8-bit weights, are packed and keep their type.
    """
    weights = product.weights
    group, depth = variable("group", product.groups), variable("depth", product.depth)
    number = variable("panel", ceil_div(product.columns, panel.columns))
    vector = variable("vector", panel.vectors)
    block, *tap, within = unflatten(depth, (product.blocks, *product.window, product.block))
    column = (number * panel.vectors + vector) * panel.width + lanes(panel.width)
    point = (group, column.clamp(product.columns), block * product.block + within, *tap)

    packed: dict[Tensor, Tensor] = {}

    def set_aside(load: Load) -> Expr | None:
        is_constant = all(source.tensor.data is not None for source in loads(load))
        if not is_constant or 2 * load.tensor.size < math.prod(weights.shape):
            return None
        stand_in = Tensor(load.tensor.name, (), load.tensor.dtype)
        packed[stand_in] = pack(context, ops.Operand(weights.shape, load), product.block, panel)
        return stand_in[()]

    value = at(replace_loads(weights.value, set_aside), weights.shape, point)
    in_panel = (group, number, depth, vector * panel.width + lanes(panel.width))
    return replace_loads(value, lambda load: packed[load.tensor][in_panel] if load.tensor in packed else None)
