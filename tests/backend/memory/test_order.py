import itertools
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.packer import Network, randomly_wired
from cldnnc.backend.memory.order import low_peak_order
from cldnnc.backend.memory.packer import lower_bound
from cldnnc.backend.memory.timeline import Step

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
INPUTS = 2


def random_plan(seed, count):
    """Steps with scratch buffers, writes in place and kept buffers. The first buffers are the inputs."""
    chance = random.Random(seed)
    buffers, steps = INPUTS, []
    for _ in range(count):
        reads = chance.choices(range(buffers), k=chance.randint(0, 2))
        in_place = reads[:1] if chance.random() < 0.2 else []
        fresh = range(buffers, buffers + chance.randint(1, 2) - len(in_place))
        writes = [*in_place, *fresh]
        buffers += len(fresh)
        after = [
            index
            for index, earlier in enumerate(steps)
            if {*earlier.writes} & {*reads, *writes} or {*earlier.reads} & {*writes}
        ]
        steps.append(Step(tuple(reads), tuple(writes), tuple(after)))
    sizes = [chance.randint(0, 50) for _ in range(buffers)]
    return steps, sizes, set(chance.sample(range(buffers), chance.randint(0, 2)))


def is_valid(order, steps):
    position = {step: place for place, step in enumerate(order)}
    return sorted(order) == list(range(len(steps))) and all(
        position[earlier] < position[index] for index, step in enumerate(steps) for earlier in step.after
    )


def peak(order, steps, sizes, keep):
    lives = []
    for buffer, size in enumerate(sizes):
        uses = [place for place, step in enumerate(order) if buffer in steps[step].reads + steps[step].writes]
        is_input = not uses or buffer in steps[order[uses[0]]].reads
        end = len(order) if buffer in keep else max(uses, default=-1) + 1
        lives.append((0 if is_input else uses[0], end, size))
    return lower_bound(lives)


@seeded
@given(st.integers(0, 10**6), st.integers(0, 30))
def test_the_order_is_valid_and_changes_only_for_a_lower_peak(seed, count):
    plan = random_plan(seed, count)
    order = low_peak_order(*plan)
    assert is_valid(order, plan[0])
    assert order == list(range(count)) or peak(order, *plan) < peak(range(count), *plan)
    assert order == low_peak_order(*plan)


@seeded
@given(st.integers(0, 10**6), st.integers(2, 6))
def test_a_few_steps_get_the_best_of_all_orders(seed, count):
    plan = random_plan(seed, count)
    orders = (order for order in itertools.permutations(range(count)) if is_valid(order, plan[0]))
    assert peak(low_peak_order(*plan), *plan) == min(peak(order, *plan) for order in orders)


def test_wide_branches_given_level_by_level_run_one_at_a_time():
    net = Network()
    source = net.add(1)
    expanded = [net.add(1000, source) for _ in range(200)]
    net.add(1, *(net.add(1, tensor) for tensor in expanded))
    order = low_peak_order(net.steps, net.sizes, ())
    assert lower_bound(net.buffers(order)) == 4 * (1000 + 200)


def test_every_block_of_a_long_network_runs_its_hungry_branch_first():
    net = Network()
    tensor = net.add(1)
    for _ in range(500):
        tensor = net.add(1, net.add(50, tensor), net.add(2, net.add(100, tensor)))
    order = low_peak_order(net.steps, net.sizes, ())
    assert lower_bound(net.buffers()) == 4 * (50 + 100 + 2)
    assert lower_bound(net.buffers(order)) == 4 * (1 + 100 + 2)


def test_twenty_thousand_tangled_steps_are_improved_in_seconds():
    net = randomly_wired(20_000)
    started = time.process_time()
    order = low_peak_order(net.steps, net.sizes, ())
    assert time.process_time() - started < 5
    assert is_valid(order, net.steps)
    assert lower_bound(net.buffers(order)) < 0.85 * lower_bound(net.buffers())


@pytest.mark.parametrize("after", [0, 1, -1])
def test_a_step_can_only_come_after_earlier_ones(after):
    with pytest.raises(ValueError, match="step 0 must come after"):
        low_peak_order([Step((), (0,), (after,)), Step((0,), (), ())], [4], ())
