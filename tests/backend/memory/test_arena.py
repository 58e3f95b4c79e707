"""Which tensors share memory. Results are checked by replaying the work in a poisoned arena."""

from itertools import combinations

import numpy as np
import pytest

import cldnnrt
from cldnnc import CompileError, reference
from cldnnc.frontends.lowering import reductions, views
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Position
from cldnnc.ir.index import axes
from cldnnc.ir.layout import FORMATS
from cldnnc.ir.rewrite import loads
from cldnnc.reference.expressions import Grid
from tests.fuzz.generator import generate
from tests.support.graphs import compiled, plan_of, random_inputs, relative_error
from tests.support.layers import Net
from tests.support.simulation import Simulation


def simulated(graph, target="generic", **options):
    simulation, inputs = Simulation(graph, target, **options), random_inputs(graph)
    actual = simulation.run(inputs)
    for name, expected in reference.run(graph, inputs).items():
        assert relative_error(actual[name], expected) < 1e-5
    return simulation


def operations(simulation):
    return [type(item.node.op).__name__ for item in simulation.work]


def block_of(simulation, tensor):
    return simulation.arena.block_of[simulation.storage.root(tensor)]


def overwritten(simulation, node):
    """The node's inputs whose block it takes over from another root."""
    root, blocks = simulation.storage.root, simulation.arena.block_of
    return [
        tensor
        for tensor in node.inputs
        if root(tensor) is not root(node.output)
        and blocks.get(root(tensor), -1) == blocks.get(root(node.output))
    ]


@pytest.mark.parametrize("target", ["generic", "cpu-avx2"])
@pytest.mark.parametrize("axis", [0, 1, 3])
def test_nested_concatenations_at_odd_offsets_cost_no_launch(axis, target):
    net = Net()
    x = net.image(1, 4, 6, 6)
    parts = [net.conv(x, features if axis == 1 else 5, 3) for features in (3, 17, 6)]
    whole = views.concat(net, [parts[0], views.concat(net, parts[1:], axis)], axis)
    assert operations(simulated(net.done(net.conv(whole, 8)), target)) == ["Conv"] * 4


def test_a_tensor_joined_twice_is_copied_once():
    net = Net()
    y = net.conv(net.image(1, 4, 6, 6), 5)
    assert operations(simulated(net.done(views.concat(net, [y, y], 1)))) == ["Conv", "Map"]


def test_a_dense_block_grows_in_one_buffer():
    net = Net()
    parts = [net.conv(net.image(1, 4, 6, 6), 16)]
    for _ in range(4):
        parts.append(net.conv(views.concat(net, parts, 1), 12, 3))
    simulation = simulated(net.done(net.conv(views.concat(net, parts, 1), 8)))
    assert operations(simulation) == ["Conv"] * 6
    assert len({block_of(simulation, item.node.output) for item in simulation.work[:5]}) == 1


def test_crops_and_a_final_reshape_are_views():
    net = Net()
    y = net.conv(net.image(1, 4, 6, 6), 10)
    halves = [net.conv(views.narrow(net, y, 1, cells), 7) for cells in (range(3), range(3, 10))]
    assert (
        operations(simulated(net.done(*(views.reshape(net, half, (1, -1)) for half in halves))))
        == ["Conv"] * 3
    )


def residual_sum(also_read=lambda net, shortcut, y: y, view=lambda net, shortcut: shortcut):
    net = Net()
    shortcut = net.conv(net.image(1, 4, 6, 6), 8)
    y = net.add(net.conv(net.conv(shortcut, 8, 3), 8, 3), view(net, shortcut))
    simulation = simulated(net.done(net.conv(also_read(net, shortcut, y), 4)))
    return overwritten(simulation, simulation.work[2].node)


def test_a_residual_sum_overwrites_its_shortcut():
    assert len(residual_sum()) == 1


def test_but_not_one_that_is_read_later_or_at_other_places():
    assert not residual_sum(also_read=lambda net, shortcut, y: net.add(net.conv(y, 8), shortcut))
    assert not residual_sum(view=lambda net, shortcut: views.permute(net, shortcut, (0, 1, 3, 2)))


