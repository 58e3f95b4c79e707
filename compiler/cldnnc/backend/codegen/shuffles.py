"""Loads whose lanes lie near each other, but do not make up one vector: windows, strides and flips.

They are put together from the whole vectors around them, which neighbouring loads then share.
"""

from dataclasses import dataclass

from cldnnc.ir.expr import Load
from cldnnc.ir.index import Clamped, Index, Lookup, Var, variable, with_axis

LANE = "lane"
_LONGEST_STRIDE = 2


@dataclass(frozen=True)
class Piece:
    """A whole vector along one axis. `number` may be out of range, where the axis' end element stands in."""

    number: Index
    count: int
    indices: tuple[Index, ...]  # of the nearest vector that exists


def shuffled(load: Load, width: int) -> list[tuple[Piece, int]] | None:
    """For each lane, the piece that holds its element, and the element's place there."""
    lane, counter = variable(LANE, width), Var(LANE, width)
    moving = [axis for axis, index in enumerate(load.indices) if counter in index.leaves()]
    if len(moving) != 1 or any(isinstance(leaf, Lookup) for index in load.indices for leaf in index.leaves()):
        return None
    (axis,) = moving
    index, extent = load.indices[axis], load.tensor.shape[axis]
    if isinstance(index.atom, Clamped) and index.atom.extent == extent:
        index = index.atom.of
    stride = index.terms.get(counter, 0)
    start = index - lane * stride
    if extent % width or abs(stride) > _LONGEST_STRIDE or counter in start.leaves():
        return None
    if any(factor % width for factor in start.terms.values()):
        return None

    def piece(number: Index) -> Piece:
        whole = number.clamp(extent // width) * width + lane
        return Piece(number, extent // width, with_axis(load.indices, axis, whole))

    cells = [start + step * stride for step in range(width)]
    return [(piece(cell // width), cell.constant % width) for cell in cells]
