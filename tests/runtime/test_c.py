from dataclasses import replace

import numpy as np
import pytest

import cldnnrt
from cldnnrt.format import DTYPES, Block, Expected, Golden, Needs, Port, Program, Range, State
from tests.runtime import bundles, c_bundles, damage, drivers
from tests.support.devices import cpu_or_skip

OK, BUNDLE_ERROR, DEVICE_ERROR, SELF_TEST_ERROR = 0, 1, 3, 4
RICH = damage.rich_bundle()
RIGHT = bundles.square_plan(golden=bundles.GOLDEN)
PADDED = bundles.pack(*(bundles.square_plan(batch, padded=True) for batch in (5, 1, 3)))


def with_goldens(*plans, **options):
    return bundles.pack(*plans, blobs=bundles.COMPACT_BLOBS, **options)


def test_an_error_holds_no_control_characters(c):
    message = c.example("absent\x1b[2J.pkg").stderr
    assert "absent?[2J.pkg" in message and "\x1b" not in message


def padding_shown(data_type, pad_value):
    """The input is padded on both axes, and comes back whole."""
    port = Port((3, 4), data_type, "bf", 0, padded_dims=("rows", "columns"), pad_value=pad_value)
    return bundles.pack(bundles.plan([96], {"x": port}, {"y": Port((3, 4), data_type, "bf", 0)}, ()))


SPREAD = tuple(Block("block", offset, 1024, 0, 2) for offset in (0, 3100, 9000))
CASES = {
    "plan by shape, padded": (PADDED, (2, 4), "f32"),
    "no rows": (PADDED, (0, 4), "f32"),
    "computed length": (bundles.pack(bundles.positives_plan()), (4,), "f32"),
    "declared format": (bundles.pack(bundles.reversed_format_plan()), (4,), "f32"),
    "state": (bundles.pack(bundles.counter_plan()), (4,), "f32"),
    "empty": (bundles.pack(bundles.identity_plan((0, 2), "f32", 0)), (0, 2), "f32"),
    "split arena": (bundles.pack(bundles.square_plan(64, blocks=SPREAD, arena_bytes=10024)), (64, 4), "f32"),
    "padded with -100": (padding_shown("i16", -100), (2, 3), "i16"),
    "padded with a half": (padding_shown("f16", -0.1), (2, 3), "f16"),
    "padded with a tiny half": (padding_shown("f16", 1e-6), (2, 3), "f16"),
}


@pytest.mark.parametrize("device", [{}, {"PRETEND_DISCRETE": "1"}], ids=["as it is", "small and discrete"])
@pytest.mark.parametrize("case", CASES)
def test_c_gives_pythons_bits(checked, save, case, device):
    data, shape, data_type = CASES[case]
    inputs = {"x": np.random.default_rng(0).normal(size=shape).astype(DTYPES[data_type])}
    expected = cldnnrt.load(data).run(inputs)["y"]
    assert checked.run(save(data), inputs, ["y"], sanitized=True, **device)["y"] == expected.tobytes()


COUNTER = bundles.counter_plan(golden=Golden({"x": 0}, {"y": Expected(1, (4,), 0, 0)}))
WIDE = bundles.square_plan(2, golden=bundles.COMPACT)
LOOK_UP = bundles.look_up_plan(golden=Golden({"x": 1}, {"y": Expected(2, (), 0, 0)}))
SCENARIOS = {
    "faults": bundles.pack(LOOK_UP, blobs=[bundles.blob(4, "i4"), bundles.blob(0)]),
    "first_use": with_goldens(bundles.counter_plan(), bundles.faulty_plan(), WIDE),
    "threads": PADDED,
    "misuse": with_goldens(RIGHT),
    "in_place": with_goldens(RIGHT),
    "state": bundles.pack(COUNTER, blobs=[bundles.blob([2, 4, 6, 8])]),
    "stalls": bundles.pack(bundles.spin_plan()),
    "verify": with_goldens(bundles.faulty_plan(target="faulty"), RIGHT),
}


@pytest.mark.parametrize("case", CASES)
def test_machine_code_gives_the_drivers_bits(checked, save, case):
    data, shape, data_type = CASES[case]
    inputs = {"x": np.random.default_rng(0).normal(size=shape).astype(DTYPES[data_type])}
    expected = cldnnrt.load(data).run(inputs)["y"].tobytes()
    assert checked.run(save(c_bundles.native(data)), inputs, ["y"], sanitized=True)["y"] == expected


