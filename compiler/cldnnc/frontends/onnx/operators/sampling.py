"""Operators that read an image at places computed at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.frontends.shapes import misfit
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.extents import as_real, not_past
from cldnnc.ir.index import Index
from cldnnc.ir.sizes import Size

Taps = list[tuple[Expr, Expr]]  # cells along one axis, each with its weight


def _cell(place: Expr) -> Expr:
    """An i32 that is far enough from overflow to add a few taps to."""
    return fn.cast(fn.clip(place, -(1 << 30), 1 << 30), DType.i32)


def _linear_taps(place: Expr) -> Taps:
    low = fn.apply("floor", place)
    cell, share = _cell(low), place - low
    return [(cell, 1 - share), (cell + 1, share)]


def _cubic_taps(place: Expr) -> Taps:
    (cell, rest), (_, share) = _linear_taps(place)

    def near(distance: Expr) -> Expr:
        return (1.25 * distance - 2.25) * distance * distance + 1

    def far(distance: Expr) -> Expr:
        return ((3.75 - 0.75 * distance) * distance - 6) * distance + 3

    return [
        (cell - 1, far(share + 1)),
        (cell, near(share)),
        (cell + 1, near(rest)),
        (cell + 2, far(rest + 1)),
    ]


def _weighted(read: Callable[[Sequence[Expr]], Expr], taps: Sequence[Taps]) -> list[Expr]:
    """The weighted value at each combination of the axes' taps."""
    return [
        reduce(Expr.__mul__, [weight for _, weight in corner]) * read([cell for cell, _ in corner])
        for corner in product(*taps)
    ]


def _reflected(place: Expr, low: float, high: Expr | float) -> Expr:
    if not isinstance(high, Expr) and high <= low:
        return fn.constant(low, place.dtype)
    period = fn.maximum(2 * (high - low), 1) if isinstance(high, Expr) else 2 * (high - low)
    folded = fn.apply("rem", abs(place - low), period)
    return low + fn.minimum(folded, period - folded)


