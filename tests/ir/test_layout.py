"""Each format against its description in numpy: pad, split axes into blocks, and reorder them."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cldnnc.ir.index import axes
from cldnnc.ir.layout import FORMATS
from tests.support.indices import values_of


def padded(x, **multiples):
    widths = [(0, -extent % multiples.get(f"axis{axis}", 1)) for axis, extent in enumerate(x.shape)]
    return np.pad(x, widths, constant_values=-1)


def split(x, axis, block):
    x = padded(x, **{f"axis{axis}": block})
    return x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :])


DESCRIPTIONS = {
    **dict.fromkeys(["bf", "bfx", "bfyx", "bfzyx", "bfwzyx"], lambda x: x),
    **dict.fromkeys(["bxf", "byxf", "bzyxf", "bwzyxf"], lambda x: np.moveaxis(x, 1, -1)),
    **dict.fromkeys(
        [f"b_fs_{letters}_fsv16" for letters in ("x", "yx", "zyx", "wzyx")],
        lambda x: np.moveaxis(split(x, 1, 16), 2, -1),
    ),
    "b_fs_yx_fsv4": lambda x: np.einsum("bslyx->bsyxl", split(x, 1, 4)),
    "yxfb": lambda x: np.einsum("bfyx->yxfb", x),
    "fyxb": lambda x: np.einsum("bfyx->fyxb", x),
    "fs_b_yx_fsv32": lambda x: np.einsum("bslyx->sbyxl", split(x, 1, 32)),
    "fs_bs_yx_bsv4_fsv32": lambda x: np.einsum("Bbslyx->sByxbl", split(split(x, 1, 32), 0, 4)),
    "byxf_af32": lambda x: np.einsum("bfyx->byxf", padded(x, axis1=32)),
    "byx8_f4": lambda x: np.einsum("bfyx->byxf", padded(x, axis1=4, axis3=8)),
    "bf8_xy16": lambda x: np.einsum("bFfPp->bFPfp", split(split(x.reshape(*x.shape[:2], -1), 2, 16), 1, 8)),
}


@pytest.mark.parametrize("name", FORMATS)
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    batch=st.sampled_from([1, 2, 4, 5]),
    features=st.sampled_from([1, 3, 4, 8, 15, 16, 17, 32, 33, 65]),
    sides=st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.integers(1, 3)),
)
def test_addresses(name, batch, features, sides):
    layout = FORMATS[name]
    shape = (batch, features, *sides)[: layout.rank]
    numbers = np.arange(math.prod(shape)).reshape(shape)
    memory = DESCRIPTIONS[name](numbers).reshape(-1)
    assert layout.size(shape) == memory.size
    np.testing.assert_array_equal(memory[values_of(layout.address(shape, axes(shape)), shape)], numbers)
