"""Times a bundle as a whole and layer by layer."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import cldnnrt
from cldnnc.bundle import debug
from cldnnc.common.log import log
from cldnnc.common.text import layers_text, printable, scaled, table, time_text
from cldnnc.tools.describe import Data, plan_label
from cldnnc.tools.loading import Inputs, inputs_at, load_stepwise, loaded, loaded_plans, plan_for, started
from cldnnc.tools.sizes import Sizes, Wanted, at_sizes, sizes_of
from cldnnrt.format import Group, Plan

_WARMUP_RUNS = 3
_FEWEST_RUNS, _MOST_RUNS = 5, 100_000
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def bench(
    path: Path,
    device: str | None,
    inputs: Inputs | None,
    runs: int | None,
    seconds: float,
    profile: bool,
    threads: int | None = None,
    wanted: Wanted | None = None,
    timeout: float | None = None,
) -> Data:
    log.debug("building the kernels")
    with loaded(path, device, timeout, threads=threads) as model:
        plans = []
        if inputs is None:
            chosen = (wanted or Wanted()).among(loaded_plans(model))
            work = [(plan, inputs_at(model, plan, sizes)) for plan, sizes in chosen]
        else:
            work = [plan_for(model, inputs)]
        for plan, arrays in work:
            log.debug("timing %s", plan_label(plan))
            plans.append(_time_plan(model, plan, arrays, runs, seconds))
            if profile:
                with load_stepwise(model, plan) as divided:
                    divided.upload(passed := started(divided, arrays))
                    repeats = min(max(plans[-1]["runs"], 3), 50)
                    # What a run leaves of its inputs could take another branch, or loop for ever.
                    times = debug.launch_times(divided, repeats, passed if plan.regions else None)
                    plans[-1]["profile"] = _profile(plan, plans[-1]["sizes"], times)
        return {"digest": model.digest, "device": model.device.name, "plans": plans}


def _time_plan(model: cldnnrt.Model, plan: Plan, arrays: Data, runs: int | None, seconds: float) -> Data:
    inputs = started(model, arrays)
    for _ in range(_WARMUP_RUNS):
        model.run(inputs)
    whole = _repeat(lambda: model.run(inputs), runs, seconds / 2)
    # A run may overwrite its inputs, and what is left there could be slower or faster to compute on.
    on_device = _repeat(model.execute, len(whole), 0, before=lambda: model.upload(inputs))
    first: tuple[int, ...] = next((array.shape for array in inputs.values()), ())
    sizes = sizes_of(plan, arrays)
    batch, rate = (plan.dims | sizes).get("batch", first[0] if len(first) > 1 else 1), len(whole) / sum(whole)
    return {
        "label": plan_label(plan),
        "target": plan.target,
        "dims": plan.dims,
        "sizes": sizes,
        "launches": len(plan.launches),
        "runs": len(whole),
        "batch": batch,
        "latency_ms": _percentiles(whole),
        "execute_ms": _percentiles(on_device),
        "runs_per_second": rate,
        "throughput": rate * batch,
    }


def _repeat(
    action: Callable[[], object], runs: int | None, seconds: float, before: Callable[[], None] = lambda: None
) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < (runs or _FEWEST_RUNS) or (
        runs is None and len(times) < _MOST_RUNS and time.perf_counter() < deadline
    ):
        before()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return times


def _percentiles(times: list[float]) -> dict[str, float]:
    found = {name: 1e3 * float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()}
    return found | {"mean": 1e3 * sum(times) / len(times)}


def _work(group: Group, plan: Plan, sizes: Sizes) -> tuple[int, int]:
    """FLOP and bytes, or zeros where the bundle does not tell them for these sizes."""
    if any(x.first_step <= group.first_launch < x.end_step for x in plan.regions):
        return 0, 0  # nor how often it has run
    if group.typical_work is None:
        return group.flops, group.bytes_moved
    return group.typical_work if all(sizes[each.name] == each.typical for each in plan.ranges) else (0, 0)


def _profile(plan: Plan, sizes: Sizes, times: list[float]) -> list[Data]:
    rows = []
    for group in plan.groups:
        flops, moved = _work(group, plan, sizes)
        span = slice(group.first_launch, group.end_launch)
        seconds = sum(times[span])
        launches = zip(plan.steps[span], times[span], strict=True)
        rows.append({
            "layers": list(group.layers),
            "operation": group.operation,
            "seconds": seconds,
            "flops": flops,
            "bytes": moved,
            "flops_per_second": flops / seconds if seconds else 0.0,
            "bytes_per_second": moved / seconds if seconds else 0.0,
            "kernels": [{"name": launch.kernel, "seconds": spent} for launch, spent in launches],
        })  # fmt: skip
    return rows


def as_text(data: Data, with_layers: bool) -> str:
    lines = [f"device {data['device']}"]
    for plan in data["plans"]:
        rows = [
            (title, *(time_text(plan[key][name] / 1e3) for name in _PERCENTILES))
            for title, key in (("host to host", "latency_ms"), ("on the device", "execute_ms"))
        ]
        items = f", {plan['throughput']:,.1f} items/s at batch {plan['batch']}" if plan["batch"] != 1 else ""
        body = [
            *table(("", *_PERCENTILES), rows, right=range(1, 6)),
            f"throughput {plan['runs_per_second']:,.1f} runs/s{items}",
            *(_profile_table(plan["profile"], plan["launches"]) if with_layers else ()),
        ]
        lines += ["", f"plan {plan['label']}{at_sizes(plan['sizes'])}, {plan['runs']:,} runs"]
        lines += [f"  {line}".rstrip() for line in body]
    return "\n".join(map(printable, lines))


def _profile_table(profile: list[Data], launches: int) -> Iterator[str]:
    total = sum(row["seconds"] for row in profile)
    rows = [
        (
            number,
            time_text(row["seconds"]),
            f"{row['seconds'] / (total or 1):.1%}",
            scaled(row["flops_per_second"], "FLOP/s") if row["bytes"] else "",
            scaled(row["bytes_per_second"], "B/s") if row["bytes"] else "",
            row["operation"],
            layers_text(row["layers"]),
        )
        for number, row in enumerate(profile)
    ]
    yield ""
    yield from table(("#", "time", "share", "compute", "memory", "operation", "layers"), rows, right=range(5))
    count = sum(len(row["kernels"]) for row in profile)
    apart = f", timed as {count} launches; a run joins them in {launches}" if count != launches else ""
    yield f"{time_text(total)} in kernels{apart}"


def trace(data: Data) -> Data:
    """Chrome's trace format, which Perfetto opens: each launch's median time, laid end to end."""
    device = _traceable(data["device"])
    events: list[Data] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": device}}]
    for track, plan in enumerate(data["plans"], 1):
        place, label, now = {"pid": 1, "tid": track}, _traceable(plan["label"]), 0
        events.append({"ph": "M", **place, "name": "thread_name", "args": {"name": label}})
        for row in plan["profile"]:
            layers = list(map(_traceable, row["layers"]))
            rates = {key: row[key] for key in ("flops_per_second", "bytes_per_second")}
            for kernel in row["kernels"]:
                nanoseconds = max(round(1e9 * kernel["seconds"]), 2)
                events.append({
                    "ph": "X", **place, "name": layers_text(layers), "cat": row["operation"],
                    "ts": now / 1e3, "dur": (nanoseconds - 1) / 1e3,  # so that rounding makes no overlap
                    "args": {"kernel": kernel["name"], "layers": layers, **rates},
                })  # fmt: skip
                now += nanoseconds
    return {"traceEvents": events}


def _traceable(name: str) -> str:
    """Some versions of Perfetto refuse the surrogate pairs in which JSON writes emoji and the like."""
    return "".join(letter if letter <= "\uffff" else ascii(letter)[1:-1] for letter in printable(name))
