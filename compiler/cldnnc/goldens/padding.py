"""Tries on a sample whether the model ignores what `--pad` appends to a shorter input."""

from __future__ import annotations

from collections.abc import Mapping

from cldnnc import reference
from cldnnc.goldens.samples import Sample
from cldnnc.goldens.tolerances import Reference
from cldnnc.ir import ops
from cldnnc.ir.dtypes import Array
from cldnnc.ir.graph import Graph
from cldnnc.job import Job, log
from cldnnc.job.padding import resized
from cldnnrt.compare import mismatch
from cldnnrt.format import Plan, Port
from cldnnrt.inputs import select


def warn_if_padding_shows(job: Job, checked: Mapping[int, tuple[Sample, Mapping[str, Reference]]]) -> None:
    """`checked` has a sample and its outputs, with tolerances, by the position of the job's graph."""
    ports = [port for sample, _ in checked.values() for port in sample.interface.inputs.values()]
    for dim in dict.fromkeys(dim for port in ports for dim in port.padded_dims if dim):
        usable = [index for index in checked if job.requests[index].dims[dim] > 1]
        if usable:
            cheapest = min(usable, key=lambda index: _elements(job.graphs[index]))
            _compare(job, cheapest, dim, *checked[cheapest])


def _compare(job: Job, index: int, dim: str, sample: Sample, tolerances: Mapping[str, Reference]) -> None:
    graph, plan, size = job.graphs[index], sample.interface, sample.interface.dims[dim]
    if any(isinstance(node.op, ops.Custom) for node in graph.nodes) or _may_state_lengths(graph, plan, dim):
        return
    if not (found := resized(job, job.requests[index], dim, (size // 2, size - 1))):
        return
    length, shorter = found
    log.debug("trying whether the model ignores the padding of %s", dim)
    inputs = {name: _cut(values, plan.inputs[name], dim, length) for name, values in sample.inputs.items()}
    padded = reference.run(graph, select([plan], inputs)[1])
    for name, expected in reference.run(shorter, inputs).items():
        actual = _cut(padded[name], plan.outputs[name], dim, length)
        if difference := mismatch(actual, expected, tolerances[name].rtol, tolerances[name].atol):
            log.warning(
                "the model does not ignore padding: with %s padded from %d to %d, its output %r %s. Compile "
                "each size that you need instead of --pad %s, or see to the model's mask and --pad-value",
                dim, length, size, name, difference, dim,
            )  # fmt: skip
            return


def _may_state_lengths(graph: Graph, plan: Plan, dim: str) -> bool:
    """Such an input, as a recurrent layer takes, would be untrue of a sample that is cut."""
    return any(
        tensor.dtype.is_integer and len(tensor.shape) <= 1 and dim not in plan.inputs[name].padded_dims
        for name, tensor in graph.inputs.items()
    )


def _cut(values: Array, port: Port, dim: str, length: int) -> Array:
    kept = [slice(length if each == dim else None) for each in port.padded_dims]
    return values[tuple(kept)] if kept else values


def _elements(graph: Graph) -> int:
    return sum(tensor.size for tensor in graph.inputs.values())
