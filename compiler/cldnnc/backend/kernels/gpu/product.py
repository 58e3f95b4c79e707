"""A convolution or matmul as a batch of matrix products, whose left matrix is never built."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cldnnc.backend.kernels.products import LeadingAxes, padded
from cldnnc.backend.kernels.space import Point
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Shape
from cldnnc.ir.expr import Expr
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, unflatten, variable
from cldnnc.ir.rewrite import loads

# Narrower products, such as depthwise convolutions, would epilogue a tile mostly empty.
_FEWEST_COLUMNS = 4
_FEWEST_PRODUCTS = 1 << 12


class ProductSizes(NamedTuple):
    """All that a product's time is estimated from."""

    batches: int
    rows: int
    columns: int
    taps: int
    channels: int
    bytes_moved: int
    residuals: int  # tensors that the epilogue reads
    operations: int


@dataclass(frozen=True)
class Product:
    """The sum runs over the taps of `window` and, within each, over `channels`.

    The left matrix is read from cells of `channels` elements. A cell outside `cells` holds zeros.
    """

    node: Node
    batches: int
    rows: int
    columns: int
    window: Shape
    channels: int
    cells: Shape
    column_axis: int  # of the output
    cell: Callable[[Index, Index, Point], Point]  # of a batch, a row and a tap
    left: Callable[[Point, Index], Expr]  # of a cell and a channel
    right: Callable[[Index, Index, Point, Index], Expr]  # of a batch, a column, a tap and a channel
    output: Callable[[Index, Index, Index], Point]  # of a batch, a row and a column

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def depth(self) -> int:
        return self.taps * self.channels

    @property
    def batch(self) -> Index:
        return variable("batch", self.batches)

    @property
    def row(self) -> Index:
        return variable("row", self.rows)

    @cached_property
    def sizes(self) -> ProductSizes:
        node = self.node
        moved = node.output.nbytes + sum(tensor.nbytes for tensor in node.inputs)
        residuals = sum(load.tensor.data is None for load in loads(node.value))
        return ProductSizes(
            self.batches, self.rows, self.columns, self.taps, self.channels, moved, residuals, node.weight
        )

    def tap_and_channel(self, position: Index) -> tuple[Point, Index]:
        return unflatten(position // self.channels, self.window), position % self.channels


def as_product(node: Node) -> Product | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.MatMul):
        return None
    product = _convolution(node, op) if isinstance(op, ops.Conv) else _matmul(node, op)
    is_worth_tiles = (
        product.columns >= _FEWEST_COLUMNS and product.depth * node.output.size >= _FEWEST_PRODUCTS
    )
    return product if is_worth_tiles and max(product.rows, product.depth, product.columns) < 1 << 30 else None


def _convolution(node: Node, op: ops.Conv) -> Product:
    images, features, *sizes = op.shape
    columns, channels = features // op.groups, op.weights.shape[1]

    def cell(group: Index, row: Index, tap: Point) -> Point:
        image, *pixel = unflatten(row, (images, *sizes))
        steps = zip(pixel, tap, op.strides, op.dilations, op.pads, strict=True)
        return (
            group,
            image,
            *(at * stride + step * dilation - pad for at, step, stride, dilation, pad in steps),
        )

    def output(group: Index, row: Index, column: Index) -> Point:
        image, *pixel = unflatten(row, (images, *sizes))
        return (image, group * columns + column, *pixel)

    return Product(
        node,
        batches=op.groups,
        rows=images * math.prod(sizes),
        columns=columns,
        window=op.weights.shape[2:],
        channels=channels,
        cells=(op.groups, images, *op.source.shape[2:]),
        column_axis=1,
        cell=cell,
        left=lambda at, channel: op.source.at((at[1], at[0] * channels + channel, *at[2:])),
        right=lambda group, column, tap, channel: op.weights.at((group * columns + column, channel, *tap)),
        output=output,
    )


def _matmul(node: Node, op: ops.MatMul) -> Product:
    leading = LeadingAxes(op)
    return Product(
        node,
        batches=leading.groups,
        rows=leading.rows,
        columns=op.shape[-1],
        window=(),
        channels=op.left.shape[-1],
        cells=(leading.groups, leading.rows),
        column_axis=len(op.shape) - 1,
        cell=lambda batch, row, _: (batch, row),
        left=lambda at, channel: op.left.at((*leading(*at), channel)),
        right=lambda batch, column, _, channel: op.right.at((*leading(batch, Index())[:-1], channel, column)),
        output=lambda batch, row, column: (*leading(batch, row), column),
    )


def with_pixels_as_features(node: Node) -> Node:
    """The same convolution with the pixels of one stride along x as further features, for a first layer."""
    op = node.op
    assert isinstance(op, ops.Conv)
    (images, channels, *sizes), (features, _, *window) = op.source.shape, op.weights.shape
    stride, taps = op.strides[-1], ceil_div(window[-1], op.strides[-1])

    def regrouped(operand: ops.Operand, shape: Shape, pad: int) -> ops.Operand:
        first, feature, *others, last = axes(shape)
        point = (first, feature % channels, *others, last * stride + feature // channels - pad)
        return ops.Operand(shape, padded(operand, point))

    source_shape = (images, channels * stride, *sizes[:-1], op.shape[-1] + taps - 1)
    wider = replace(
        op,
        source=regrouped(op.source, source_shape, op.pads[-1]),
        weights=regrouped(op.weights, (features, channels * stride, *window[:-1], taps), 0),
        strides=(*op.strides[:-1], 1),
        pads=(*op.pads[:-1], 0),
    )
    return replace(node, op=wider)
