"""The choice of device and target, building programs, and their cache."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

import cldnnrt
from cldnnc.bundle import writer
from cldnnrt import DeviceError, cache, devices, targets
from cldnnrt.format import Needs, Port, Program
from cldnnrt.opencl import driver, programs
from cldnnrt.opencl.devices import describe
from tests.runtime import bundles, drivers
from tests.support.devices import device_with, driver_device

SQUARE = bundles.pack(bundles.square_plan())
ONES = {"x": [[1, 1, 1, 1]]}
SQUARES = [[1, 4, 9, 16]]


def test_devices_are_requested_by_index_kind_or_name(monkeypatch):
    found = devices.list_devices()
    best = next(each for each in found if not each.is_native)
    monkeypatch.setenv("CLDNN_DEVICE", "no such thing")
    for request in (0, "0", found.index(best), best.kind.upper(), best.name[1:].upper()):
        assert cldnnrt.load(SQUARE, request).device == best
    with pytest.raises(DeviceError, match=r"(?s)'no such thing' \(from CLDNN_DEVICE\).*0: "):
        cldnnrt.load(SQUARE)
    with pytest.raises(DeviceError, match="no device matches '99'"):
        cldnnrt.Engine(99)


def test_with_no_device_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(driver, "platforms", list)
    with pytest.raises(DeviceError, match="pip install pocl"):
        cldnnrt.load(SQUARE)


def test_the_device_and_target_follow_the_bundle():
    cpu = device_with(kind="cpu", compute_capability=None, vector_width=8)
    gpu = device_with(kind="gpu", compute_capability=86, local_memory=48 << 10)
    needs = {
        "sm90": Needs(compute_capability=(90, 90), prefers="gpu"),
        "sm80": Needs(local_memory=96 << 10, compute_capability=(80, 999), prefers="gpu"),
        "generic": Needs(),
        "avx512": Needs(prefers="cpu", vector_width=16),
        "avx2": Needs(prefers="cpu", vector_width=8),
    }

    def choice(names, machine):
        plans = (bundles.square_plan(target=name, needs=needs[name]) for name in names)
        order = targets.choose(bundles.contents(*plans), machine)
        (device,) = {device for device, _ in order}
        return device.kind, [plans[0].target for _, plans in order]

    assert choice(needs, [gpu, cpu]) == ("gpu", ["sm80", "generic", "avx512", "avx2"])
    assert choice(needs, [cpu]) == ("cpu", ["generic", "avx2", "avx512"])
    assert choice(["avx512", "generic"], [cpu]) == ("cpu", ["avx512", "generic"])
    assert choice(["avx2"], [gpu, cpu]) == ("cpu", ["avx2"])
    assert choice(["avx2"], [gpu]) == ("gpu", ["avx2"])


class Reporting(SimpleNamespace):
    """The best device's handle, but for the given facts."""

    def __getattr__(self, name):
        return getattr(driver_device().handle, name)


@pytest.mark.parametrize(("facts", "needs", "refusal"), drivers.CASES)
def test_drivers_that_cannot_run_a_target_are_refused(facts, needs, refusal):
    handle = Reporting(
        platform=SimpleNamespace(name=facts.get("platform", "other"), version=""),
        driver_version=facts.get("driver", "1.0"),
        profile=facts.get("profile", "FULL_PROFILE"),
        extensions=facts["extensions"],
        compute_capability_major_nv=9,
        compute_capability_minor_nv=0,
    )
    device, contents = describe.__wrapped__(handle), bundles.contents(bundles.square_plan(needs=needs))
    with pytest.raises(DeviceError, match=refusal) if refusal else nullcontext():
        assert targets.choose(contents, [device])[0][0] is device


def test_a_bundle_that_cannot_run_lists_needs_and_what_is_there():
    needs = Needs(1 << 30, 1 << 40, ("cl_imaginary",))
    with pytest.raises(DeviceError, match=r"'huge' on .*cl_imaginary.*1073741824, has \d+.*local memory"):
        cldnnrt.load(bundles.pack(bundles.square_plan(target="huge", needs=needs)))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Program("__kernel void scale() { undeclared_name = 1; }"), "undeclared_name"),
        (replace(bundles.PROGRAM, substitutions=((".target sm_00", ".target sm_00a"),)), "nvidia-sm80"),
    ],
    ids=["source", "substitution"],
)
def test_a_failed_build_moves_to_the_next_target_or_explains(program, message):
    broken = bundles.with_program(bundles.square_plan(target="broken"), 1)
    both = {"programs": (bundles.PROGRAM, program)}
    with pytest.raises(DeviceError, match=message):
        cldnnrt.load(bundles.pack(broken, **both))
    with pytest.warns(RuntimeWarning, match="'broken' failed"):
        model = cldnnrt.load(bundles.pack(broken, bundles.square_plan(), **both))
    assert (model.target, model.engine.device_bytes) == ("generic", 64)
    assert model.run(ONES)["y"].tolist() == SQUARES


