import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cldnnc.backend.memory.overlap import check_no_overlap
from cldnnc.errors import CompileError

placements = st.tuples(st.integers(0, 5), st.integers(0, 4), st.integers(0, 6), st.integers(0, 12))


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(placements, max_size=8))
def test_it_refuses_exactly_the_plans_that_use_a_byte_twice(plan):
    buffers = [(first, first + length, size) for first, length, size, _ in plan]
    offsets = [offset for *_, offset in plan]
    cells = [
        cell
        for first, length, size, offset in plan
        for cell in itertools.product(range(first, first + length), range(offset, offset + size))
    ]
    if len(set(cells)) == len(cells):
        check_no_overlap(buffers, offsets)
    else:
        with pytest.raises(CompileError, match="share bytes"):
            check_no_overlap(buffers, offsets)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, 6], "buffers 0 and 1 are both alive at step 2 and share bytes 6 to 7"),
        ([0, -4], "buffer 1 has the negative offset -4"),
        ([0], "2 buffers have 1 offsets"),
    ],
)
def test_the_error_names_the_fault(offsets, message):
    with pytest.raises(CompileError, match=message):
        check_no_overlap([(0, 3, 8), (2, 4, 4)], offsets)
