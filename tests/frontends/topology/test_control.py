import numpy as np
import pytest

import cldnnc
import cldnnrt
from tests.frontends.topology.harness import (
    assert_close,
    assert_same,
    entry,
    floats,
    normal,
    supplied,
    topology,
)

X = floats([[1, 2, 3, 4]])


def conditional(compare, then, otherwise, **keys):
    choice = entry(
        "choice", "condition", "x", "compare", topology_true=then, topology_false=otherwise, **keys
    )
    return topology(supplied("x", X), supplied("compare", compare), choice)


@pytest.mark.parametrize(
    ("function", "passing", "failing"),
    [("greater", [1, 2], [1, 3]), ("less", [3, 4], [2, 4]), ("equal", [2, 3], [2, 4])],
)
def test_condition_needs_every_element(backend, function, passing, failing):
    then = topology(supplied("argument", X), entry("result", "activation", "argument", function="square"))
    otherwise = topology(entry("result", "activation", "choice", function="negative"))
    model = backend.load(conditional(floats([passing]), then, otherwise, function=function, offsets=[0, 1]))
    assert_same(model.run({"x": X, "compare": floats([passing])})["choice"], X * X)
    assert_same(model.run({"x": X, "compare": floats([failing])})["choice"], -X)


def test_a_branch_that_is_not_taken_leaves_no_trace(backend):
    accumulate = topology(
        entry("total", "mutable_data", "sum", shape=[1, 4]), entry("sum", "eltwise", "x", "total", mode="sum")
    )
    invalid = topology(entry("root", "activation", "choice", function="asin"))
    model = backend.load(conditional(floats([0]), accumulate, invalid, function="greater"))
    results = [model.run({"x": X, "compare": floats([bound])})["choice"] for bound in (0, 9, 0)]
    assert_same(results[0], X)
    assert np.isnan(results[1][0, 1:]).all()
    assert_same(results[2], 2 * X)


def test_branches_may_differ_in_size(backend):
    twice = topology(entry("both", "concatenation", "choice", "choice", axis=1))
    once = topology(entry("result", "activation", "choice", function="negative"))
    model = backend.load(conditional(floats([0]), twice, once, function="greater"))
    assert_same(model.run({"x": X, "compare": floats([0])})["choice"], np.tile(X, 2))
    assert_same(model.run({"x": X, "compare": floats([9])})["choice"], -X)


def test_mutable_data_lasts_between_runs(backend):
    source = topology(
        supplied("x", X),
        entry("state", "mutable_data", "next", shape=[1, 4], fill="one"),
        entry("next", "eltwise", "state", "x", mode="prod"),
        entry("delayed", "mutable_data", "state", values=[[0, 0, 0, 7]]),
    )
    model = backend.load(source)
    for run in range(3):
        results = model.run({"x": X})
        assert_same(results["next"], X ** (run + 1))
        assert_same(results["delayed"], X ** (run - 1) if run else floats([[0, 0, 0, 7]]))


def test_xavier_fill_is_bounded_and_repeatable(backend):
    source = topology(entry("state", "mutable_data", shape=[50, 12], fill="xavier"))
    first, second = (backend.load(source).run({})["state"] for _ in range(2))
    assert_same(first, second)
    assert -0.5 <= first.min() < -0.45 and 0.45 < first.max() <= 0.5


def test_custom_kernel_sees_plain_tensors(backend):
    x, counts = normal(1, 3, 2, 2), np.arange(12, dtype=np.int32)
    kernel = [
        "__kernel void mix(__global float* result, __global const int* counts, __global const float* x) {",
        "    size_t at = get_global_id(1) * 4 + get_global_id(0);",
        "    result[at] = x[at] * FACTOR + counts[at];",
        "}",
    ]
    launch = {"arguments": ["output", 1, "input0"], "global_size": [4, 3], "local_size": [2, 1]}
    source = topology(
        supplied("x", x, format="byxf"),
        supplied("counts", counts),
        entry(
            "mix",
            "custom_gpu_primitive",
            "x",
            "counts",
            source=kernel,
            entry_point="mix",
            build_options="-DFACTOR=3",
            output_layout={"shape": [12]},
            **launch,
        ),
        entry("result", "activation", "mix", function="negative"),
    )
    model, inputs = backend.load(source), {"x": x, "counts": counts}
    if backend.name.startswith("reference"):
        with pytest.raises(cldnnc.CompileError, match="'mix' can only be evaluated on a device"):
            model.run(inputs)
    else:
        assert_close(model.run(inputs)["result"], -(3 * x.ravel() + counts))


NEGATED = topology(entry("result", "activation", "choice", function="negative"))


@pytest.mark.parametrize(
    "unfit",
    [
        topology(entry("flat", "reshape", "choice", shape=[1, 5])),
        topology(supplied("wide", normal(1, 5)), entry("result", "activation", "wide", function="relu")),
    ],
)
def test_a_branch_that_does_not_fit_fails_only_the_runs_that_take_it(target, unfit, caplog):
    bundle = cldnnc.compile(conditional(floats([0]), unfit, NEGATED, function="greater"), target)
    assert "a run will fail if it takes the branch with 'choice/topology_true/" in caplog.text
    with cldnnrt.load(bundle.to_bytes()) as model:
        with pytest.raises(cldnnrt.InputError, match="'choice' took its topology_true, which does not fit"):
            model.run({"x": X, "compare": floats([0])})
        assert_same(model.run({"x": X, "compare": floats([9])})["choice"], -X)


@pytest.mark.parametrize(
    ("otherwise", "cause"),
    [
        (topology(entry("flat", "reshape", "choice", shape=[1, 3])), "2 problems"),
        (topology(entry("w", "data", file="no.npy"), entry("y", "eltwise", "x", "w", mode="sum")), "no.npy"),
    ],
)
def test_a_condition_that_no_run_could_pass_is_refused(otherwise, cause):
    unfit = topology(entry("flat", "reshape", "choice", shape=[1, 5]))
    with pytest.raises(cldnnc.CompileError, match=cause):
        cldnnc.compile(conditional(floats([0]), unfit, otherwise, function="greater"), "generic")
