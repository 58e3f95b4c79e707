"""Convolution and matmul through local-memory tiles, with no vendor's feature and no assumed warp size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product as combinations

from cldnnc.backend.codegen.body import lanes
from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.gpu import costs
from cldnnc.backend.kernels.gpu.epilogue import gpu_epilogue, possible_splits
from cldnnc.backend.kernels.gpu.matrices import tensor_product
from cldnnc.backend.kernels.gpu.product import Product, ProductSizes, as_product
from cldnnc.backend.kernels.maps import stage
from cldnnc.backend.kernels.space import Point
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Load
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, axes, variable
from cldnnc.ir.rewrite import loads

_DEPTH = 16  # of one step of the sum
_QUAD = 4
_GROUPS = ((8, 8), (16, 4), (4, 16), (16, 16))
_REGISTER_TILES = ((8, 8), (4, 8), (8, 4), (4, 4), (2, 4), (1, 4))


@dataclass(frozen=True)
class FmaTile:
    row_threads: int
    column_threads: int
    thread_rows: int
    thread_columns: int
    splits: int

    @property
    def rows(self) -> int:
        return self.row_threads * self.thread_rows

    @property
    def columns(self) -> int:
        return self.column_threads * self.thread_columns

    @property
    def threads(self) -> int:
        return self.row_threads * self.column_threads

    @property
    def local_bytes(self) -> int:
        return 4 * (self.rows * (_DEPTH + _QUAD) + _DEPTH * self.columns)


def offer(node: Node, context: KernelContext) -> Iterator[Candidate]:
    product = as_product(node) if context.target.kind == "gpu" else None
    if product is None or _sum_type(product).size != 4 or tensor_product(node, context):
        return
    for tile, seconds in _variants(product.sizes, context.target, node in context.persistent):
        yield Candidate("fma_tiles", dict(vars(tile)), seconds, partial(_build, product, context, tile))


@lru_cache(costs.REMEMBERED_SIZES)
def _variants(sizes: ProductSizes, target: Target, is_persistent: bool) -> list[tuple[FmaTile, float]]:
    steps, found = ceil_div(sizes.taps * sizes.channels, _DEPTH), []
    for group, registers, splits in combinations(_GROUPS, _REGISTER_TILES, possible_splits(sizes, steps)):
        tile = FmaTile(*group, *registers, splits)
        fits = tile.threads == target.group_size if is_persistent else tile.threads <= target.group_size
        if fits and tile.local_bytes <= target.local_memory:
            found.append((tile, costs.fma_tiles(sizes, target.compute_units, tile, ceil_div(steps, splits))))
    return found


def _any_right(product: Product) -> Expr:
    return product.right(product.batch, variable("column", product.columns), axes(product.window), Index())


def _sum_type(product: Product) -> DType:
    return _any_right(product).dtype


def _build(product: Product, context: KernelContext, tile: FmaTile) -> list[Kernel]:
    builder, depth, dtype = context.builder(), product.depth, _sum_type(product)
    depth_quads, column_quads = ceil_div(depth, _QUAD), ceil_div(product.columns, _QUAD)

    position = variable("quartet", depth_quads) * _QUAD + lanes(_QUAD)
    tap, channel = product.tap_and_channel(position.clamp(depth))
    cell = product.cell(product.batch, product.row, tap)
    element = product.left(
        tuple(at.clamp(extent) for at, extent in zip(cell, product.cells, strict=True)), channel
    )
    left = fn.where(fn.inside((*cell, position), (*product.cells, depth)), element, 0)

    def right(at: Point) -> Expr:
        return product.right(at[0], at[-1].clamp(product.columns), at[1:-2], at[-2])

    step_tap, step_channel = product.tap_and_channel(variable("step", depth))
    point = (product.batch, *step_tap, step_channel, variable("quartet", column_quads) * _QUAD + lanes(_QUAD))
    sample, packing = _any_right(product), list[Kernel]()
    if all(load.tensor.data is not None for load in loads(sample)):
        stored = sample.tensor.dtype if isinstance(sample, Load) else dtype
        shape = (product.batches, *product.window, product.channels, column_quads * _QUAD)
        packed, packing = stage(context, f"{product.node.output.name}#weights", shape, stored, right)
        right_quad = packed[point]
    else:
        right_quad = right(point)

    epilogue = gpu_epilogue(product, context, builder, dtype, _QUAD, tile.splits)
    grid = costs.grid(product, tile.rows, tile.columns, tile.splits)
    kernel = builder.finish(
        "fma_tiles",
        tiles=grid.tiles,
        group_size=tile.threads,
        local_bytes=tile.local_bytes,
        parameters=dict(vars(tile)),
        product=product,
        grid=grid,
        dtype=dtype,
        steps=ceil_div(depth, _DEPTH * tile.splits),
        left=builder.reader("left", left, ("batch", "row", "quartet"), _QUAD),
        right=builder.reader("right", right_quad, ("batch", "step", "quartet"), _QUAD),
        epilogue=epilogue,
    )
    return [*packing, kernel, *epilogue.then]
