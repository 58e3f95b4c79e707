"""The tools read what the back end recorded, and make do without it in bundles of format 1."""

import pytest

from cldnnc.ir.layout import FORMATS
from cldnnc.tools.layerwise import device_results
from cldnnc.tools.loading import any_inputs
from cldnnc.tools.sources import kernel_source
from cldnnrt import load
from cldnnrt.container import Container
from tests.support.commands import DIGITS, ROOT, cldnnc, input_layout, layer, saved, topology

OLD = ROOT / "tests/promises/bundles_v1"


@pytest.mark.parametrize("target", ["generic", "cpu-avx2", "nvidia-sm90"])
def test_a_kernels_source_holds_it_and_no_other(tmp_path, target):
    cldnnc("compile", DIGITS / "topo.json", "-t", target, "--golden", "none", "-o", tmp_path / "m.pkg")
    contents = Container(tmp_path / "m.pkg").contents
    for launch in contents.plans[0].stepwise or contents.plans[0].launches:
        source = kernel_source(contents, launch)
        assert source.count("__kernel") == 1 and source.count("{") == source.count("}")
        assert f"void {launch.kernel}(" in source and f"void {launch.kernel}_tile(" in source


@pytest.mark.parametrize("name", ["byxf", "b_fs_yx_fsv16", "byx8_f4", "bf8_xy16"])
def test_a_result_is_read_through_its_recorded_layout(tmp_path, monkeypatch, name):
    model = topology(
        input_layout("x", 2, 9, 3, 7),
        layer("r", "reorder", "x", format=name),
        layer("y", "activation", "r", function="abs"),
    )
    cldnnc("compile", saved(tmp_path / "m.json", model), "-t", "generic", "-O0", "-o", tmp_path / "m.pkg")
    (plan,) = Container(tmp_path / "m.pkg").contents.plans
    assert plan.groups[0].result.format == name
    monkeypatch.delitem(FORMATS, name)
    inputs = any_inputs(plan)
    with load(tmp_path / "m.pkg") as loaded:
        assert (device_results(loaded, plan, inputs)["r", (2, 9, 3, 7)] == inputs["x"]).all()


@pytest.mark.parametrize("name", ["digits", "non_zero", "running_total"])
def test_the_tools_open_format_1(tmp_path, name):
    old = OLD / f"{name}.pkg"
    assert cldnnc("inspect", old).out.startswith("format 1")
    cldnnc("inspect", old, "--html", tmp_path / "page.html")
    assert "__kernel" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_format_1_is_compared_with_its_model_and_with_format_2(tmp_path):
    old = OLD / "digits.pkg"
    assert "passed" in cldnnc("verify", old, "--against", DIGITS / "topo.json").out
    plan = Container(old).contents.plans[0]
    with load(old) as loaded:
        assert len(device_results(loaded, plan, any_inputs(plan))) == len(plan.groups)
    cldnnc("compile", DIGITS / "topo.json", "-t", "generic", "-o", tmp_path / "new.pkg")
    assert "goldens" in cldnnc("diff", old, tmp_path / "new.pkg", "--all").out
