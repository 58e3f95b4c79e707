"""Runs the goldens in a bundle."""

from dataclasses import dataclass

import numpy as np

from . import cache
from .compare import mismatch
from .errors import BundleError, DeviceError
from .format import DTYPES
from .instance import Instance
from .run import run_alone

_NO_GOLDENS = "has no goldens; compile with --golden"


@dataclass(frozen=True)
class Report:
    """The outcome of a self-test. It is true when every plan passed, and prints as a line for each."""

    passed: bool
    text: str

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.text


def run(instance: Instance) -> Report:
    instance.container.check_unchanged()
    failures, lines = [_failures(instance, index) for index in range(len(instance.plans))], []
    for plan, failed in zip(instance.plans, failures, strict=True):
        words = [plan.target, *(f"{name}={size}" for name, size in plan.dims.items())]
        label = " ".join(word if word.isprintable() else repr(word) for word in words)
        lines.append(f"{label}: FAILED: {'; '.join(failed)}" if failed else f"{label}: passed")
    return Report(not any(failures), "\n".join(lines))


def verify_once(instance: Instance) -> None:
    """Raises unless the self-test passes now, or has before with this bundle, device and driver."""
    container, plans = instance.container, instance.plans
    if not all(plan.golden and plan.golden.outputs for plan in plans):
        raise BundleError(f"{container.name} cannot be verified: a plan {_NO_GOLDENS}")
    record = cache.Entry(instance.arena.pool.device, "verified", container.digest, plans[0].target)
    if not record.fetch():
        if not (report := run(instance)):
            raise DeviceError(f"the self-test gave a wrong answer:\n{report}")
        record.store(b"passed")


def _failures(instance: Instance, index: int) -> list[str]:
    plan, blobs = instance.plans[index], instance.container.contents.blobs
    if not (plan.golden and plan.golden.outputs):
        return [_NO_GOLDENS]
    dtypes = {name: DTYPES[port.data_type] for name, port in plan.inputs.items()}
    inputs = {name: np.frombuffer(blobs[blob], dtypes[name]) for name, blob in plan.golden.inputs.items()}
    results, failures = run_alone(instance, index, inputs), []
    for name, golden in plan.golden.outputs.items():
        expected = np.frombuffer(blobs[golden.blob], results[name].dtype).reshape(golden.shape)
        if difference := mismatch(results[name], expected, golden.rtol, golden.atol):
            failures.append(f"output {name!r} {difference}")
    return failures
