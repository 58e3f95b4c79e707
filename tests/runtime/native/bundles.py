"""Native bundles: hand-built ones that load the scheduler in known ways, and small compiled networks."""

from dataclasses import replace
from functools import cache

import numpy as np

import cldnnc
from cldnnc.backend.native.images import with_images
from cldnnc.backend.targets import target_for
from cldnnc.bundle import writer
from cldnnrt.format import Launch, Place, Port, Program, State
from cldnnrt.native.processor import processor
from tests.frontends.onnx.models import normal, parse
from tests.runtime.bundles import arena, contents, plan

HOST = target_for(processor())
WORDS = 1024
ENDLESS = 1_000_000  # rounds of each of `spin`'s groups, which add up to minutes

PROGRAM = Program(
    """
#define ARG(name) __global char* name##_base, ulong name##_offset
#define AS(type, name) ((__global type*)(name##_base + name##_offset))
#define OWN(i) for (ulong i = 1024 * group_id / group_count; i < 1024 * (group_id + 1) / group_count; i++)
__kernel void mix(ARG(x), ARG(y) GROUP_PARAMETERS) {
    OWN(i) AS(uint, y)[i] = 3 * AS(uint, y)[i] + AS(uint, x)[(i * 333 + 511) % 1024] + 1;
}
__kernel void spin(ARG(rounds) GROUP_PARAMETERS) {
    for (volatile int i = 0; i < *AS(int, rounds); i++) {}
}
__kernel void count(ARG(total), ARG(y) GROUP_PARAMETERS) {
    OWN(i) AS(uint, y)[i] = ++AS(uint, total)[i];
}
"""
)


def launch(kernel, groups, cycles, *arguments, most_groups=0):
    return Launch(0, kernel, (groups,), (1,), arguments, most_groups=most_groups, cycles=cycles)


def native(*plans):
    own = (replace(each, target=HOST.name) for each in plans)
    return with_images(contents(*own, programs=(PROGRAM,)), [HOST])


def words(block):
    return Port((WORDS,), "u32", "b", block)


@cache
def mixer(steps=300, has_unknown_cycles=False):
    """Each step reads all over the result of the one before, and gives another if a group runs twice."""
    rng, launches = np.random.default_rng(steps), []
    for step in range(steps):
        groups = int(rng.choice([1, 2, 3, 7, 64, WORDS]))
        cycles = int(rng.choice([1, 20_000, 100_000, 5_000_000, 10**9, 0 if has_unknown_cycles else 1]))
        most = int(rng.choice([0, groups, WORDS]))
        launches.append(launch("mix", groups, cycles, arena(step % 2), arena(1 - step % 2), most_groups=most))
    ports = {"a": words(0), "b": words(1)}
    return writer.to_bytes(native(plan([4 * WORDS] * 2, ports, ports, tuple(launches))))


def mixed(seed, steps=300):
    """Inputs of `mixer`, and its outputs."""
    given = np.random.default_rng(seed).integers(0, 1 << 32, (2, WORDS), np.uint32)
    both = given.copy()
    for step in range(steps):
        both[1 - step % 2] = (
            3 * both[1 - step % 2] + both[step % 2][(np.arange(WORDS) * 333 + 511) % WORDS] + 1
        )
    return dict(zip("ab", given, strict=True)), dict(zip("ab", both, strict=True))


def counter_plan(cycles=10**12):
    """Spins for `rounds` in each of many groups, and then counts the run in every word of its state."""
    launches = (
        launch("spin", 50_000, cycles, arena(0)),
        launch("count", WORDS, 10**9, Place("state", 0), arena(1)),
    )
    ports = {"rounds": Port((), "i32", "", 0)}, {"y": words(1)}
    return plan([64, 4 * WORDS], *ports, launches, states=(State("total", 4 * WORDS),), commit=1)


@cache
def counter():
    return writer.to_bytes(native(counter_plan()))


@cache
def spinner():
    """As `counter`, with no state, so that a fork does not wait for its run."""
    whole = counter_plan()
    spin = replace(whole, launches=whole.launches[:1], groups=(), states=(), commit=None)
    return writer.to_bytes(native(spin))


def rounds(count):
    return {"rounds": np.array(count, np.int32)}


def network():
    """A model with enough work for many threads, and its inputs."""
    model = parse(
        """g (float[1, 24, 38, 38] x) => (float[1, 40, 38, 38] features, float[40, 70] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, wide) b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1], group = 48>(b, each) features = Conv(c, narrow)
            rows = Reshape(features, flat) normed = LayerNormalization(rows, ones)
            scores = MatMul(normed, dense) y = Softmax(scores) }""",
        wide=normal(48, 24, 3, 3) / 15,
        each=normal(48, 1, 3, 3) / 3,
        narrow=normal(40, 48, 1, 1) / 7,
        flat=np.array([40, -1]),
        ones=np.ones(38 * 38, np.float32),
        dense=normal(38 * 38, 70) / 38,
    )
    return model, {"x": normal(1, 24, 38, 38)}


@cache
def compiled_network(target=HOST.name):
    return cldnnc.compile(network()[0], target).to_bytes()


@cache
def dense(rows, columns=64, target=HOST.name):
    """y = relu(x @ normal(64, columns))"""
    text = f"g (float[{rows}, 64] x) => (float[{rows}, {columns}] y) {{ p = MatMul(x, w) y = Relu(p) }}"
    return cldnnc.compile(parse(text, w=normal(64, columns)), target, golden="none").to_bytes()


def assert_identical(results, expected):
    assert results.keys() == expected.keys()
    for name, value in expected.items():
        assert results[name].tobytes() == value.tobytes(), name
