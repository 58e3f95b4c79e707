"""Goldens, and the command line that runs them."""

from dataclasses import replace

import numpy as np
import pytest

import cldnnrt
from cldnnrt import arrays
from cldnnrt.cli import main
from cldnnrt.compare import mismatch
from cldnnrt.format import Expected, Golden
from tests.runtime import bundles

RIGHT = bundles.square_plan(golden=bundles.GOLDEN)


def pack(*plans, **options):
    return bundles.pack(*plans, blobs=bundles.GOLDEN_BLOBS, **options)


def test_a_changed_weight_fails_and_is_located():
    assert cldnnrt.load(pack(RIGHT)).self_test().passed
    report = cldnnrt.load(pack(RIGHT, weights=[1, 2, 3.5, 4]), verify=False).self_test()
    assert not report
    assert "'y' differs in 1 of 4 elements, most at [0, 2]: 24.5, expected 18.0" in str(report)


def test_the_name_of_a_dimension_cannot_steer_the_terminal():
    report = cldnnrt.load(pack(replace(RIGHT, dims={"b\x1b[2J": 1}))).self_test()
    assert str(report) == r"generic 'b\x1b[2J=1': passed"


def test_a_plan_without_goldens_does_not_pass():
    data = pack(RIGHT, bundles.square_plan(2))
    report = cldnnrt.load(data).self_test()
    assert not report
    assert "batch=1: passed\ngeneric batch=2: FAILED: has no goldens" in str(report)
    with pytest.raises(cldnnrt.BundleError, match="no goldens"):
        cldnnrt.load(data, verify=True)


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "passes"),
    [
        (1.05, 1.0, 0.03, True),
        (1.07, 1.0, 0.03, False),
        (np.nan, 1.0, np.inf, False),
        (1.0, np.nan, 1, False),
        (np.nan, np.nan, 0, True),
        (np.inf, np.inf, 0, True),
        (1.0, np.inf, 1, False),
        (-np.inf, np.inf, 1, False),
        (2**60 + 1, 2**60, 0, False),
        ([1, 1], [1], 1, False),
    ],
)
def test_tolerances(actual, expected, tolerance, passes):
    assert (mismatch(np.array(actual), np.array(expected), tolerance, tolerance) is None) == passes


def test_goldens_start_from_the_initial_state_and_leave_the_present_one():
    plan = bundles.counter_plan(golden=Golden({"x": 0}, {"y": Expected(1, (4,), 0, 0)}))
    with cldnnrt.load(bundles.pack(plan, blobs=[bundles.blob([2, 4, 6, 8])])) as model:
        model.run({"x": [10] * 4})
        assert model.self_test()
        assert model.run({"x": [0] * 4})["y"].tolist() == [11, 12, 13, 14]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pkg").write_bytes(pack(RIGHT))
    (tmp_path / "faulty.pkg").write_bytes(pack(bundles.faulty_plan()))
    np.save("x.npy", np.ones((1, 4)))
    np.savez("in.npz", x=np.ones((1, 4)))
    np.savez("objects.npz", x=np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:-30])
    return tmp_path


@pytest.mark.parametrize("given", ["in.npz", "x=x.npy", "x.npy"])
def test_the_command_runs_files(folder, given):
    assert main(["model.pkg", "-i", given, "-o", "out.npz"]) == 0
    assert np.load("out.npz")["y"].tolist() == [[1, 4, 9, 16]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("model.pkg", "missing input 'x'"),
        ("model.pkg -i absent.npz", "cannot read 'absent.npz'"),
        ("model.pkg -i cut.npz", "not a whole"),
        ("model.pkg -i objects.npz", "numeric arrays"),
        ("model.pkg -i in.npz -i x=x.npy", "given twice"),
        ("model.pkg -i in.npz -o absent/out.npz", "absent/out.npz"),
        ("model.pkg -i in.npz -o model.pkg", "the bundle itself"),
        ("model.pkg -i in.npz -o in.npz", "one of the inputs"),
        ("model.pkg -i x=x.npy -o ./x.npy", "one of the inputs"),
        ("model.pkg -i in.npz -o faulty.pkg", "other than arrays"),
        ("in.npz", "not a bundle"),
        ("faulty.pkg --self-test", "Self-test on"),
        ("faulty.pkg -i in.npz", "wrong answer"),
    ],
)
def test_the_command_explains_failures(folder, capsys, command, message):
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err


def test_the_command_can_skip_the_self_test(folder):
    assert main(["faulty.pkg", "-i", "in.npz", "-o", "out.npz", "--no-verify"]) == 0
    assert np.load("out.npz")["y"].tolist() == [[1, 2, 3, 4]]


def test_a_name_and_a_path_may_both_hold_an_equals_sign(folder):
    np.save("fold=1.npy", np.arange(3))
    assert arrays.read(["a=b=fold=1.npy"])["a=b"].tolist() == [0, 1, 2]


def test_the_module_runs_without_the_compiler(folder, python, cache_folder):
    result = python(
        "-X", "importtime", "-m", "cldnnrt", "model.pkg", "--prepare", "--self-test", "-i", "in.npz"
    )
    assert result.returncode == 0
    assert "passed" in result.stdout and "16." in result.stdout
    assert len(list(cache_folder.iterdir())) == 1
    assert not any(module in result.stderr for module in ("cldnnc", "jinja2", "pydantic", "onnx"))


def test_any_name_can_be_saved(tmp_path):
    named = {name: np.arange(2) for name in ("file", "allow_pickle", "/a/b:0", "größe")}
    arrays.write(tmp_path / "out.npz", named)
    assert list(np.load(tmp_path / "out.npz")) == list(named)
