"""Compares a model's outputs with the goldens in its bundle."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .format import Plan
from .inputs import DTYPES

if TYPE_CHECKING:  # the compiler uses `mismatch`, and must not need OpenCL for it
    from .instance import Instance

NO_GOLDENS = "has no goldens; compile with --golden"


@dataclass(frozen=True)
class PlanReport:
    target: str
    dims: dict[str, int]
    failures: tuple[str, ...]

    def __str__(self) -> str:
        words = [self.target, *(f"{name}={size}" for name, size in self.dims.items())]
        label = " ".join(word if word.isprintable() else repr(word) for word in words)
        return f"{label}: " + (f"FAILED: {'; '.join(self.failures)}" if self.failures else "passed")


@dataclass(frozen=True)
class Report:
    """The outcome of a self-test. It is true when every plan passed, and prints as a line for each."""

    plans: tuple[PlanReport, ...]

    @property
    def passed(self) -> bool:
        return not any(plan.failures for plan in self.plans)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(map(str, self.plans))


def has_goldens(plan: Plan) -> bool:
    return plan.golden is not None and bool(plan.golden.outputs)


def run(instance: "Instance") -> Report:
    instance.container.check_unchanged()
    return Report(
        tuple(
            PlanReport(plan.target, plan.dims, _failures(instance, index))
            for index, plan in enumerate(instance.plans)
        )
    )


def _failures(instance: "Instance", index: int) -> tuple[str, ...]:
    plan, blobs = instance.plans[index], instance.container.contents.blobs
    if plan.golden is None or not has_goldens(plan):
        return (NO_GOLDENS,)
    inputs = {
        name: np.frombuffer(blobs[plan.golden.inputs[name]], DTYPES[port.data_type])
        for name, port in plan.inputs.items()
    }
    results = instance.run_plan(index, inputs)
    failures = []
    for name, golden in plan.golden.outputs.items():
        expected = np.frombuffer(blobs[golden.blob], results[name].dtype).reshape(golden.shape)
        if difference := mismatch(results[name], expected, golden.rtol, golden.atol):
            failures.append(f"output {name!r} {difference}")
    return tuple(failures)


def mismatch(actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float) -> str | None:
    """Describes the worst element out of tolerance, if any. NaN and infinity match only themselves."""
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, expected {expected.shape}"
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        error, allowed = np.abs(got - wanted), atol + rtol * np.abs(wanted)
        close = np.isfinite(error) & (error <= allowed) & (allowed > 0)
        wrong = ~(close | (actual == expected) | (np.isnan(got) & np.isnan(wanted)))
        if not wrong.any():
            return None
        excess = np.where(wrong, np.nan_to_num(error - allowed, nan=np.inf), -np.inf)
    worst = tuple(int(axis) for axis in np.unravel_index(excess.argmax(), excess.shape))
    return (
        f"differs in {wrong.sum()} of {wrong.size} elements, most at {list(worst)}: "
        f"{actual[worst]!s}, expected {expected[worst]!s} ± {allowed[worst]:.3g}"
    )
