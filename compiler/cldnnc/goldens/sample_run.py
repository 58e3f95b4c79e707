"""What a sample shows of a graph: the values that a device must give, and which are beyond half precision."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cldnnc.goldens.ties import Ties
from cldnnc.goldens.tolerances import Reference, in_half_precision, with_tolerance
from cldnnc.goldens.trials import Trials
from cldnnc.ir import ops
from cldnnc.ir.dtypes import HALF_MAX, HALF_MIN, Array, DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Output

_MOST_PROBES = 4


@dataclass(frozen=True)
class Reading:
    reference: Reference
    settled: Array  # for each element, whether every sound device gets it within the tolerance


@dataclass(frozen=True)
class Findings:
    outputs: dict[str, Reading]
    probes: dict[Tensor, Reading]  # what comes before the ties that leave an output mostly in doubt
    faults: list[str]  # the messages of the checks that the sample fails
    peaks: dict[str, float]  # the largest magnitude of each tensor that f16 cannot hold, by name


def run_sample(graph: Graph, inputs: Mapping[str, Array], precision: str, headroom: float) -> Findings:
    """A tensor counts as beyond f16 if `headroom` times its peak is."""
    from cldnnc.passes.fragility import find_fragility  # a model that is refused need not wait for the passes

    trials = Trials(graph, inputs, precision)
    ties, is_half = Ties(graph, trials, find_fragility(graph)), in_half_precision(graph, precision)
    before_ties: deque[tuple[Tensor, Array, Array]] = deque(maxlen=_MOST_PROBES)
    peaks: dict[str, float] = {}

    def measure(tensor: Tensor) -> None:
        if precision == "f16" and tensor.dtype is DType.f32:
            peak = _peak(trials.exact[tensor])
            peaks.update({tensor.name: peak} if headroom * peak > HALF_MAX or 0 < peak < HALF_MIN else {})

    def reading(values: Array, spread: Array, doubtful: Array) -> Reading:
        # A trial that leaves a function's domain shows that a device could, at this element or at another.
        is_erratic = values.dtype.kind == "f" and (np.isinf(spread) & ~doubtful).any()
        settled = np.broadcast_to(~doubtful & (not is_erratic), values.shape)
        if values.dtype == bool:
            settled = settled & (spread == 0)
        return Reading(with_tolerance(values, trials.safety * np.where(settled, spread, 0), is_half), settled)

    def of_output(output: Output) -> Reading:
        tensor = output.tensor
        doubtful = ties.doubtful.get(tensor, np.zeros(tensor.shape, bool))
        arrays = [np.array(trials.value(tensor), order="C"), trials.spread(tensor), doubtful]
        if not output.length:
            return reading(*arrays)
        kept = np.arange(int(trials.value(output.length)))
        found = reading(*(array.take(kept, output.length_axis) for array in arrays))
        is_open = output.length in ties.doubtful or trials.spread(output.length).any()
        return replace(found, settled=np.asarray(False)) if is_open else found  # even its shape may differ

    for tensor in graph.inputs.values():
        measure(tensor)
    for node in trials.steps():
        measure(node.output)
        for tensor in ties.sources(node) if ties.follow(node) else ():
            is_known = tensor in ties.doubtful or any(tensor is other for other, _, _ in before_ties)
            if tensor in trials.inexact and not is_known:
                before_ties.append((tensor, trials.exact[tensor], trials.spread(tensor)))

    readings = {name: of_output(output) for name, output in graph.outputs.items()}
    is_short = any(2 * item.settled.sum() < item.settled.size for item in readings.values())
    probes = {
        tensor: reading(np.array(values, order="C"), spread, np.asarray(False))
        for tensor, values, spread in before_ties
        if is_short and tensor not in graph.results
    }
    failed = [graph.producers[check].op for check in graph.checks if trials.exact[check]]
    return Findings(readings, probes, [op.message for op in failed if isinstance(op, ops.Check)], peaks)


def _peak(values: Array) -> float:
    peak = float(max(-values.min(initial=0), values.max(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(values).max(initial=0, where=np.isfinite(values)))