@operator(
    "GridSample",
    mode=("linear", "bilinear", "nearest", "cubic", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
)
def grid_sample(call: Call, x: Tensor, grid: Tensor) -> Tensor:
    image, padding = x.sizes[2:], call["padding_mode"]
    fault = misfit("a grid", grid, x)
    if grid.rank != x.rank or not 0 < len(image) <= 4:
        raise fault
    call.builder.sizing.matched((grid.sizes[0], grid.sizes[-1]), (x.sizes[0], len(image)), str(fault))
    margin = 0.0 if call["align_corners"] else 0.5

    def taps(normalized: Expr, size: Size) -> Taps:
        extent = as_real(size)
        place = (normalized + 1) * ((extent - 1) / 2 + margin) - margin
        if call["mode"] == "nearest":
            found: Taps = [(_cell(fn.apply("rint", place)), fn.constant(1, place.dtype))]
        else:
            found = _cubic_taps(place) if call["mode"].endswith("cubic") else _linear_taps(place)
        if padding != "reflection":
            return found
        low, high = -margin, extent - 1 + margin
        return [(_cell(_reflected(fn.cast(cell, DType.f32), low, high)), weight) for cell, weight in found]

    def element(point: Point) -> Expr:
        def read(cells: Sequence[Expr]) -> Expr:
            value = x[(*point[:2], *map(not_past, cells, image))]
            inside = [(cell >= 0) & (cell < extent) for cell, extent in zip(cells, image, strict=True)]
            return fn.where(fn.all_of(inside), value, 0) if padding == "zeros" else value

        along = [
            taps(grid[point[0], *point[2:], len(image) - 1 - axis], size) for axis, size in enumerate(image)
        ]
        if call["mode"] == "nearest":
            return read([cell for ((cell, _),) in along])
        return reduce(Expr.__add__, _weighted(read, along))

    return call.builder.compute((*x.sizes[:2], *grid.sizes[1:-1]), x.dtype, element)


class _Bins:
    """RoiAlign's samples along one axis of the image: 0 is y, 1 is x."""

    def __init__(self, call: Call, x: Tensor, rois: Tensor, axis: int) -> None:
        self._call, self._rois, self._axis = call, rois, axis
        self.extent = x.sizes[2 + axis]
        self.size: int = call["output_width" if axis else "output_height"]
        self.fixed: int = max(call["sampling_ratio"], 0)
        # Adaptive samples are nearly a cell apart, so few more than `extent` can fall on the image.
        self.steps = self.fixed or self.extent + 4

    def sample(self, roi: Index, output: Index, step: Index) -> tuple[Taps, Expr, Expr]:
        """The taps of a bin's sample, whether the bin has that sample, and how many it has."""
        aligned = self._call["coordinate_transformation_mode"] == "half_pixel"
        start, end = (
            self._rois[roi, corner - self._axis] * self._call["spatial_scale"] - (0.5 if aligned else 0.0)
            for corner in (1, 3)
        )
        width = (end - start if aligned else fn.maximum(end - start, 1)) / self.size
        count = fn.constant(self.fixed, width.dtype) if self.fixed else fn.maximum(fn.apply("ceil", width), 1)
        origin, number = start + width * output, fn.cast(step, width.dtype)
        exists = fn.constant(True, DType.bool) if self.fixed else width > 0
        if not self.fixed:
            number += fn.clip(fn.apply("floor", (-1 - origin) * count / width - 0.5), 0, count - 1)
            exists &= number < count
        place = origin + (number + 0.5) * width / count
        counted = exists & (place >= -1) & (place <= self.extent)
        taps = _linear_taps(fn.clip(place, 0, self.extent - 1))
        return (
            [(not_past(cell, self.extent), fn.where(counted, weight, 0)) for cell, weight in taps],
            exists,
            count,
        )


@operator("RoiAlign", mode=("avg", "max"), coordinate_transformation_mode=("half_pixel", "output_half_pixel"))
def roi_align(call: Call, x: Tensor, rois: Tensor, images: Tensor) -> Tensor:
    fault = misfit("regions", rois, x)
    if x.rank != 4 or images.rank != 1:
        raise fault
    call.builder.sizing.matched(rois.sizes, (*images.sizes, 4), str(fault))
    return call.builder.checked(_aligned(call, x, rois, images), images, 0, x.sizes[0] - 1, "a batch index")


def _aligned(call: Call, x: Tensor, rois: Tensor, images: Tensor) -> Tensor:
    rows, columns = _Bins(call, x, rois, 0), _Bins(call, x, rois, 1)
    shape = (*images.sizes, x.sizes[1], rows.size, columns.size)
    if call["mode"] == "avg" and not rows.fixed:
        return _separable_average(call, x, images, rows, columns)

    def term(point: Point, step: Point) -> Expr:
        down, has_row, _ = rows.sample(point[0], point[2], step[0])
        across, has_column, _ = columns.sample(point[0], point[3], step[1])
        parts = _weighted(lambda cells: x[images[point[0]], point[1], *cells], [down, across])
        if call["mode"] == "avg":
            return reduce(Expr.__add__, parts) / rows.fixed**2
        return fn.where(has_row & has_column, reduce(fn.maximum, parts), x.dtype.lowest)

    total = call.builder.fold(
        "add" if call["mode"] == "avg" else "max", shape, [rows.steps, columns.steps], term
    )
    if call["mode"] == "max":
        total = call.builder.elementwise(_zero_if_empty, total)
    return views.convert(call.builder, total, x.dtype)


def _zero_if_empty(peak: Expr) -> Expr:
    return fn.where(fn.equal(peak, peak.dtype.lowest), 0, peak)


def _separable_average(call: Call, x: Tensor, images: Tensor, rows: _Bins, columns: _Bins) -> Tensor:
    """With no fixed number of samples, a bin is a weighted sum over all rows and then over all columns."""
    builder = call.builder

    def shares(bins: _Bins) -> Tensor:
        def term(point: Point, step: Point) -> Expr:
            taps, _, count = bins.sample(point[0], point[1], step[0])
            hits = [fn.where(fn.equal(cell, point[2]), weight, 0) for cell, weight in taps]
            return reduce(Expr.__add__, hits) / count

        return builder.fold("add", (*images.sizes, bins.size, bins.extent), [bins.steps], term)

    down, across = shares(rows), shares(columns)
    strips = builder.fold(
        "add",
        (*images.sizes, x.sizes[1], rows.size, columns.extent),
        [rows.extent],
        lambda at, step: down[at[0], at[2], step[0]] * x[images[at[0]], at[1], step[0], at[3]],
    )
    total = builder.fold(
        "add",
        (*strips.sizes[:3], columns.size),
        [columns.extent],
        lambda at, step: across[at[0], at[3], step[0]] * strips[*at[:3], step[0]],
    )
    return views.convert(builder, total, x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(call: Call, x: Tensor, rois: Tensor) -> Tensor:
    bins: list[int] = call["pooled_shape"]
    fault = misfit("regions", rois, x)
    if x.rank != 4 or rois.rank != 2 or len(bins) != 2:
        raise fault
    call.builder.sizing.unified(rois.sizes[1], 5, str(fault))

    def covers(roi: Index, axis: int, output: Index, cell: Index) -> Expr:
        scaled = (rois[roi, corner - axis] * call["spatial_scale"] for corner in (2, 4))
        start, end = (_cell(value + fn.where(value < 0, -0.5, 0.5)) for value in scaled)
        length, offset = fn.cast(fn.maximum(end - start + 1, 1), DType.i64), fn.cast(cell, DType.i64) - start
        return ((offset + 1) * bins[axis] > length * output) & (offset * bins[axis] < length * (output + 1))

    def largest(axis: int, read: Callable[[Point, Index], Expr]) -> Tensor:
        shape = (rois.sizes[0], x.sizes[1], bins[0], bins[1] if axis else x.sizes[3])

        def term(point: Point, step: Point) -> Expr:
            return fn.where(
                covers(point[0], axis, point[2 + axis], step[0]), read(point, step[0]), x.dtype.lowest
            )

        return call.builder.fold("max", shape, [x.sizes[2 + axis]], term)

    strips = largest(0, lambda at, row: x[_cell(rois[at[0], 0]), at[1], row, at[3]])
    images = views.narrow(call.builder, rois, 1, range(1))
    call.builder.checked(strips, images, 0, x.sizes[0] - 1, "a batch index")
    peaks = largest(1, lambda at, column: strips[*at[:3], column])
    return call.builder.elementwise(_zero_if_empty, peaks, dtype=x.dtype)