@pytest.mark.parametrize("scenario", ["faults", "first_use", "threads", "state", "stalls", "verify"])
def test_the_harness_with_machine_code(checked, save, scenario):
    result = checked.sanitized("harness", scenario, save(c_bundles.native(SCENARIOS[scenario])))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_harness(checked, save, scenario):
    result = checked.sanitized("harness", scenario, save(SCENARIOS[scenario]))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("device", "most"),
    [("native", 20_000), ("driver", 4), ("driver", 20_000), ("discrete", 4)],  # a large output is read later
)
def test_ranges_and_found_sizes(checked, save, most, device):
    data = with_goldens(bundles.ranged_plan(most, **bundles.RANGED_GOLDENS))
    path = save(c_bundles.native(data) if device == "native" else data)
    pretended = {"PRETEND_DISCRETE": "1"} if device == "discrete" else {}
    result = checked.sanitized("harness", "ranges", path, **pretended)
    assert result.returncode == 0, result.stderr


def test_both_runtimes_take_the_same_tier(c, save):
    """Each adds its typical size to the result."""
    tiers = [
        bundles.ranged_plan(
            9, ranges=(Range("n", 1, 9, typical),), states=(State("#extents", 4), State(f"{typical}", 4, at))
        )
        for at, typical in enumerate((4, 2, 7), 1)
    ]
    path = save(bundles.pack(*tiers, blobs=[bundles.blob(typical) for typical in (4, 2, 7)]))
    for size, typical in ((1, 2), (2, 2), (3, 4), (5, 7), (9, 7)):
        inputs, expected = {"x": np.ones(size, np.float32)}, np.full(size, 1 + typical, np.float32).tobytes()
        assert cldnnrt.load(path).run(inputs)["y"].tobytes() == expected == c.run(path, inputs, ["y"])["y"]
    assert c.example(path, "--time", 1, "--shape", "x=10").stderr.count("'n' in 1..9") == 1


def test_every_golden_of_a_plan_counts(c, save):
    data = with_goldens(bundles.ranged_plan(**bundles.RANGED_GOLDENS), weights=[1, 2, -3, 4])
    result = c.example(save(data))
    assert "has shape [3], expected [4]" in result.stderr and "at 'n'=4" in result.stderr


def test_every_cut_and_flip_is_refused(statuses):
    assert statuses(damage.cuts_and_flips(RICH, 1000)) == [BUNDLE_ERROR] * 1000


def test_fields_out_of_range_are_refused(statuses):
    edits = [damage.edited(RICH, path, value) for path, value in damage.OUT_OF_RANGE]
    assert statuses([RICH, damage.false_length(RICH), *edits]) == [OK] + [BUNDLE_ERROR] * (1 + len(edits))


@pytest.mark.parametrize("count", [150, pytest.param(3000, marks=pytest.mark.slow)])
def test_changed_headers_load_or_are_refused(c, statuses, save, count):
    assert c.example(save(RICH), "--prepare").returncode == 0  # cached binaries make each load quick
    changed = list(damage.header_changes(RICH, count))
    results = statuses(changed, "load_each_untested")
    assert len(results) == count
    assert {OK, BUNDLE_ERROR} <= set(results) <= {OK, BUNDLE_ERROR, DEVICE_ERROR}

    # A launch is code, like its kernel: one of a false size writes where it likes once a self-test runs it.
    def launches(data):
        return [plan["launches"] for plan in damage.unpack(data)[0]["plans"]]

    loaded = [data for data, status in zip(changed, results, strict=True) if status == OK]
    tested = statuses(data for data in loaded if launches(data) == launches(RICH))
    assert {OK} <= set(tested) <= {OK, SELF_TEST_ERROR}


