import itertools
import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.packer import MINIMALLOC_CAPACITY, large_problems, networks, read_minimalloc
from cldnnc.backend.memory.overlap import check_no_overlap
from cldnnc.backend.memory.packer import Effort, lower_bound, pack, plan_offsets

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
buffer_lists = st.lists(
    st.builds(
        lambda first, length, size: (first, first + length, size),
        st.integers(-3, 12),
        st.integers(0, 8),
        st.integers(0, 9) | st.integers(0, 1 << 40),
    ),
    max_size=20,
)
alignments = st.sampled_from([1, 3, 64])
GREEDY = Effort(work=0, tolerance=0.0)


def arena(buffers, offsets):
    """The size of a packing, once it is known to be sound."""
    check_no_overlap(buffers, offsets)
    placed = zip(buffers, offsets, strict=True)
    return max((offset + size for (first, end, size), offset in placed if first < end), default=0)


def cut_rectangle(seed, pieces, steps=40, height=1000):
    """Buffers that fill an arena of `height` without a gap."""
    chance = random.Random(seed)
    buffers = [(0, steps, height)]
    while len(buffers) < pieces:
        first, end, size = buffers.pop(chance.randrange(len(buffers)))
        if end - first > 1 and chance.random() < 0.5:
            cut = chance.randrange(first + 1, end)
            buffers += [(first, cut, size), (cut, end, size)]
        else:
            cut = chance.randint(0, size)
            buffers += [(first, end, cut), (first, end, size - cut)]
    return buffers


@seeded
@given(buffer_lists, alignments)
def test_offsets_are_aligned_and_live_buffers_are_apart(buffers, alignment):
    offsets = plan_offsets(buffers, alignment)
    assert all(type(offset) is int and offset % alignment == 0 for offset in offsets)
    assert arena(buffers, offsets) >= lower_bound(buffers, alignment)


@seeded
@given(buffer_lists, alignments, st.data())
def test_the_order_of_the_rows_does_not_matter(buffers, alignment, data):
    def placements(rows):
        return sorted(zip(rows, pack(rows, alignment), strict=True))

    assert placements(data.draw(st.permutations(buffers))) == placements(buffers)


@seeded
@given(buffer_lists, alignments)
def test_the_lower_bound_is_the_fullest_step(buffers, alignment):
    def needed(step):
        sizes = [size for first, end, size in buffers if first <= step < end]
        paddings = [-size % alignment for size in sizes]
        return sum(sizes) + sum(paddings) - max(paddings, default=0)

    assert lower_bound(buffers, alignment) == max(map(needed, range(-3, 21)))


def test_the_search_finds_gapless_packings_that_greedy_passes_miss():
    problems = [cut_rectangle(seed, 60) for seed in range(20)]
    assert any(arena(buffers, pack(buffers, effort=GREEDY)) > 1000 for buffers in problems)
    assert [arena(buffers, plan_offsets(buffers)) for buffers in problems] == [1000] * 20


def test_a_small_problem_whose_bound_is_out_of_reach_is_solved_at_once():
    buffers = [(0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (2, 3, 1), (3, 5, 2), (4, 5, 2)]
    assert lower_bound(buffers) == 4
    for offsets in itertools.product(*(range(5 - size) for _, _, size in buffers)):
        cells = [
            cell
            for (first, end, size), offset in zip(buffers, offsets, strict=True)
            for cell in itertools.product(range(first, end), range(offset, offset + size))
        ]
        assert len(set(cells)) < len(cells)
    started = time.process_time()
    assert arena(buffers, plan_offsets(buffers)) == 5
    assert time.process_time() - started < 1


def test_a_search_that_spends_its_budget_gives_one_result():
    buffers = dict(large_problems(300))["dense lives"]
    shuffled = random.Random(0).sample(buffers, len(buffers))
    effort = Effort(work=200_000, tolerance=0.0)
    offsets = dict(zip(buffers, pack(buffers, effort=effort), strict=True))
    assert pack(shuffled, effort=effort) == [offsets[buffer] for buffer in shuffled]
    assert lower_bound(buffers) < arena(buffers, list(offsets.values()))


@pytest.mark.parametrize("name", networks())
def test_networks_come_within_one_percent_of_the_bound(name):
    buffers = networks()[name].buffers()
    chance = random.Random(0)
    scratch = [(first, first + 1, chance.randrange(size)) for first, _, size in buffers[::3]]
    for rows in (buffers, buffers + scratch):
        assert arena(rows, pack(rows, 64)) <= 1.01 * lower_bound(rows, 64)


def test_a_chain_meets_the_bound_without_any_budget():
    buffers = dict(large_problems(1000))["chain"]
    assert arena(buffers, pack(buffers, effort=GREEDY)) == lower_bound(buffers)


@pytest.mark.parametrize("name", ["chain", "transformer", "short lives", "dense lives"])
def test_ten_thousand_buffers_take_under_ten_seconds(name):
    buffers = dict(large_problems(10_000))[name]
    started = time.process_time()
    offsets = plan_offsets(buffers)
    assert time.process_time() - started < 10
    assert arena(buffers, offsets) <= 1.01 * lower_bound(buffers)


@pytest.mark.parametrize(
    "name", [*"ABCEFGH", *(pytest.param(name, marks=pytest.mark.slow) for name in "DIJK")]
)
def test_minimalloc_problems_fit_their_capacity(cases, name):
    buffers = read_minimalloc(cases / "minimalloc" / f"{name}.csv")
    random.Random(0).shuffle(buffers)
    started = time.process_time()
    offsets = plan_offsets(buffers)
    assert time.process_time() - started < 30
    assert arena(buffers, offsets) <= MINIMALLOC_CAPACITY


@pytest.mark.parametrize(
    ("buffers", "offsets"),
    [
        ([], []),
        ([(0, 1, 8), (1, 2, 8)], [0, 0]),
        ([(0, 2, 8), (1, 1, 8), (0, 2, 0)], [0, 0, 0]),
        ([(-(10**30), 10**30, 1 << 50), (0, 1, 1)], [0, 1 << 50]),
        (np.array([[0, 3, 200], [1, 2, 200]], np.uint8), [0, 200]),
        (iter([[0, 3, 5], [1, 2, 7]]), [0, 5]),
    ],
)
def test_edge_cases(buffers, offsets):
    assert plan_offsets(buffers) == offsets


@pytest.mark.parametrize(
    ("buffers", "alignment", "message"),
    [
        (None, 1, "buffers must be a list of .* not None"),
        ((0, 1, 8), 1, "buffer 0 must be three integers"),
        ([(0, 1, 8), (0, 1)], 1, r"buffer 1 must be three integers .* not \(0, 1\)"),
        ([(0, 1, 8, 8)], 1, "buffer 0 must be three integers"),
        ([(0, 1, 2.5)], 1, "buffer 0 must be three integers"),
        ([("0", "1", "8")], 1, "buffer 0 must be three integers"),
        ([(0, 1, -8)], 1, "buffer 0 has the negative size -8"),
        ([(5, 2, 8)], 1, "buffer 0 ends at step 2, before its first step 5"),
        ([(0, 1, 1 << 64)], 1, r"2\*\*60 or more"),
        ([], 0, "alignment must be a positive integer, not 0"),
        ([], 1.5, "alignment must be a positive integer, not 1.5"),
    ],
)
def test_bad_arguments_are_named(buffers, alignment, message):
    with pytest.raises(ValueError, match=message):
        plan_offsets(buffers, alignment)
