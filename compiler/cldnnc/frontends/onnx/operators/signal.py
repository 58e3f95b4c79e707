"""Fourier transforms and mel filters. ONNX defines the windows as functions."""

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.builder import Point
from cldnnc.frontends.lowering import fourier
from cldnnc.frontends.lowering.views import checked_axis
from cldnnc.frontends.onnx.registry import Call, operator, single
from cldnnc.frontends.onnx.tensors import dtype_of
from cldnnc.ir import extents
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import Size


def _check_parts(x: Tensor, one_sided: bool, inverse: bool = False) -> None:
    if x.rank < 2 or x.sizes[-1] not in (1, 2):
        raise ShapeError(f"its input needs a last axis of 1 (real) or 2 (complex), but is {list(x.sizes)}")
    if one_sided and (x.sizes[-1] == 2) != inverse:
        raise ShapeError(f"with onesided=1 its input must be {'complex' if inverse else 'real'}")


def _size(call: Call, tensor: Tensor) -> Size:
    return call.builder.sizing.limited(call.sizes(single(tensor))[0])


@operator("DFT")
def dft(call: Call, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    inverse, one_sided = bool(call["inverse"]), bool(call["onesided"])
    _check_parts(x, one_sided, inverse)
    along = checked_axis(call.number(axis) if axis else call.get("axis", -2), x.rank)
    if along == x.rank - 1:
        raise ShapeError("its axis cannot be the last, which holds the real and imaginary parts")
    usual = 2 * (x.sizes[along] - 1) if inverse and one_sided else x.sizes[along]
    return fourier.dft(call.builder, x, along, _size(call, length) if length else usual, inverse, one_sided)


@operator("STFT")
def stft(
    call: Call, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    builder, sizing, one_sided = call.builder, call.builder.sizing, bool(call["onesided"])
    # PyTorch's exporters leave out the last axis of a real signal.
    parts = 1 if x.rank == 2 else x.sizes[-1] if x.rank == 3 else 0
    if x.rank != 2:
        _check_parts(x, one_sided)
    if parts == 0 or (window and window.rank != 1):
        raise ShapeError("it takes a signal of shape [batch, length, 1 or 2], and a window with one axis")
    span = _size(call, length) if length else window.sizes[0] if window else x.sizes[1]
    if window:
        span = sizing.unified(
            span, window.sizes[0], f"frame_length is {span}, but the window has {window.sizes[0]}"
        )
    hop = call.sizes(single(step))[0]
    sizing.require_at_most(1, hop, "got a frame_step under 1")
    sizing.require_at_most(span, x.sizes[1], "got a signal that is shorter than a frame")
    hop = sz.minimum(sz.maximum(hop, 1), max(x.shape[1], 1))

    def sample(point: Point) -> Expr:
        batch, frame, within, part = point
        value = x[(batch, extents.times(frame, hop) + within, part)[: x.rank]]
        return value * window[within] if window else value

    count = sz.maximum(x.sizes[1] - span, 0) // hop + 1
    frames = builder.compute((x.sizes[0], count, span, parts), x.dtype, sample)
    return fourier.dft(builder, frames, 2, span, False, one_sided)


@operator("MelWeightMatrix")
def mel_weight_matrix(call: Call, *settings: Tensor) -> Tensor:
    """Triangles whose corners are whole bins, evenly spaced in mels, as ONNX Runtime places them."""
    bands, length, rate, lowest, highest = map(call.number, settings)
    if bands < 0 or length < 1 or rate < 1 or not 0 <= lowest <= highest:
        raise ShapeError("its sizes and sample rate must be positive, and its edges must rise from 0 or more")
    bins = length // 2 + 1
    if not (length + 1) * highest / rate < bins:
        raise ShapeError(f"its upper edge of {highest:g} Hz is beyond half of the sample rate {rate}")
    if max(bands, length) > limits.MAX_DFT_LENGTH:
        raise ShapeError(f"its sizes are over the limit of {limits.MAX_DFT_LENGTH:,}")
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    corners = call.builder.constant((length + 1) * 700 * np.expm1(mels) // rate, DType.i32)
    dtype = dtype_of(call["output_datatype"])
    wide = DType.f64 if dtype is DType.f64 else DType.f32

    def weight(point: Point) -> Expr:
        own = fn.cast(point[0], wide)
        left, peak, right = (fn.cast(corners[point[1] + at], wide) for at in range(3))
        slope = fn.where(own < peak, (own - left) / (peak - left), (right - own) / (right - peak))
        return fn.where(fn.equal(own, peak), 1.0, fn.maximum(slope, 0.0))

    return call.builder.compute((bins, bands), dtype, weight)
