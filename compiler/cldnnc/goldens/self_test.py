"""The self-test of each plan: its inputs, the values to expect and their tolerances."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cldnnc.common import limits
from cldnnc.common.log import log
from cldnnc.errors import CompileError
from cldnnc.goldens.crop import Subgraph, last_item
from cldnnc.goldens.sample_run import Findings, Reading, run_sample
from cldnnc.goldens.seeded import draw_inputs, with_fewest_nan
from cldnnc.goldens.tolerances import Reference, tolerance
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array, Shape
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Output
from cldnnc.reference.cost import Allowance, elements, held_elements
from cldnnrt.compare import mismatch
from cldnnrt.format import Expected, Golden, Probe

# What the seeded goldens of all plans may take: this much, or this share of the weights.
_BUDGET_BYTES, _BUDGET_SHARE = 48 << 10, 1 / 500
_FEWEST_COMPARED = 16
_WHOLE_BATCH_ELEMENTS = 1 << 22  # a graph that costs more is evaluated for one item of its batch
_POSITION_BYTES = 4
# Real inputs come larger than a real sample. A random one says nothing of them, and only has to pass itself.
_REAL_HEADROOM, _SEEDED_HEADROOM = 2, 1.05
_GROWTH = 32  # of a tensor over the model's inputs and weights together


@dataclass(frozen=True)
class Sample:
    inputs: dict[str, Array]  # in the plan's shapes and types
    expected: Mapping[str, Array] = field(default_factory=dict)  # from another system
    is_padded: bool = False


@dataclass(frozen=True)
class Compared(Reference):
    shape: Shape
    positions: Array | None = None  # of the values, unless they are all there


@dataclass(frozen=True)
class SelfTest:
    inputs: dict[str, Array]
    outputs: dict[str, Compared]
    probes: dict[Tensor, Compared] = field(default_factory=dict)
    peaks: Mapping[str, float] = field(default_factory=dict)  # see `Findings`

    def stored(self, store: Callable[[Array], int]) -> Golden | None:
        """`store` gives the number of the blob that holds an array. Probes do not know their blocks yet."""

        def expected(item: Compared) -> Expected:
            positions = None if item.positions is None else store(item.positions.astype(np.uint32))
            return Expected(store(item.values), item.shape, item.rtol, item.atol, positions)

        if not self.outputs and not self.probes:
            return None
        inputs = {name: store(values) for name, values in self.inputs.items()}
        outputs = {name: expected(item) for name, item in self.outputs.items()}
        probes = {t.name: Probe(t.dtype.name, 0, expected(item)) for t, item in self.probes.items()}
        return Golden(inputs, outputs, probes)

    def with_tolerances(self, rtols: Mapping[str, float], atols: Mapping[str, float]) -> SelfTest:
        outputs = {
            name: replace(item, rtol=rtols.get(name, item.rtol), atol=atols.get(name, item.atol))
            for name, item in self.outputs.items()
        }
        return replace(self, outputs=outputs)

    def warn_if_weak(self, chosen: Container[str]) -> None:
        """`chosen` are the outputs whose tolerance the user has set."""
        for name, item in self.outputs.items():
            sizes = np.abs(item.values.astype(np.float64))
            if np.isnan(sizes).any():
                log.warning(
                    "the golden output %r holds NaN; other inputs would make a better self-test", name
                )
            elif name not in chosen and sizes.any() and item.atol > 0.5 * np.sqrt(np.square(sizes).mean()):
                log.warning(
                    "the output %r is so sensitive to rounding on the golden inputs that its tolerance is "
                    "%.2g, and the self-test finds only gross faults in it", name, item.atol,
                )  # fmt: skip


class NoSampleError(Exception):
    """No random sample can be made."""


def seeded_test(graph: Graph, precision: str, plans: int) -> SelfTest:
    """Random inputs, in this graph's share of the bytes that so many `plans` may take."""
    if _has_custom_kernel(graph):
        raise NoSampleError("a custom kernel runs only on a device; give --golden and --expected")
    first_run = replace(graph, states=tuple(replace(state, update=None) for state in graph.states), checks=())
    crop = Subgraph(first_run.with_nodes(graph.nodes))
    if sum(map(elements, crop.graph.nodes)) > _WHOLE_BATCH_ELEMENTS:
        crop = last_item(crop.graph)
    if not _is_affordable(graph, crop.graph):
        raise NoSampleError("the model is too large to evaluate unasked; give --golden a sample")

    weights = sum(tensor.nbytes for tensor in graph.readers if tensor.data is not None)
    half_budget = int(max(_BUDGET_BYTES, weights * _BUDGET_SHARE)) // (2 * plans)

    def attempt(positive: bool) -> tuple[dict[str, Array], Findings]:
        patterns = draw_inputs(graph, 0, positive, 1 + half_budget // max(len(graph.inputs), 1))
        inputs = {
            name: crop.part_of(tensor, np.resize(patterns[name], graph.inputs[name].shape))
            for name, tensor in crop.graph.inputs.items()
        }
        return patterns, run_sample(crop.graph, inputs, precision, _SEEDED_HEADROOM)

    patterns, found = with_fewest_nan(attempt, lambda run: (x.values for x in run[1].outputs.values()))
    most_bytes = half_budget // (len(found.outputs) + len(found.probes))

    def thinned(tensor: Tensor, reading: Reading) -> Compared | None:
        settled = reading.settled & ~np.isnan(reading.values)
        return _compared(replace(reading, settled=settled), crop, tensor, most_bytes)

    outputs = {name: thinned(crop.graph.outputs[name].tensor, item) for name, item in found.outputs.items()}
    probes = {crop.whole(tensor): thinned(tensor, item) for tensor, item in found.probes.items()}
    return SelfTest(
        patterns,
        {name: item for name, item in outputs.items() if item},
        {tensor: item for tensor, item in probes.items() if item},
        found.peaks,
    )


def _is_affordable(whole: Graph, cropped: Graph) -> bool:
    """A tiny model can ask for terabytes, of constants too."""
    given = sum(tensor.size for tensor in cropped.readers if tensor not in cropped.producers)
    largest = min(limits.MAX_EVALUATED_ELEMENTS + _GROWTH * given, limits.MAX_SAMPLE_TENSOR_ELEMENTS)
    varying, allowance = {*cropped.inputs.values(), *(state.tensor for state in cropped.states)}, Allowance()
    for node in cropped.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.add(node.output)
        if held_elements(node) > largest or (node.output not in varying and not allowance.take(node)):
            return False
    ports = [*whole.inputs.values(), *whole.results]
    fit = all(tensor.size <= limits.MAX_SAMPLE_PORT_ELEMENTS for tensor in ports)
    return fit and sum(map(elements, cropped.nodes)) <= limits.MAX_SAMPLE_ELEMENTS


def _compared(
    reading: Reading, crop: Subgraph, tensor: Tensor, most_bytes: float = math.inf
) -> Compared | None:
    """The settled elements, or as many of them as fit."""
    values, whole = reading.values, crop.whole(tensor)
    if reading.settled.all() and whole is tensor and values.nbytes <= max(most_bytes, 8 * _FEWEST_COMPARED):
        return Compared(values, reading.rtol, reading.atol, values.shape)
    positions = np.flatnonzero(reading.settled)
    count = int(min(max(most_bytes / (values.itemsize + _POSITION_BYTES), _FEWEST_COMPARED), positions.size))
    if not count:
        return None
    chosen = np.sort(np.random.default_rng(0).choice(positions, count, replace=False))
    shape = values.shape if whole is tensor else whole.shape
    return Compared(values.flat[chosen], reading.rtol, reading.atol, shape, crop.in_whole(tensor, chosen))


def given_test(graph: Graph, sample: Sample, precision: str) -> SelfTest:
    answers = {name: _typed(name, array, graph.outputs[name]) for name, array in sample.expected.items()}
    outputs: dict[str, Compared] = {}
    if _has_custom_kernel(graph):
        if not answers:
            raise CompileError(
                "a custom kernel runs only on a device, so its goldens need --expected outputs"
            )
        for name, values in answers.items():
            _require_shape(name, values, graph.outputs[name].tensor.shape, may_be_shorter=False)
            is_half = precision != "native" or values.dtype == np.float16
            rtol, atol = tolerance(values, np.zeros(values.shape), is_half)
            outputs[name] = Compared(values, rtol, atol, values.shape)
        return SelfTest(sample.inputs, outputs)
    found, whole = run_sample(graph, sample.inputs, precision, _REAL_HEADROOM), Subgraph(graph)
    if found.faults:
        raise CompileError(f"the golden inputs do not fit: {found.faults[0]}")
    for name, reading in found.outputs.items():
        if name in answers:
            reading = _answered(name, reading, answers[name], graph.outputs[name], sample.is_padded)
        if item := _compared(reading, whole, graph.outputs[name].tensor):
            outputs[name] = item
        else:
            log.warning(
                "the self-test leaves out %r, which a near tie on the golden inputs could change", name
            )
    probes = {tensor: _compared(item, whole, tensor, _BUDGET_BYTES) for tensor, item in found.probes.items()}
    return SelfTest(sample.inputs, outputs, {key: item for key, item in probes.items() if item}, found.peaks)


def _answered(name: str, own: Reading, answer: Array, output: Output, is_padded: bool) -> Reading:
    """With another system's values in place of the reference's."""
    values = answer
    if output.tensor.is_fixed:
        _require_shape(name, answer, own.values.shape, is_padded)
        values = own.values.copy()
        values[tuple(map(slice, answer.shape))] = answer
    if values.shape == own.values.shape:
        settled, judged = own.settled, np.where(own.settled, values, own.values)
    else:
        settled, judged = np.asarray(own.settled.all()), values
    if settled.any() and (difference := mismatch(own.values, judged, own.rtol, own.atol)):
        log.warning("--expected disagrees with the model, whose output %r %s", name, difference)
    return replace(own, values=values, settled=settled)


def _has_custom_kernel(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Custom) for node in graph.nodes)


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
