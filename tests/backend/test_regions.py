"""Random loops and branches, whose variables swap, share memory and change in place."""

import random
import re
from itertools import count

import numpy as np
import pytest

import cldnnrt
from cldnnc.bundle import debug
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, lowered, normal, parse
from tests.frontends.onnx.test_control_flow import recurrent
from tests.support.gpu import runnable, slow_without_a_gpu
from tests.support.graphs import compiled, plan_of

SHAPE = (1, 16, 4, 4)
TYPE = f"float{list(SHAPE)}"
STEPS = [
    "Y = Tanh(A)",
    "Y = Identity(A)",
    "T = Mul(A, B)  Y = Sin(T)",
    "T = Sub(A, B)  Y = Mul(T, half)",
    "Y = Transpose<perm = [0, 1, 3, 2]>(A)",
    "Y = Slice(A, last, beyond, one, last)",
    "T = Conv<pads = [1, 1, 1, 1]>(A, filters)  Y = Add(T, B)",
    "T = MatMul(A, B)  Y = Tanh(T)",
    "Y = Softmax<axis = 1>(A)",
    "T = Conv(A, halving)  U = Conv(B, halving)  Y = Concat<axis = 1>(T, U)",
    "T = Reshape(A, flat)  U = Cos(T)  Y = Reshape(U, whole)",
    "T = ReduceMean(A, one)  Y = Sub(B, T)",
]


class Writer:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), count()

    def name(self):
        return f"v{next(self.numbers)}"

    def graph(self, known, results, depth):
        """The text of some nodes, and the names of so many results."""
        rng, known, lines = self.rng, list(known), []
        for _ in range(rng.randint(1, 4)):
            kind = rng.choice([self.loop, self.branch]) if rng.random() < 0.8 - 0.4 * depth else self.step
            text, made = kind(known, depth + 1)
            lines.append(text)
            known += made
        names = [self.name() for _ in range(results)]
        lines += [f"{name} = Identity({self.pick(known)})" for name in names]
        return "\n".join(lines), names

    def pick(self, known):
        return self.rng.choice(known[-self.rng.choice([2, 5, 99]) :])

    def step(self, known, _):
        names = {"A": self.pick(known), "B": self.pick(known)} | {letter: self.name() for letter in "TUY"}
        return re.sub(r"\b[ABTUY]\b", lambda found: names[found[0]], self.rng.choice(STEPS)), [names["Y"]]

    def loop(self, known, depth):
        carried, last = ([self.name() for _ in range(3)] for _ in "12")
        number, going, stack, total = (self.name() for _ in range(4))
        body, results = self.graph(known + carried, 4, depth)
        given = ", ".join(f"{TYPE} {name}" for name in carried)
        return (
            f"""{", ".join(last)}, {stack} = Loop(three, yes, {", ".join(self.pick(known) for _ in carried)})
            <body = b (int64 {number}, bool {going}, {given}) => ({going}, {", ".join(results)}) {{ {body} }}>
            {total} = ReduceMean<keepdims = 0>({stack}, zero)""",
            [total, *last],
        )

    def branch(self, known, depth):
        sides = [self.graph(known, 2, depth) for _ in "12"]
        then, otherwise = (f"g () => ({', '.join(names)}) {{ {text} }}" for text, names in sides)
        made, flag = [self.name(), self.name()], self.rng.choice("pq")
        return f"{', '.join(made)} = If({flag}) <then_branch = {then}, else_branch = {otherwise}>", made


def random_model(seed):
    text, (y, z) = Writer(seed).graph(["x", "w"], 2, 0)
    sizes = {
        "zero": [0],
        "one": [1],
        "last": [-1],
        "beyond": [-99],
        "flat": [16, 16],
        "whole": SHAPE,
        "three": 3,
    }
    return parse(
        f"g ({TYPE} x, {TYPE} w, bool p, bool q) => ({TYPE} {y}, {TYPE} {z}) {{ {text} }}",
        yes=True, half=np.float32(0.5), filters=normal(16, 16, 3, 3) / 24, halving=normal(8, 16, 1, 1) / 6,
        **{name: np.array(value, np.int64) for name, value in sizes.items()},
    )  # fmt: skip


def check_seed(seed, target, tolerance=1e-4, **options):
    model = random_model(seed)
    with cldnnrt.load(compiled(lowered(model), target, **options)) as loaded:
        for p, q in ((True, False), (False, True)):
            feeds = {"x": normal(*SHAPE), "w": normal(*SHAPE, seed=1), "p": np.array(p), "q": np.array(q)}
            results = debug.run_poisoned(loaded, feeds)
            for name, expected in in_onnx_runtime(model, feeds).items():
                assert np.linalg.norm(results[name] - expected) <= tolerance * max(
                    np.linalg.norm(expected), 1
                )
        return debug.current_plan(loaded)


@pytest.mark.parametrize("seed", [2, 3, *(pytest.param(x, marks=pytest.mark.slow) for x in range(4, 40))])
def test_random_control_flow(seed, target):
    check_seed(seed, target)


@pytest.mark.parametrize("seed", [1, *(pytest.param(x, marks=pytest.mark.slow) for x in range(40, 46))])
def test_in_half_precision(seed):
    check_seed(seed, "auto", 2e-2, precision="f16")


@pytest.mark.parametrize("seed", [8, *(pytest.param(x, marks=pytest.mark.slow) for x in (46, 48))])
def test_persistent_kernels_end_where_regions_do(seed):
    plan = check_seed(seed, runnable("nvidia-sm80"))
    assert bool(plan.stepwise) == any(launch.template == "persistent" for launch in plan.launches)


def test_both_directions_of_a_recurrence_are_one_launch_on_a_gpu():
    short, long = (plan_of(lowered(recurrent("LSTM", n, 4, size=128)[0]), "nvidia-sm90") for n in (50, 5000))
    assert len(short.launches) == len(long.launches)
    (loop,) = long.regions
    (body,) = long.launches[loop.first_launch : loop.end_launch]
    assert body.most_repeats > 100
    assert (short.regions[0].passes, loop.passes) == (50, 0)  # the host paces a long one


@pytest.mark.parametrize("operator", [pytest.param(x, marks=slow_without_a_gpu) for x in ("LSTM", "GRU")])
def test_one_launch_makes_many_passes(operator):
    model, feeds = recurrent(operator, 9, 2, lengths=[9, 4])
    with cldnnrt.load(compiled(lowered(model), runnable("nvidia-sm80"))) as loaded:
        assert any(launch.most_repeats for launch in debug.current_plan(loaded).launches)
        for _ in range(2):
            assert_same(debug.run_poisoned(loaded, feeds), in_onnx_runtime(model, feeds), 1e-4)


def test_a_loop_that_needs_the_last_ones_results_stays_apart():
    model = parse(
        """g (float[4] x) => (float[4] z) {
            y = Loop(three, yes, x) <body = b (int64 n, bool go, float[4] a) => (go, b) { b = Sin(a) }>
            z = Loop(three, yes, x) <body = b (int64 m, bool on, float[4] c) => (on, d) { d = Add(c, y) }>
        }""",
        yes=True, three=np.array(3, np.int64),
    )  # fmt: skip
    assert len(plan_of(lowered(model), "nvidia-sm80").regions) == 2
