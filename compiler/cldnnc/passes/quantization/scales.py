"""Rounds weights to codes and scales. Sums run in a fixed order, so that every machine gets the same ones."""

from dataclasses import dataclass

import numpy as np

from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir.blocks import BlockWeights
from cldnnc.ir.dtypes import HALF_MAX, HALF_MIN, Array, DType
from cldnnc.ir.expr import Tensor

BLOCK = 32
_PIECE_ELEMENTS = 1 << 16  # which stay in the second cache
# Into how many steps a block's range is divided. Past 15, its ends are clipped for the sake of the rest.
_STEPS = (15.0, 14.5, 15.5, 16.0)
_LEAST_HALF_SCALE = HALF_MIN / 8  # of a column's largest, which then keeps 8 bits


@dataclass(frozen=True)
class ByteWeights:
    """The filters of a convolution, each with a scale."""

    codes: Tensor  # i8
    scales: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.codes, self.scales


@np.errstate(all="ignore")
def in_bytes(name: str, filters: Array) -> ByteWeights | None:
    """None unless they are finite."""
    values = filters.reshape(len(filters), -1).astype(np.float32)
    scales = np.abs(values).max(1) / np.float32(127)
    if not np.isfinite(scales).all():
        return None
    codes = _codes(values, scales[:, None], 127).astype(np.int8).reshape(filters.shape)
    return ByteWeights(
        Tensor(name, codes.shape, DType.i8, codes), Tensor(f"{name}#scales", scales.shape, DType.f32, scales)
    )


@np.errstate(all="ignore")
def in_blocks(name: str, matrix: Array, bits: int, importance: Array | None) -> BlockWeights | None:
    """Of `matrix[column, term]`, or None unless it is finite. `importance` weighs each term's error."""
    columns, depth = matrix.shape
    blocks = ceil_div(depth, BLOCK)
    codes = np.empty((columns, blocks, BLOCK), np.uint8)
    scales, zeros = np.empty((columns, blocks), np.float32), np.empty((columns, blocks), np.uint8)
    shares = np.ones((blocks * BLOCK, 1), np.float32)
    shares[:depth, 0] = 1 if importance is None else importance
    count = max(1, _PIECE_ELEMENTS // depth)
    for start in range(0, columns, count):
        part = slice(start, start + count)
        values = np.zeros((blocks * BLOCK, len(matrix[part])), np.float32)
        values[:depth] = matrix[part].T
        found = _eight_bits(_by_term(values)) if bits == 8 else _four_bits(_by_term(values), _by_term(shares))
        codes[part], scales[part], zeros[part] = (each.T for each in found)
    if not np.isfinite(scales).all():
        return None
    return BlockWeights.packing(name, codes, _narrowed(scales), None if bits == 8 else zeros, bits)


def _by_term(values: Array) -> Array:
    """From `[term, column]` to `[term of a block, block, column]`, whose sums take whole planes."""
    return np.ascontiguousarray(values.reshape(-1, BLOCK, values.shape[1]).swapaxes(0, 1))


def _codes(values: Array, scales: Array, most: int) -> Array:
    return np.asarray(np.rint(values / np.where(scales == 0, 1, scales)).clip(-most, most))


def _eight_bits(values: Array) -> tuple[Array, Array, Array]:
    """Around the middle code. A scale is rounded to f16 first, so that the codes make up for that."""
    scales = np.abs(values).max(0) / np.float32(127)
    scales = np.where((scales >= _LEAST_HALF_SCALE) & (scales <= HALF_MAX), scales.astype(np.float16), scales)
    return _codes(values, scales, 127) + 128, scales, np.full(scales.shape, 128)


def _four_bits(values: Array, shares: Array) -> tuple[Array, Array, Array]:
    """Tries a few grids over each block's range, each with the scale of least squares for its codes."""
    low, high = np.minimum(values.min(0), 0), np.maximum(values.max(0), 0)
    span = high - low
    unit = np.where(span > 0, span, 1)
    values, middle = values / unit, (low / unit + high / unit) / 2
    weighted, codes, work = values * shares, np.empty_like(values), np.empty_like(values)

    def round_to(steps: Array | float) -> Array:
        """Fills `codes`, less the zeros that it returns."""
        zeros = np.rint(7.5 - middle * steps).clip(0, 15)
        np.rint(np.multiply(values, steps, out=codes), out=codes)
        np.minimum(np.maximum(codes, -zeros, out=codes), 15 - zeros, out=codes)
        return np.asarray(zeros)

    gains, scales, best = np.zeros_like(span), np.zeros_like(span), np.full_like(span, _STEPS[0])
    for steps in _STEPS:
        round_to(steps)
        along = np.multiply(codes, weighted, out=work).sum(0)
        scale = along / np.multiply(np.square(codes, out=work), shares, out=work).sum(0)
        is_better = along * scale > gains  # by which the squared error falls
        for kept, new in ((gains, along * scale), (scales, scale), (best, steps)):
            np.copyto(kept, new, where=is_better)
    zeros = round_to(best)
    return codes + zeros, scales * span, zeros


def _narrowed(scales: Array) -> Array:
    """As f16, unless a column would overflow or fade away."""
    peaks = np.abs(scales).max(1)
    fits = peaks.max() <= HALF_MAX and peaks.min(initial=np.inf, where=peaks > 0) >= _LEAST_HALF_SCALE
    return scales.astype(np.float16) if fits else scales
