"""Two branches, of which a run takes one."""

from collections.abc import Callable, Sequence

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import variables
from cldnnc.frontends.regions import Region
from cldnnc.frontends.sizing import LONGEST
from cldnnc.frontends.symbolic import as_size
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size

# Lowers a branch. It gives None for one that fails every run that takes it.
Branch = Callable[[], Sequence[Tensor] | None]


class UnlikeError(ShapeError):
    """Only a condition that is known at compile time could settle the type or the number of axes."""


def fail_if_taken(builder: Builder, branch: str, cause: str) -> None:
    """To be called inside the branch."""
    message = f"took its {branch}, which does not fit these shapes: {cause}"
    builder.sizing.require(fn.constant(False, DType.bool), message)


def choose(builder: Builder, condition: Expr, then: Branch, otherwise: Branch) -> list[Tensor]:
    """The results of the branch that is taken. Their sizes may differ from the other's."""
    outer = variables.known_symbols(builder)
    lowered: list[tuple[Region, Sequence[Tensor] | None]] = []
    for holds, branch in ((condition, then), (~condition, otherwise)):
        flag = variables.declare(builder, (), DType.i32, lambda _: fn.cast(holds, DType.i32))  # noqa: B023
        with builder.region(flag) as region:
            lowered.append((region, branch()))
    first = lowered[0][0]
    regions, results = zip(*(item for item in lowered if item[1] is not None), strict=True)
    if len({len(own) for own in results}) > 1:
        raise ShapeError("its branches give different numbers of results")
    # The self-test goes on past a fault, and must not find stale values then.
    start = None if len(regions) == 2 else lambda _: 0
    chosen: dict[tuple[Size, ...], Size] = {}

    def size_of(options: tuple[Size, ...]) -> Size:
        if all(sz.same(size, options[0]) for size in options) and outer >= set(sz.symbols_of(options)):
            return options[0]
        if options not in chosen:
            low, high = min(map(sz.lowest, options)), max(sz.largest(options))
            holder, chosen[options] = variables.declare_size(builder, low, low, high, before=first)
            for region, size in zip(regions, options, strict=True):
                variables.assign_size(builder, region, holder, size)
        return chosen[options]

    def joined(options: Sequence[Tensor]) -> Tensor:
        if len({(x.rank, x.dtype) for x in options}) > 1:
            given = " and ".join(map(str, options))
            raise UnlikeError(f"its branches give {given}, which must agree in type and number of axes")
        if len(options) > 1 and (listed := _listed_sizes(builder, options)):
            return builder.tensor_of(list(map(size_of, listed)), options[0].shape)
        sizes = list(map(size_of, zip(*(x.sizes for x in options), strict=True)))
        variable = variables.declare(builder, sizes, options[0].dtype, start, before=first)
        for region, value in zip(regions, options, strict=True):
            variables.assign(builder, region, variable, value)
        return variable

    return list(map(joined, zip(*results, strict=True)))


def _listed_sizes(builder: Builder, options: Sequence[Tensor]) -> list[tuple[Size, ...]]:
    """The options for each element, if the branches give a shape. As sizes, they keep their bounds."""
    first = options[0]
    if first.dtype is not DType.i64 or first.rank > 1 or not 0 < first.size <= limits.MAX_RANK:
        return []
    if not all(x.is_fixed and x.shape == first.shape for x in options):
        return []
    found = []
    for elements in zip(*map(builder.elements, options), strict=True):
        sizes = tuple(size for size in map(as_size, elements) if size is not None)
        is_small = all(sz.lowest(size) > -LONGEST and sz.highest(size) < LONGEST for size in sizes)
        # To a Reshape, a constant 0 means something else than a size that turns out 0.
        if len(sizes) < len(options) or not is_small or 0 < sizes.count(0) < len(sizes):
            return []
        found.append(sizes)
    return found
