"""Resize. The cells that each output reads, and their weights, are tabulated for each axis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder, Point, checked_shape
from cldnnc.frontends.lowering import reductions, views
from cldnnc.frontends.onnx.registry import Call, operator
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.index import Index, with_axis

_MAX_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class _Axis:
    extent: int
    size: int  # of the output
    scale: float
    start: float = 0.0  # of the region of interest
    end: float = 1.0


def _cropped(x: Array, axis: _Axis) -> Array:
    last = axis.extent - 1
    if axis.size == 1:
        return x + (axis.start + axis.end) * last / 2
    return axis.start * last + x * (axis.end - axis.start) * last / (axis.size - 1)


def _half_pixel(x: Array, axis: _Axis) -> Array:
    return (x + 0.5) / axis.scale - 0.5


def _symmetric(x: Array, axis: _Axis) -> Array:
    offset = axis.extent / 2 * (1 - axis.size / (np.float32(axis.scale) * axis.extent))
    return np.asarray(offset + _half_pixel(x.astype(np.float64), axis), np.float32)


def _tied(places: Array) -> Array:
    """A place that only rounding keeps from lying halfway between two cells is a tie."""
    halfway = np.floor(places) + 0.5
    return np.where(np.abs(places - halfway) <= 1e-6, halfway, places)


# Where in the input the outputs `x` lie.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, axis: _half_pixel(x, axis) if axis.size > 1 else x,
    "align_corners": lambda x, axis: x * (axis.extent - 1) / max(axis.size - 1, 1),
    "asymmetric": lambda x, axis: x / axis.scale,
    "tf_half_pixel_for_nn": lambda x, axis: (x + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(_tied(x) - 0.5),
    "round_prefer_ceil": lambda x: np.floor(_tied(x) + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _plan(
    call: Call, x: Tensor, roi: Tensor | None, scales: Tensor | None, sizes: Tensor | None
) -> dict[int, _Axis]:
    along = [views.checked_axis(axis, x.rank) for axis in call["axes"] or range(x.rank)]
    extents = np.array([x.shape[axis] for axis in along], np.float32)
    wanted = call.numbers(sizes) if sizes else []
    given = wanted or call.setting("scales", scales) or []
    if len(given) != len(along) or not all(0 < number < math.inf for number in given):
        raise ShapeError(f"it needs a positive scale or size for each of {len(along)} axes, not {given}")
    # In f32, as the runtimes and ONNX's shape inference have it: 0.7 of 10 is 7.
    factors = np.array(given, np.float32) / (extents if wanted else 1)
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if not wanted:
        wanted = [int(size) for size in factors * extents]
    elif policy != "stretch":
        factors[:] = factors.min() if policy == "not_larger" else factors.max()
        wanted = [int(size + 0.5) for size in factors * extents]
    region = [0.0] * len(along) + [1.0] * len(along)
    if roi and roi.size and call["coordinate_transformation_mode"] == "tf_crop_and_resize":
        region = call.numbers(roi)
    return {
        axis: _Axis(x.shape[axis], wanted[at], float(factors[at]), region[at], region[at + len(along)])
        for at, axis in enumerate(along)
    }


def _nearest(call: Call, x: Tensor, position: int, axis: _Axis, places: Array) -> Tensor:
    older = "ceil" if axis.scale < 1 else "floor"
    cells = np.clip(_ROUNDINGS[call.get("nearest_mode", older)](places), 0, axis.extent - 1).astype(np.int32)
    if np.array_equal(cells, np.arange(axis.size) * axis.extent // axis.size):
        shape = with_axis(x.shape, position, axis.size)
        return call.builder.gather(
            x, shape, lambda at: with_axis(at, position, at[position] * axis.extent // axis.size)
        )
    return views.take(call.builder, x, call.builder.constant(cells), position)


def _filter(call: Call, axis: _Axis, places: Array) -> tuple[Array, Array]:
    """For each output, the first cell that it reads and the weights from there on."""
    squeeze = min(axis.scale, 1.0) if call["antialias"] else 1.0
    reach = math.ceil((2 if call["mode"] == "cubic" else 1) / squeeze)
    first = np.floor(places) - reach + 1
    cells = first[:, None] + np.arange(2 * reach)
    distance = np.abs(cells - places[:, None]) * squeeze
    weights = np.maximum(1 - distance, 0)
    if call["mode"] == "cubic":
        a = call["cubic_coeff_a"]
        near = np.polyval([a + 2, -a - 3, 0, 1], distance)
        far = np.polyval([a, -5 * a, 8 * a, -4 * a], distance)
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    if call["exclude_outside"]:
        weights = np.where((cells >= 0) & (cells < axis.extent), weights, 0)
    return first, weights / weights.sum(axis=1, keepdims=True)


def _interpolated(builder: Builder, x: Tensor, position: int, first: Array, table: Array) -> Tensor:
    dtype = x.dtype.widened if x.dtype.is_float else DType.f32
    starts, weights = builder.constant(first, DType.i32), builder.constant(table, dtype)
    size, taps = weights.shape
    shape = with_axis(x.shape, position, size)

    def term(point: Point, tap: Point) -> Expr:
        cell = starts[point[position]] + tap[0]
        return weights[point[position], tap[0]] * reductions.as_float(x[with_axis(point, position, cell)])

    if taps > _MAX_UNROLLED_TAPS:
        return builder.fold("add", shape, [taps], term)
    return builder.compute(
        shape, dtype, lambda at: reduce(Expr.__add__, (term(at, (Index(tap),)) for tap in range(taps)))
    )


@operator(
    "Resize",
    "Upsample",
    mode=("nearest", "linear", "bilinear", "cubic"),
    coordinate_transformation_mode=tuple(_COORDINATES),
    nearest_mode=tuple(_ROUNDINGS),
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def resize(
    call: Call,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    builder, mode = call.builder, call.get("coordinate_transformation_mode", "asymmetric")
    plan = _plan(call, x, None, roi, None) if call.version < 11 else _plan(call, x, roi, scales, sizes)
    shape = checked_shape([plan[at].size if at in plan else size for at, size in enumerate(x.shape)], x.dtype)
    if 0 in shape or not x.size:
        return builder.compute(shape, x.dtype, lambda _: 0)
    if max(*shape, *x.shape) * 64 > limits.MAX_EVALUATED_BYTES:
        raise ShapeError(f"an axis of {max(*shape, *x.shape):,} elements is too long to resize")
    result, outside = x, []
    for position, axis in plan.items():
        if axis == _Axis(axis.extent, axis.extent, 1.0):
            continue
        places = _COORDINATES[mode](np.arange(axis.size, dtype=np.float32), axis)
        if mode == "tf_crop_and_resize":
            beyond = (places < 0) | (places > axis.extent - 1)
            outside.append(builder.constant(beyond.reshape(-1, *[1] * (x.rank - 1 - position))))
            places = np.clip(places, 0, axis.extent - 1)
        if call["mode"] == "nearest":
            result = _nearest(call, result, position, axis, places)
        else:
            result = _interpolated(builder, result, position, *_filter(call, axis, places.astype(np.float64)))
    if result.dtype.is_float and not x.dtype.is_float:
        result = builder.elementwise(lambda value: fn.apply("rint", value), result)
    result = views.convert(builder, result, x.dtype)
    fill = fn.cast(call["extrapolation_value"] if outside else 0, x.dtype)
    for flags in outside:
        result = builder.elementwise(lambda flag, value: fn.where(flag, fill, value), flags, result)
    return result
