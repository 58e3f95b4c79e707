"""Products with `BlockWeights`, which are decoded a piece at a time, so that they never exist whole."""

import numpy as np

from cldnnc.ir.blocks import PANEL, BlockWeights
from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Tensor

_PIECE_ELEMENTS = 1 << 18  # which stay in the second cache
_FEWEST_PANELS = 4


def block_product(left: Array, weights: BlockWeights, columns: int) -> Array:
    """`left` times the first `columns` of the weights, and as many of their terms as it has."""
    depth = left.shape[-1]
    rows, result = left.reshape(-1, depth), np.empty((left.size // depth, columns), np.float32)
    width = PANEL * max(_PIECE_ELEMENTS // (PANEL * depth), _FEWEST_PANELS)
    for start in range(0, columns, width):
        piece = decoded(weights, slice(start // PANEL, (start + width) // PANEL))
        result[:, start : start + width] = rows @ piece[:depth, : columns - start]
    return result.reshape(*left.shape[:-1], columns)


def decoded(weights: BlockWeights, panels: slice = slice(None)) -> Array:
    """Some panels as f32 `[term, column]`, with their padding."""

    def side_by_side(tensor: Tensor) -> Array:
        assert tensor.data is not None
        return tensor.data[panels].swapaxes(0, 1).reshape(tensor.shape[1], 1, -1)

    codes = side_by_side(weights.codes) >> weights.shifts[:, None]
    codes &= (1 << weights.bits) - 1
    values = codes.view(np.int32).astype(np.float32).reshape(weights.scales.shape[1], weights.block, -1)
    values -= side_by_side(weights.zeros).astype(np.float32) if weights.zeros else 1 << weights.bits - 1
    values *= side_by_side(weights.scales).astype(np.float32, copy=False)
    return values.reshape(-1, values.shape[-1])