COUNTING = Program("""
__kernel void count(__global char* x, ulong x_offset, __global char* y, ulong y_offset) {
    if (get_group_id(0) == 0) *(__global int*)(y + y_offset) = get_num_groups(0);
}""")


@pytest.mark.parametrize(("units", "groups"), [(1, 10), (5, 10), (3, 3), (12, 12), (5000, 40)])
def test_a_launch_that_can_be_spread_gives_a_drivers_cores_equal_shares(units, groups):
    """As those of format 1's CPU plans can."""
    launch = replace(bundles.launch("count", 10, bundles.arena(0), bundles.arena(1)), most_groups=40)
    plan = bundles.plan([4, 4], {"x": Port((), "i32", "", 0)}, {"y": Port((), "i32", "", 1)}, (launch,))
    with cldnnrt.load(bundles.pack(plan, programs=(COUNTING,)), device_with(compute_units=units)) as model:
        assert model.run({"x": 0})["y"] == groups


def test_substitutions_edit_the_binary():
    program = Program("", substitutions=(("//later ", ""), ("sm_90", "sm_90a")))
    assert programs._substitute(b"sm_90 //later a //later b", program) == b"sm_90a a b"


def test_a_substituted_binary_is_built_and_run():
    program = replace(bundles.PROGRAM, substitutions=(("positives", "positives"),))
    model = cldnnrt.load(bundles.pack(bundles.positives_plan(), programs=(program,)))
    assert model.run({"x": [0, 3, 0, 0]})["y"].tolist() == [3]


def test_plans_are_built_on_first_use():
    broken = bundles.with_program(bundles.square_plan(2), 1)
    data = bundles.pack(bundles.square_plan(), broken, programs=(bundles.PROGRAM, Program("nonsense")))
    with cldnnrt.load(data) as model:
        assert model.run(ONES)["y"].tolist() == SQUARES
        with pytest.raises(DeviceError, match="do not build"):
            model.warmup()


def test_a_launch_that_does_not_match_its_kernel():
    for launch in (bundles.launch("absent", 4), bundles.launch("scale", 4, bundles.arena(0))):
        with pytest.raises(cldnnrt.BundleError, match=launch.kernel):
            cldnnrt.load(bundles.pack(replace(bundles.square_plan(), launches=(launch, launch))))


def test_the_cache_is_used_and_survives_damage(cache_folder, monkeypatch):
    def builds():
        kinds.clear()
        model = cldnnrt.load(SQUARE)
        assert model.run(ONES)["y"].tolist() == SQUARES
        model.prepare()
        return kinds

    kinds, real = [], programs.Built
    spy = lambda *given: kinds.append("source" if len(given) == 2 else "binary") or real(*given)  # noqa: E731
    monkeypatch.setattr(programs, "Built", spy)
    assert builds() == ["source"]
    assert builds() == ["binary"]
    [entry] = cache_folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert builds() == ["source"]
    assert builds() == ["binary"]


def test_the_cache_key_covers_source_options_device_and_driver():
    device, program = driver_device(), bundles.PROGRAM
    pairs = [
        (device, program),
        (device, replace(program, source="")),
        (device, replace(program, options="-w")),
        (device_with(name="other"), program),
        (device_with(driver_version="next"), program),
    ]
    assert len({cache.Entry(device, program).key for device, program in pairs}) == 5


def test_an_unwritable_home(python, tmp_path):
    writer.write(bundles.contents(bundles.positives_plan()), tmp_path / "model.pkg")
    home = tmp_path / "model.pkg" / "home"  # nobody can make a folder inside a file, not even root
    unset = dict.fromkeys(["XDG_CACHE_HOME", "CLDNN_CACHE_DIR", "POCL_CACHE_DIR"])
    code = "import cldnnrt; print(cldnnrt.load('model.pkg').run({'x': [0, 5, 0, 0]})['y'])"
    result = python("-c", code, HOME=home, **unset)
    assert (result.stdout, result.stderr) == ("[5.]\n", "")
