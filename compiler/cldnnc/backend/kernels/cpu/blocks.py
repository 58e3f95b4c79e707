"""Products with weights in blocks, which are read as they lie. One kernel serves any number of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from cldnnc.backend.codegen.body import INT_MAX, first_lane, lanes
from cldnnc.backend.codegen.kernel import Kernel, Point
from cldnnc.backend.kernels.context import Candidate, KernelContext
from cldnnc.backend.kernels.cpu import machine
from cldnnc.backend.kernels.cpu.epilogue import cpu_epilogue
from cldnnc.backend.kernels.cpu.grid import CpuGrid, TiledAxis
from cldnnc.backend.kernels.cpu.loops import Loop, LoopNest
from cldnnc.backend.kernels.items import ItemLoop
from cldnnc.backend.kernels.maps import stage
from cldnnc.backend.kernels.products import Product
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.blocks import PANEL, BlockWeights
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Load, Tensor
from cldnnc.ir.index import Index, variable
from cldnnc.ir.rewrite import memory_loads

ROUNDED, EXACT = "cpu_blocks_rounded", "cpu_blocks"
# Sums of 16 bits hold the products of this many 4-bit codes, 16 in each half: 16 * 15 * 127 < 2^15.
_LONGEST_SPAN = 32
_MOST_ROWS = 8  # of a strip
_TILE_ROWS = 128
_FEWEST_COLUMN_TILES = 48
_TILE_BUNCHES = 4
_MOST_STREAMS = 4
_FEWEST_BUNCHES = 12  # for the cores to share
_BYTE_PRODUCTS = 3  # for the time of one in f32


@dataclass(frozen=True)
class _Form:
    """A sum runs in spans of terms, each within one block. Rounded activations have a scale for each."""

    product: Product
    weights: BlockWeights
    is_rounded: bool

    @property
    def span(self) -> int:
        unit, block = self.weights.per_word, self.weights.block
        return max(terms for terms in range(unit, _LONGEST_SPAN + 1, unit) if block % terms == 0)

    @property
    def spans(self) -> int:
        return ceil_div(self.product.channels, self.span)

    @property
    def record(self) -> int:
        """Words of a rounded span: its bytes, their scale, and their sum."""
        return self.span // 4 + 2

    def activation(self, row: Index, term: Index) -> Expr:
        """Zero past the end of a row."""
        product = self.product
        value = product.element((Index(), row), term.clamp(product.channels))
        return fn.where(fn.inside([term], [product.channels]), value, 0)


def block_candidates(
    product: Product, weights: BlockWeights, may_round: bool, context: KernelContext
) -> Iterator[Candidate]:
    form, target = _Form(product, weights, may_round), context.target
    if not 0 < product.rows * form.spans < INT_MAX // 16:
        return
    products = math.prod(product.typical_sizes) * product.depth / (_BYTE_PRODUCTS if may_round else 1)
    cycles = max(
        products / (target.ports * target.vector_width), weights.codes.nbytes * target.memory_cycles_per_byte
    )
    seconds = machine.seconds(target, cycles, _FEWEST_COLUMN_TILES)
    yield Candidate(ROUNDED if may_round else EXACT, {}, seconds, partial(_kernels, form, context))


def _rounded(form: _Form, context: KernelContext) -> tuple[Tensor, Kernel]:
    product, builder = form.product, context.builder()
    sizes = (product.row_count, form.spans * form.record)
    records = context.scratch(f"{product.node.output.name}#rounded", sizes, DType.u32)
    width = math.gcd(form.span, max(8, context.target.vector_width))
    term = variable("part", form.spans * form.span // width) * width + lanes(width)
    items = ItemLoop.partitioned(context.target, product.row_count, form.spans * form.span)
    return records, items.kernel(
        builder,
        "cpu_round",
        form=form,
        width=width,
        read=builder.reader("source", form.activation(product.row, term), ("row", "part"), width),
        records=builder.buffer(records),
    )


def _exact_rows(form: _Form, context: KernelContext) -> tuple[Expr, list[Kernel]]:
    """The first element of `row`, from which its terms follow one by one."""
    product, depth = form.product, form.spans * form.span
    terms = form.activation(product.row, lanes(depth))
    if isinstance(terms, Load) and terms.tensor.dtype is DType.f32 and len(memory_loads(terms)) == 1:
        address = context.storage.address(terms.tensor, terms.indices)
        if first_lane(address, depth) is not None:
            return form.activation(product.row, Index()), []

    def element(point: Point) -> Expr:
        return form.activation(*point)

    name = f"{product.node.output.name}#source"
    copy, kernels = stage(context, name, (product.row_count, depth), DType.f32, element)
    return copy[product.row, 0], kernels


def _streams(panels: int, abreast: int) -> int:
    """The most that leave enough bunches, and repeat little work in the last."""
    counts = range(_MOST_STREAMS, 0, -abreast)
    fitting = (x for x in counts if panels >= _FEWEST_BUNCHES * x and 16 * (-panels % x) <= panels)
    return next(fitting, abreast)


def _kernels(form: _Form, context: KernelContext) -> list[Kernel]:
    product, weights, target = form.product, form.weights, context.target
    if form.is_rounded:
        records, rounding = _rounded(form, context)
        first: Expr = records[product.row, 0]
        before = [rounding]
    else:
        first, before = _exact_rows(form, context)
    vectors = max(2, PANEL // target.vector_width)
    height = min(_MOST_ROWS, (target.vector_registers - vectors - 1) // vectors)
    panel = machine.Panel(target, target.vector_width, vectors, height)
    span_bytes = form.span * panel.columns * (1 if form.is_rounded else 4)
    chunks = ceil_div(form.spans * span_bytes, target.l1_bytes // 2)
    streams = _streams(ceil_div(product.columns, PANEL), panel.columns // PANEL)
    strips, bunches = sz.ceiling(product.row_count, height), ceil_div(product.columns, PANEL * streams)
    tile_strips = ceil_div(_TILE_ROWS, height)
    row_tiles = ceil_div(max(1, sz.typical(strips)), tile_strips)
    column_tiles = max(min(bunches, _FEWEST_COLUMN_TILES), bunches // _TILE_BUNCHES)
    grid = CpuGrid(
        1, TiledAxis("bunch", bunches, column_tiles), TiledAxis("strip", strips, row_tiles, tile_strips)
    )
    builder = context.builder()
    kernel = grid.kernel(
        builder,
        ROUNDED if form.is_rounded else EXACT,
        {},
        form=form,
        panel=panel,
        streams=streams,
        chunk=ceil_div(form.spans, chunks),
        nest=LoopNest((Loop(f"count * {form.span // 4}", 4),), (0, 1, 2, 3), range(1)),
        source=builder.pointer("source", first, ("row",)),
        codes=builder.start("codes", weights.codes),
        scales=builder.start("scales", weights.scales),
        zeros=weights.zeros and builder.start("zeros", weights.zeros),
        epilogue=cpu_epilogue(builder, product, PANEL),
    )
    return [*before, kernel]
