"""What a sample shows of a graph: the values that a device must give, and which are beyond half precision."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cldnnc.goldens.ties import Ties
from cldnnc.goldens.tolerances import Reference, in_half_precision, tolerance
from cldnnc.goldens.trials import Trials
from cldnnc.ir import ops
from cldnnc.ir.dtypes import HALF_MAX, HALF_MIN, Array, DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph, Output

_MOST_PROBES = 4


@dataclass(frozen=True)
class Reading(Reference):
    settled: Array  # for each element, whether every sound device gets it within the tolerance


@dataclass(frozen=True)
class Findings:
    outputs: dict[str, Reading]
    probes: dict[Tensor, Reading]  # what comes before the ties that leave an output mostly in doubt
    faults: list[str]  # the messages of the checks that the sample fails
    peaks: dict[str, float]  # the largest magnitude of each tensor that f16 cannot hold, by name


def run_sample(graph: Graph, inputs: Mapping[str, Array], precision: str, headroom: float) -> Findings:
    """A tensor counts as beyond f16 if `headroom` times its peak is."""
    trials = Trials(graph, inputs, precision)
    ties, is_half = Ties(graph, trials), in_half_precision(graph, precision)
    before_ties: deque[tuple[Tensor, Array, Array]] = deque(maxlen=_MOST_PROBES)
    peaks: dict[str, float] = {}

    def measure(tensor: Tensor) -> None:
        if precision == "f16" and tensor.dtype is DType.f32:
            peak = _peak(trials.exact[tensor])
            if headroom * peak > HALF_MAX or 0 < peak < HALF_MIN:
                peaks[tensor.name] = peak

    def reading(values: Array, spread: Array, doubtful: Array) -> Reading:
        # A trial that leaves a function's domain shows that a device could, at this element or at another.
        is_erratic = values.dtype.kind == "f" and (np.isinf(spread) & ~doubtful).any()
        settled = np.broadcast_to(~doubtful & (not is_erratic), values.shape)
        if values.dtype == bool:
            settled = settled & (spread == 0)
        return Reading(
            values, *tolerance(values, trials.safety * np.where(settled, spread, 0), is_half), settled
        )

    def of_output(output: Output) -> Reading:
        tensor, length = output.tensor, None
        doubtful = ties.doubtful.get(tensor, np.zeros(tensor.shape, bool))
        found = reading(*trials.trimmed(output, trials.value(tensor), trials.spread(tensor), doubtful))
        is_open = length and (length in ties.doubtful or trials.spread(length).any())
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
