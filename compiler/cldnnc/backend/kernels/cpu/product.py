"""Convolutions and matrix products in one form: groups of rows by columns of sums over channels and taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cldnnc.backend.codegen.body import INT_MAX, lanes
from cldnnc.backend.codegen.kernel import Accessor, KernelBuilder
from cldnnc.backend.kernels.products import LeadingAxes
from cldnnc.backend.kernels.space import Point
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType, Shape
from cldnnc.ir.expr import FLOAT_FUNCTIONS, Apply
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, unflatten, variable
from cldnnc.ir.rewrite import at, walk

_LIGHT_WEIGHT = 8
_FEWEST_COLUMNS = 3  # with fewer, a matrix product is better off with vectors along its sums


@dataclass(frozen=True)
class Product:
    node: Node
    groups: int
    rows: int
    columns: int
    channels: int
    taps: Shape
    source: ops.Operand
    # Over `[group, column, channel, *taps]`.
    weights: ops.Operand
    # From a group, row, channel and tap to a point of the source, or of the zeros around it.
    place: Callable[[Index, Index, Index, Point], Point]
    # From a group, row and column to a point of the output.
    output: Callable[[Index, Index, Index], Point]

    @property
    def dtype(self) -> DType:
        return self.source.value.dtype

    @property
    def block(self) -> int:
        """Sums run over blocks of this many channels, then over taps, then within the block."""
        return math.gcd(self.channels, 16)

    @property
    def depth(self) -> int:
        return self.channels * math.prod(self.taps)

    @property
    def shares_weights(self) -> bool:
        """Neighbouring tiles run on one core, and should share the larger operand."""
        return self.columns * math.prod(self.taps) > self.rows


class ConvAxis(NamedTuple):
    """Of a convolution's output."""

    extent: int
    taps: int
    stride: int
    dilation: int
    pad: int

    def reach(self, outputs: int) -> int:
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def two_axes(op: ops.Conv) -> tuple[ConvAxis, ConvAxis]:
    """Down and across. A convolution over one axis has a height of 1."""
    given = zip(op.shape[2:], op.weights.shape[2:], op.strides, op.dilations, op.pads, strict=True)
    *_, down, across = ConvAxis(1, 1, 1, 1, 0), *map(ConvAxis._make, given)
    return down, across


def as_product(node: Node) -> Product | None:
    op = node.op
    if isinstance(op, ops.Conv) and not (op.groups > 1 and op.weights.shape[1] == 1):
        product = _convolution(node, op)
    elif isinstance(op, ops.MatMul) and op.shape[-1] >= _FEWEST_COLUMNS:
        product = _matmul(node, op)
    else:
        return None
    sizes = (product.groups * product.rows, product.columns, product.depth)
    has_type = product.dtype in (DType.f32, DType.i32) and product.weights.value.dtype is product.dtype
    return product if has_type and all(0 < size < INT_MAX // 16 for size in sizes) else None


def _convolution(node: Node, op: ops.Conv) -> Product:
    features, channels, *taps = op.weights.shape
    columns, pixels = features // op.groups, (op.shape[0], *op.shape[2:])

    def place(group: Index, row: Index, channel: Index, tap: Point) -> Point:
        image, *pixel = unflatten(row, pixels)
        steps = zip(pixel, tap, op.strides, op.dilations, op.pads, strict=True)
        cells = (index * stride + step * dilation - pad for index, step, stride, dilation, pad in steps)
        return (image, group * channels + channel, *cells)

    def output(group: Index, row: Index, column: Index) -> Point:
        image, *pixel = unflatten(row, pixels)
        return (image, group * columns + column, *pixel)

    shape = (op.groups, columns, channels, *taps)
    group, column, *rest = axes(shape)
    weights = ops.Operand(shape, op.weights.at((group * columns + column, *rest)))
    return Product(
        node, op.groups, math.prod(pixels), columns, channels, tuple(taps), op.source, weights, place, output
    )


def _matmul(node: Node, op: ops.MatMul) -> Product:
    leading = LeadingAxes(op)
    groups, columns, channels = shape = (leading.groups, op.shape[-1], op.left.shape[-1])
    group, column, channel = axes(shape)
    weights = ops.Operand(shape, op.right.at((*leading(group, Index())[:-1], channel, column)))
    return Product(
        node, groups, leading.rows, columns, channels, (), op.left, weights,
        place=lambda group, row, channel, _: (*leading(group, row), channel),
        output=lambda group, row, column: (*leading(group, row), column),
    )  # fmt: skip


@dataclass(frozen=True)
class CpuEpilogue:
    """Stores finished sums: `vectors` whole vectors of columns, then `tail` single columns."""

    width: int
    vectors: int
    tail: int
    store: Accessor | None
    store_tail: Accessor | None


def has_light_epilogue(node: Node) -> bool:
    """Whether it is short enough to be unrolled."""
    functions = {expr.function for expr in walk([node.value]) if isinstance(expr, Apply)}
    return node.weight <= _LIGHT_WEIGHT and functions.isdisjoint(FLOAT_FUNCTIONS)


def epilogue(
    builder: KernelBuilder,
    product: Product,
    width: int,
    names: Sequence[str],
    point: Callable[[Index], Point],
) -> CpuEpilogue:
    """`point` leads from a column to the output, in the variables `names`."""
    node = product.node
    vectors, tail = divmod(product.columns, width)

    def writer(name: str, column: Index, count: int) -> Accessor:
        where = point(column)
        value = at(node.value, node.op.shape, where)
        return builder.writer(
            name, value, node.output, where, (*names, "part"), count, [(product.dtype, count)]
        )

    return CpuEpilogue(
        width,
        vectors,
        tail,
        writer("store", variable("part", vectors) * width + lanes(width), width) if vectors else None,
        writer("store_tail", variable("part", tail) + vectors * width, 1) if tail else None,
    )
