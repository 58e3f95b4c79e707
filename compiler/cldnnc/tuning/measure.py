"""Times and checks the variants of a network's layers."""

from __future__ import annotations

import math
import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

import cldnnrt
from cldnnc.ir.graph import Node
from cldnnc.job import Job, log, prepare
from cldnnc.kernels import candidates, choice_key
from cldnnc.kernels.site import Candidate, Site
from cldnnc.options import Parameters
from cldnnc.pipeline import lay_out
from cldnnc.tuning.trial import Outcome, Trial
from cldnnrt import devices

# Beyond this estimate for a layer's best variant, the simple kernel is too slow to be worth timing.
_SMALL_LAYER_SECONDS = 2e-5
_MOST_BUILDERS = 12


@dataclass
class Layer:
    """The nodes that share a key, by the first of them."""

    key: str
    node: Node
    site: Site
    candidates: list[Candidate]  # cheapest first
    count: int = 0


class Measurement(NamedTuple):
    key: str
    template: str
    parameters: Parameters
    estimated_seconds: float
    measured_seconds: float  # infinite if it did not build or run
    launches: int
    uses: int  # how many of the network's nodes have this key
    fault: str | None  # why it did not run, or how its output is wrong


Batch = tuple[Layer, Sequence[Candidate]]


def measure_candidates(
    source: Any,
    *,
    most: int = 16,
    budget: float = math.inf,
    check: bool = True,
    only: str = "",
    device: str | None = None,
    **settings: Any,
) -> list[Measurement]:
    """The `most` cheapest variants of each layer whose key holds `only`, measured: data for a cost model.

    `settings` are those of `cldnnc.compile`, such as target, precision and dims.
    """
    deadline, chosen = time.monotonic() + budget, devices.best(device)
    size = batch_size(chosen)
    layers = [layer for layer in tunable_layers(prepare(source, **settings)) if only in layer.key]
    batches = [
        (layer, part)
        for first in range(0, most, size)
        for layer in layers
        if (part := layer.candidates[first : min(first + size, most)])
    ]
    return [item for _, found in measure(batches, chosen, deadline, check) for item in found]


def tunable_layers(job: Job) -> list[Layer]:
    """The layers that have a tuned kernel, those that are estimated to take the most time first."""
    layers: dict[str, Layer] = {}
    for target in job.targets:
        for graph in job.graphs:
            log.debug("listing the layers for %s", target.name)
            laid_out = lay_out(graph, target, job.options)
            for node in laid_out.nodes:
                key = choice_key(node, laid_out.site)
                if key not in layers:
                    offered = candidates(node, laid_out.site)
                    if offered[0].seconds > _SMALL_LAYER_SECONDS:
                        offered = [item for item in offered if math.isfinite(item.seconds)]
                    layers[key] = Layer(key, node, laid_out.site, offered)
                layers[key].count += 1
    tunable = [layer for layer in layers.values() if layer.candidates]
    return sorted(tunable, key=lambda layer: -layer.count * layer.candidates[0].seconds)


def batch_size(device: devices.Device) -> int:
    return 4 if device.kind == "cpu" else 8


def measure(
    batches: Sequence[Batch], device: devices.Device, deadline: float, check: bool = True
) -> Iterator[tuple[Layer, list[Measurement]]]:
    """Measures each batch, until the deadline.

    A GPU's driver builds one program at a time in a process, so others fill the program cache beforehand.
    """
    together = 1 if device.kind == "cpu" else min(os.cpu_count() or 1, _MOST_BUILDERS)
    with ProcessPoolExecutor(together, multiprocessing.get_context("spawn")) as builders:
        for first in range(0, len(batches), together):
            if time.monotonic() >= deadline:
                return
            wave = [
                (layer, part, Trial(layer.node, layer.site)) for layer, part in batches[first:][:together]
            ]
            bundles = [trial.bundle(part) for _, part, trial in wave]
            if together > 1:  # all end before any timing; a failure shows again below
                wait([builders.submit(_build, bundle, device.name) for bundle in bundles])
            while wave:
                layer, part, trial = wave.pop(0)
                outcomes = _outcomes(trial, part, device, check, bundles.pop(0))
                pairs = zip(part, outcomes, strict=True)
                yield layer, [_measurement(layer, candidate, outcome) for candidate, outcome in pairs]
                if time.monotonic() >= deadline:
                    return


def _build(bundle: bytes, device: str) -> None:
    cldnnrt.load(bundle, device).close()


def _outcomes(
    trial: Trial, part: Sequence[Candidate], device: devices.Device, check: bool, bundle: bytes | None
) -> list[Outcome]:
    try:
        with cldnnrt.load(bundle or trial.bundle(part), device) as loaded:
            return trial.run(loaded, check)
    except cldnnrt.DeviceError as error:
        if len(part) == 1:
            return [Outcome(math.inf, 0, f"does not run: {error}")]
    # One variant that the driver refuses must not cost the others.
    return [outcome for alone in part for outcome in _outcomes(trial, [alone], device, check, None)]


def _measurement(layer: Layer, candidate: Candidate, outcome: Outcome) -> Measurement:
    return Measurement(
        layer.key, candidate.template, candidate.parameters, candidate.seconds, outcome.seconds,
        outcome.launches, layer.count, outcome.fault,
    )  # fmt: skip
