"""The commands that put a bundle to work on a device."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Exit, Option

import cldnnc
import cldnnrt
from cldnnc.cli import flags
from cldnnc.cli.overwriting import require_writable
from cldnnc.cli.terminal import reporting
from cldnnc.common.file_kinds import FileKind
from cldnnc.common.text import printable_lines, size_text, table


def run(
    bundle: flags.BundleFile,
    inputs: flags.InputFiles = None,
    output: Annotated[
        Path | None,
        Option("-o", "--out", "--output", metavar="FILE", help="An .npz for the results, else printed."),
    ] = None,
    device: flags.Device = None,
    digest: Annotated[
        str | None, Option(metavar="SHA256", help="Refuse a bundle with another digest.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0, help="Fail if a run takes longer.")
    ] = None,
    threads: flags.Threads = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the model's random operators.")] = 0,
    no_verify: Annotated[
        bool, Option("--no-verify", help="Skip the self-test that a plan runs when it is first built.")
    ] = False,
    save_state: Annotated[
        Path | None, Option(metavar="FILE", help="An .npz for the state after the run, which -i takes back.")
    ] = None,
) -> None:
    """Run a bundle on arrays from files."""
    from cldnnrt import cli

    require_writable(output, FileKind.ARRAYS, [bundle, *(inputs or ())])
    require_writable(save_state, FileKind.ARRAYS, [bundle])
    options: dict[str, Any] = {"digest": digest, "verify": False if no_verify else None, "timeout": timeout}
    with reporting("running"), cldnnrt.load(bundle, device, threads=threads, seed=seed, **options) as model:
        cli.run(model, inputs or (), output, save_state)


def bench(
    bundle: flags.BundleFile,
    profile: Annotated[
        bool, Option("--profile", help="Add time, FLOP/s and bytes/s for each layer.")
    ] = False,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write a trace that Perfetto opens.")] = None,
    as_json: flags.Json = False,
    inputs: flags.InputFiles = None,
    dim: Annotated[
        flags.Texts, flags.repeated("--dim", "NAME=N", "The size to time. Default: a range's typical one.")
    ] = None,
    shape: Annotated[
        flags.Texts, flags.repeated("--shape", "INPUT=1x3x224x224", "The shape to time an input at.")
    ] = None,
    device: flags.Device = None,
    threads: flags.Threads = None,
    runs: Annotated[int | None, Option(metavar="N", min=1, help="How many runs to time.")] = None,
    seconds: Annotated[
        float, Option(metavar="S", min=0, help="How long to time a plan, without --runs.")
    ] = 2,
    timeout: flags.ToolTimeout = None,
) -> None:
    """Measure latency and throughput."""
    from cldnnc.tools import bench as tool
    from cldnnc.tools.loading import read_inputs
    from cldnnc.tools.sizes import Wanted
    from cldnnrt.arrays import split

    if inputs and (dim or shape):
        raise BadParameter(
            "the inputs have their own sizes; leave out --dim and --shape", param_hint="--input"
        )
    shapes = flags.shapes(shape)
    if any(isinstance(size, str) for sizes in shapes.values() for size in sizes):
        raise BadParameter("it takes one size for each axis, and no range", param_hint="--shape")
    wanted = Wanted(
        flags.assignments("--dim", dim, "tokens=70", int), {k: tuple(map(int, x)) for k, x in shapes.items()}
    )
    require_writable(trace, FileKind.TRACE, [bundle, *(split(item)[1] for item in inputs or ())])
    with reporting("starting"):
        given = read_inputs(bundle, inputs)
        is_profiled = profile or bool(trace)
        data = tool.bench(bundle, device, given, runs, seconds, is_profiled, threads, wanted, timeout)
    if trace:
        flags.write_text(trace, json.dumps(tool.trace(data)))
    print(json.dumps(data, indent=2) if as_json else tool.as_text(data, with_layers=profile))


def devices(
    as_json: flags.Json = False,
    check: Annotated[
        bool, Option("--check", help="Run built-in self-tests on each, and print a report to paste.")
    ] = False,
) -> None:
    """List this machine's devices, best first."""
    from cldnnc.backend.targets import target_for
    from cldnnrt.devices import list_devices

    keys = ("name", "kind", "platform", "driver_version", "compute_units", "global_memory")
    found, rows = list[dict[str, Any]](), []
    for index, each in enumerate(listed := list_devices()):
        target, driver = target_for(each).name, f"{each.platform} {each.driver_version.partition(' / ')[0]}"
        driver = "none needed" if each.is_native else driver
        found.append({"index": index, "target": target, **{key: getattr(each, key) for key in keys}})
        memory = size_text(each.global_memory)
        rows.append((index, each.name, each.kind, target, each.compute_units, memory, driver))
    if not as_json:
        print("\n".join(table(("#", "device", "kind", "target", "units", "memory", "driver"), rows)))
    for entry, checks in zip(found, _checks(listed, prints=not as_json), strict=True) if check else ():
        entry["checks"] = checks
    if as_json:
        print(json.dumps(found, indent=2))
    if not all(item["passed"] for entry in found for item in entry.get("checks", ())):
        raise Exit(1)


def _checks(listed: Sequence[Any], prints: bool) -> Iterator[list[dict[str, Any]]]:
    """Each line shows at once, so that the report says how far it got if a driver ends the process."""
    from cldnnc.tools.device_check import check_device, checked_target, machine_text

    def show(text: str) -> None:
        if prints:
            print(printable_lines(text), flush=True)

    show(f"\ncldnnc {cldnnc.__version__} on {machine_text()}")
    for index, each in enumerate(listed):
        show(f"\n#{index} {each!r}, target {checked_target(each)}")
        if not each.is_native:
            show(f"  driver: {each.driver_version}")
            show(f"  largest work-group {each.max_work_group_size}, {size_text(each.local_memory)} local")
            show(f"  extensions: {' '.join(sorted(each.extensions))}")
        results = []
        for result in check_device(each, index):
            show(str(result))
            results.append(asdict(result))
        yield results
