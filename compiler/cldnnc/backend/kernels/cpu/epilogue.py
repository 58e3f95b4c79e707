"""The epilogue of a product's strip: the fused operations, and the store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cldnnc.backend.codegen.body import lanes
from cldnnc.backend.codegen.kernel import Accessor, KernelBuilder, Point
from cldnnc.backend.kernels.products import Product
from cldnnc.ir.expr import FLOAT_FUNCTIONS, Apply
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index, variable
from cldnnc.ir.rewrite import walk

_LIGHT_WEIGHT = 8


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
    return node.weight <= _LIGHT_WEIGHT and functions.isdisjoint(FLOAT_FUNCTIONS - {"rint"})


def cpu_epilogue(
    builder: KernelBuilder,
    product: Product,
    width: int,
    names: Sequence[str] = ("group", "row"),
    point: Callable[[Index], Point] | None = None,
) -> CpuEpilogue:
    """`point` leads from a column to the output in the variables `names`, where those are others."""
    vectors, tail = divmod(product.columns, width)

    def writer(name: str, column: Index, count: int) -> Accessor:
        where = point(column) if point else product.output(product.group, product.row, column)
        return builder.epilogue(name, product.node, where, (*names, "part"), count, [(product.dtype, count)])

    return CpuEpilogue(
        width,
        vectors,
        tail,
        writer("store", variable("part", vectors) * width + lanes(width), width) if vectors else None,
        writer("store_tail", variable("part", tail) + vectors * width, 1) if tail else None,
    )
