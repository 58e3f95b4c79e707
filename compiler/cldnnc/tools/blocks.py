"""From the bytes of a block of the arena to a tensor in logical order."""

from __future__ import annotations

import numpy as np

from cldnnc.errors import CompileError
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.index import axes
from cldnnc.ir.layout import FORMATS, Layout, feature_blocked, features_last, plain
from cldnnc.reference.expressions import positions
from cldnnrt.format import Result


def read_result(result: Result, block: bytes) -> Array:
    point = [index + start for index, start in zip(axes(result.shape), result.origin, strict=True)]
    address = _layout(result.format, len(result.shape)).address(result.whole_shape, point)
    dtype = DType[result.data_type]
    elements = np.frombuffer(block, dtype.numpy, len(block) // dtype.size)
    return np.asarray(elements[positions(address, result.shape)])


def _layout(name: str, rank: int) -> Layout:
    blocked = (feature_blocked(rank, block) for block in (4, 8, 16, 32, 64))
    for layout in (plain(rank), *FORMATS.values(), features_last(rank), *blocked):
        if (layout.name, layout.rank) == (name, rank):
            return layout
    raise CompileError(f"the bundle has a tensor in the layout {name!r}, which this compiler does not know")
