"""Memory formats as data: a layout maps logical indices to a position in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from cldnnc.common.arithmetic import ceil_div, round_up
from cldnnc.ir.dtypes import Shape
from cldnnc.ir.index import Index, flatten


@dataclass(frozen=True)
class Digit:
    """One axis of memory: `position // step % block`, where `position` runs over the logical `axes`.

    Without a `block` it is as long as it needs to be, rounded up to a multiple of `multiple`.
    """

    axes: tuple[int, ...]
    step: int = 1
    block: int | None = None
    multiple: int = 1


@dataclass(frozen=True)
class Layout:
    name: str
    digits: tuple[Digit, ...]  # outermost first

    @property
    def rank(self) -> int:
        return len({axis for digit in self.digits for axis in digit.axes})

    @property
    def is_plain(self) -> bool:
        return self.digits == plain(self.rank).digits

    def extents(self, shape: Shape) -> Shape:
        """The shape of the tensor as it lies in memory, unused lanes included."""
        extents = []
        for digit in self.digits:
            needed = ceil_div(math.prod(shape[axis] for axis in digit.axes), digit.step)
            extents.append(digit.block or round_up(needed, digit.multiple))
        return tuple(extents)

    def size(self, shape: Shape) -> int:
        return math.prod(self.extents(shape))

    def address(self, shape: Shape, indices: Sequence[Index]) -> Index:
        return _address(self, shape, tuple(indices))


@lru_cache(maxsize=1 << 13)
def _address(layout: Layout, shape: Shape, indices: tuple[Index, ...]) -> Index:
    digits = []
    for digit in layout.digits:
        along = flatten([indices[axis] for axis in digit.axes], [shape[axis] for axis in digit.axes])
        digits.append(along // digit.step % digit.block if digit.block else along // digit.step)
    return flatten(digits, layout.extents(shape))


def _permuted(name: str, order: Sequence[int]) -> Layout:
    return Layout(name, tuple(Digit((axis,)) for axis in order))


def _spatial_letters(rank: int) -> str:
    return "wzyx"[6 - rank :]


@cache
def plain(rank: int) -> Layout:
    """Row-major in logical order."""
    return _permuted("bf" + _spatial_letters(rank) if 2 <= rank <= 6 else "plain", range(rank))


def features_last(rank: int) -> Layout:
    return _permuted(f"b{_spatial_letters(rank)}f", [0, *range(2, rank), 1])


def feature_blocked(rank: int, block: int) -> Layout:
    spatial = (Digit((axis,)) for axis in range(2, rank))
    digits = (_B, Digit((1,), step=block), *spatial, Digit((1,), block=block))
    return Layout(f"b_fs_{_spatial_letters(rank)}_fsv{block}", digits)


_B, _F, _Y, _X = (Digit((axis,)) for axis in range(4))
_FS32, _FSV32 = Digit((1,), step=32), Digit((1,), block=32)

FORMATS = {
    layout.name: layout
    for layout in (
        *(plain(rank) for rank in range(2, 7)),
        *(features_last(rank) for rank in range(3, 7)),
        *(feature_blocked(rank, 16) for rank in range(3, 7)),
        feature_blocked(4, 4),
        Layout("yxfb", (_Y, _X, _F, _B)),
        Layout("fyxb", (_F, _Y, _X, _B)),
        Layout("fs_b_yx_fsv32", (_FS32, _B, _Y, _X, _FSV32)),
        Layout("fs_bs_yx_bsv4_fsv32", (_FS32, Digit((0,), step=4), _Y, _X, Digit((0,), block=4), _FSV32)),
        Layout("byxf_af32", (_B, _Y, _X, Digit((1,), multiple=32))),
        Layout("byx8_f4", (_B, _Y, Digit((3,), multiple=8), Digit((1,), multiple=4))),
        Layout(
            "bf8_xy16",
            (_B, Digit((1,), step=8), Digit((2, 3), step=16), Digit((1,), block=8), Digit((2, 3), block=16)),
        ),
    )
}