BROKEN = bundles.with_program(bundles.square_plan(target="broken"), 1)
NONSENSE = (bundles.PROGRAM, Program("__kernel void scale() { undeclared_name = 1; }"))
UNEDITABLE = (bundles.PROGRAM, replace(bundles.PROGRAM, substitutions=((".target sm_00", ""),)))
PROBED = replace(WIDE, golden=replace(bundles.COMPACT, outputs={}))
NAN_WEIGHTS = [1, 2, np.nan, 4]


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (b"not a model", "", "not a bundle"),
        (RICH[:-9], "", "cut short"),
        (damage.edited(RICH, ("format_version",), 3), "", "version 3, newer"),
        (RICH, "--device absent", "no device matches 'absent'"),
        (bundles.pack(bundles.square_plan(needs=Needs(extensions=("cl_khr",)))), "", "extension 'cl_khr'"),
        (bundles.pack(BROKEN, programs=NONSENSE), "", "undeclared_name"),
        (bundles.pack(BROKEN, programs=UNEDITABLE), "", "nvidia-sm80"),
        (PADDED, "--self-test", "no goldens"),
        (
            with_goldens(RIGHT, weights=NAN_WEIGHTS),
            "--self-test",
            "'y' differs in 1 of 4 elements, first at 2",
        ),
        (with_goldens(WIDE, weights=[1, 2, 5, 4]), "", "'y' differs in 1 of 2 elements, first at 6: 25, exp"),
        (with_goldens(PROBED, weights=[1, 2, 5, 4]), "", "tensor 'middle' differs in 1 of 2"),
        (PADDED, "-i z=file", "no such tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_are_explained(checked, save, data, arguments, message):
    result = checked.sanitized("example", save(data), *arguments.split())
    assert result.returncode == 1
    assert message in result.stderr and "Sanitizer" not in result.stderr


def test_c_takes_the_target_that_python_takes(c, save):
    cpu_or_skip()
    plans = (
        bundles.square_plan(target="impossible", needs=Needs(compute_capability=(1, 2))),
        bundles.square_plan(target="for a gpu", needs=Needs(prefers="gpu")),
        BROKEN,
        bundles.square_plan(target="for a cpu", needs=Needs(prefers="cpu")),
    )
    path = save(bundles.pack(*plans, programs=NONSENSE))
    result = c.example(path, "--device", "cpu")
    with pytest.warns(RuntimeWarning):
        model = cldnnrt.load(path, "cpu")
    assert result.stdout.startswith(f"{model.target} on {model.device.name}") and model.target == "for a cpu"
    assert "'broken' failed" in result.stderr


def test_a_pass_is_recorded_and_the_test_can_be_skipped(c, save, cache_folder):
    assert c.example(save(with_goldens(PROBED))).returncode == 0
    records = {path: path.stat().st_mtime_ns for path in cache_folder.iterdir()}
    assert c.example(save(with_goldens(PROBED))).returncode == 0
    assert records and records == {path: path.stat().st_mtime_ns for path in cache_folder.iterdir()}
    wrong = save(with_goldens(PROBED, weights=[1, 2, 5, 4]))
    assert [c.example(wrong, *flags).returncode for flags in ([], ["--no-verify"])] == [1, 0]


def test_a_target_gives_way_for_any_of_its_plans(c, save):
    first = (replace(WIDE, target="faulty"), bundles.faulty_plan(target="faulty"))
    result = c.example(save(with_goldens(*first, WIDE, RIGHT)))
    assert result.stdout.startswith("generic on") and "'faulty' failed" in result.stderr


@pytest.mark.parametrize(("facts", "needs", "refusal"), drivers.CASES)
def test_drivers_that_cannot_run_a_target_are_refused(checked, save, facts, needs, refusal):
    pretended = {f"PRETEND_{name.upper()}": value for name, value in facts.items()}
    result = checked.sanitized("example", save(bundles.pack(bundles.square_plan(needs=needs))), **pretended)
    assert result.returncode == bool(refusal) and refusal in result.stderr


def test_the_cache_survives_damage(checked, save, cache_folder):
    program = replace(bundles.PROGRAM, substitutions=(("scale", "scale"),))
    path = save(with_goldens(RIGHT, programs=(program,)))
    assert checked.sanitized("example", path, "--prepare", "--no-verify").returncode == 0
    [entry] = cache_folder.iterdir()
    whole = entry.read_bytes()
    for stored in (whole, whole[:-1], whole[:-99] + bytes(99), b""):
        entry.write_bytes(stored)
        assert "self-test passed" in checked.example(path, "--self-test").stdout
    assert "passed" in checked.example(path, "--self-test", CLDNN_CACHE_DIR=f"{path}/unwritable").stdout