def test_a_convolution_does_not_overwrite_its_own_source():
    net = Net()
    x = net.conv(net.image(1, 4, 6, 6), 8)
    simulation = simulated(net.done(net.conv(net.add(net.conv(x, 8, 3), x), 4)))
    assert not any(overwritten(simulation, item.node) for item in simulation.work)


def addresses(simulation, tensor, indices, shape):
    address = simulation.storage.address(tensor, indices)
    return Grid(axes(shape), {}).full(Position(DType.i64, address))


def test_aliasing_rules_on_random_graphs():
    in_place = 0
    for seed in range(1000, 1060):
        case = generate(seed)
        simulation = Simulation(case.graph, ["generic", "cpu-avx2"][seed % 2], **case.options)
        root, graph = simulation.storage.root, simulation.graph
        ports = [*graph.inputs.values(), *graph.outputs.values()]
        written = {}
        for step, item in enumerate(simulation.work):
            node = item.node
            places = addresses(simulation, node.output, axes(node.op.shape), node.op.shape)
            written.setdefault(root(node.output), []).append(places.reshape(-1))
            for source in overwritten(simulation, node) if len(item.kernels) == 1 else ():
                in_place += 1
                assert root(source) not in ports, seed
                assert source.dtype.size == node.output.dtype.size, seed
                assert not any(root(source) in later.roots() for later in simulation.work[step + 1 :]), seed
                assert source not in {load.tensor for load in loads(*node.op.expressions())}, seed
                for load in (load for load in loads(node.value) if load.tensor is source):
                    assert (addresses(simulation, source, load.indices, node.op.shape) == places).all(), seed
        for tensor, parts in written.items():
            places = np.concatenate(parts)
            assert np.bincount(places).max() == 1, f"seed {seed} writes an element twice"
            assert places.max() * tensor.dtype.size < simulation.storage.nbytes(tensor), seed
        assert len({block_of(simulation, port) for port in ports}) == len(ports), seed
    assert in_place


def test_without_optimisation_formats_stay_and_nothing_is_shared():
    net = Net()
    y = net.conv(net.image(1, 4, 6, 6), 20)
    net.declare_format(y, FORMATS["b_fs_yx_fsv4"])
    graph = net.done(reductions.softmax(net, views.concat(net, [net.relu(y), net.relu(net.relu(y))], 1), [1]))
    simulated(graph, optimize=False)
    plan = plan_of(graph, "cpu-avx2", optimize=False)
    assert len(plan.groups) == len(graph.nodes) + 1, "a launch for each node, and two for the concatenation"
    assert [group.result.format for group in plan.groups[:3]] == ["bfyx", "b_fs_yx_fsv4", "bfyx"]
    for first, second in combinations(plan.blocks, 2):
        assert first.offset + first.size <= second.offset or second.offset + second.size <= first.offset


def test_small_tensors_are_not_padded_to_cache_lines():
    net = Net()
    assert plan_of(net.done(net.relu(net.image(3))), "generic").arena_bytes <= 16 + 12


def test_states_change_together_after_their_last_read(target):
    net = Net()
    older, newer = net.state("older", np.float32([0])), net.state("newer", np.float32([1]))
    net.update_state(older, newer)
    net.update_state(newer, net.add(net.add(older, newer), net.image(1)))
    with cldnnrt.load(compiled(net.done(older), target)) as model:
        assert [model.run({"x": np.float32([0])})["y0"].item() for _ in range(7)] == [0, 1, 1, 2, 3, 5, 8]


def test_a_memory_limit_names_the_tensors_of_the_peak():
    net = Net()
    wide = net.conv(net.image(1, 4, 32, 32), 64)
    net.label(wide, "the wide one")
    with pytest.raises(CompileError, match=r"limit is 100,000(.|\n)*262,144 +'the wide one'"):
        compiled(net.done(net.conv(wide, 4)), "generic", max_memory=100_000)
