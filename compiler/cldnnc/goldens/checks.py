"""The self-test of each plan: its inputs, the outputs to expect and their tolerances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cldnnc import reference
from cldnnc.errors import CompileError
from cldnnc.goldens.padding import warn_if_padding_shows
from cldnnc.goldens.samples import Sample
from cldnnc.goldens.tolerances import Reference, estimate_tolerances, with_tolerance
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph, Output
from cldnnc.job import Job, arguments, label, log
from cldnnrt.compare import mismatch
from cldnnrt.format import Expected, Golden


@dataclass(frozen=True)
class Check:
    inputs: dict[str, Array]
    outputs: dict[str, Reference]

    def stored(self, store: Callable[[Array], int]) -> Golden:
        """`store` gives the number of the blob that holds an array."""
        return Golden(
            {name: store(values) for name, values in self.inputs.items()},
            {
                name: Expected(store(output.values), output.values.shape, output.rtol, output.atol)
                for name, output in self.outputs.items()
            },
        )


def expectations(
    job: Job, samples: Sequence[Sample | None], rtol: object, atol: object
) -> list[Check | None]:
    rtols = arguments.per_output("rtol", rtol, job.graphs[0].outputs)
    atols = arguments.per_output("atol", atol, job.graphs[0].outputs)
    if (rtols or atols) and not any(samples):
        raise CompileError("--rtol and --atol are tolerances of the self-test, which needs --golden")

    def check(graph: Graph, sample: Sample, plan_label: str) -> Check:
        log.debug("computing golden outputs %s", plan_label)
        outputs = {
            name: replace(output, rtol=rtols.get(name, output.rtol), atol=atols.get(name, output.atol))
            for name, output in _outputs(graph, sample, job.options.precision).items()
        }
        for name, output in outputs.items():
            _warn_if_weak(name, output, is_estimated=name not in atols)
        return Check(sample.inputs, outputs)

    given = {index: sample for index, sample in enumerate(samples) if sample}
    checks = {
        index: check(job.graphs[index], sample, label(sample.interface.dims))
        for index, sample in given.items()
    }
    warn_if_padding_shows(job, {index: (sample, checks[index].outputs) for index, sample in given.items()})
    return [checks.get(index) for index in range(len(samples))]


def _outputs(graph: Graph, sample: Sample, precision: str) -> dict[str, Reference]:
    if any(isinstance(node.op, ops.Custom) for node in graph.nodes):
        if not sample.expected:
            raise CompileError(
                "a custom kernel runs only on a device, so its goldens need --expected outputs"
            )
        answers = {name: _typed(name, array, graph.outputs[name]) for name, array in sample.expected.items()}
        for name, values in answers.items():
            _require_shape(name, values, graph.outputs[name].tensor.shape, may_be_shorter=False)
        is_half = precision != "native"
        return {
            name: with_tolerance(values, np.zeros(values.shape), is_half or values.dtype == np.float16)
            for name, values in answers.items()
        }
    exact = sample.computed or reference.run(graph, sample.inputs)
    outputs = estimate_tolerances(graph, sample.inputs, exact, precision)
    for name, array in sample.expected.items():
        own, given = outputs[name], _typed(name, array, graph.outputs[name])
        if graph.outputs[name].length is not None:
            values = given
        else:
            _require_shape(name, given, own.values.shape, sample.is_padded)
            values = own.values.copy()
            values[tuple(map(slice, given.shape))] = given
        if difference := mismatch(own.values, values, own.rtol, own.atol):
            log.warning("--expected disagrees with the model, whose output %r %s", name, difference)
        outputs[name] = replace(own, values=values)
    return outputs


def _typed(name: str, array: Array, output: Output) -> Array:
    dtype = output.tensor.dtype
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            values = array.astype(dtype.numpy, order="C")
        if dtype.is_float or np.array_equal(values, array):
            return values
    raise CompileError(
        f"the expected {name!r}, of type {array.dtype}, does not fit the output's {dtype.name}"
    )


def _require_shape(name: str, values: Array, shape: tuple[int, ...], may_be_shorter: bool) -> None:
    fits = values.ndim == len(shape) and all(np.less_equal(values.shape, shape))
    if values.shape != shape and not (may_be_shorter and fits):
        raise CompileError(f"the expected {name!r} has shape {values.shape}, but the output has {shape}")


def _warn_if_weak(name: str, output: Reference, is_estimated: bool) -> None:
    if not output.values.size:
        return
    sizes = np.abs(output.values.astype(np.float64))
    if np.isnan(sizes).any():
        log.warning("the golden output %r holds NaN; other inputs would make a better self-test", name)
    elif is_estimated and output.atol > 0.5 * np.sqrt(np.square(sizes).mean()) > 0:
        log.warning(
            "the output %r is so sensitive to rounding on the golden inputs that its tolerance is %.2g, and "
            "the self-test finds only gross faults in it", name, output.atol,
        )  # fmt: skip
