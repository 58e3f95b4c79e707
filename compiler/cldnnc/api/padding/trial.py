"""Refuses `--pad` for a model that does not ignore the padding.

A shorter input runs through the model at its own size, and padded. Equal outputs alone prove little, since a
detector finds nothing in noise. So `twins` compares every tensor, and `effects` follows each change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from cldnnc.api.lowering import LoweredModel
from cldnnc.api.padding.effects import effect_on_results
from cldnnc.api.padding.ports import resized
from cldnnc.api.padding.samples import SAMPLES, padded_inputs, short_inputs
from cldnnc.api.padding.twins import Differences, Twins
from cldnnc.common.log import log
from cldnnc.errors import CompileError
from cldnnc.frontends.source import Specialization
from cldnnc.ir.graph import Graph
from cldnnrt.format import Plan

# Elements that the reference computes: in one run, and in all beyond one for each length.
_CHEAP_ELEMENTS, _TRIAL_ELEMENTS = 1 << 21, 1 << 22
_MOST_HALVINGS = 4  # of a dimension, to make a trial cheap
_STRIDES = (1, 2, 3, 4, 5, 7, 8, 16, 32, 64)  # of which a model may take only multiples


def require_padding_ignored(lowered: LoweredModel, interfaces: Sequence[Plan]) -> None:
    ports = interfaces[0].inputs.values()
    for dim in dict.fromkeys(dim for port in ports for dim in port.padded_dims if dim):
        log.debug("trying whether the model ignores the padding of %s", dim)
        for spec, graph in _plans_to_try(lowered, dim):
            if shorter := _shorter(lowered, spec, dim, graph):
                _try(dim, graph, shorter, interfaces[0])
                break
        else:
            if any(spec.dims[dim] > 1 for spec in lowered.request.specs):
                raise CompileError(f"cannot pad {dim!r}: the model takes no shorter size that was tried")


def _try(dim: str, graph: Graph, shorter: dict[int, Graph], interface: Plan) -> None:
    findings = Differences()
    twins = {length: Twins(short, graph, findings) for length, short in shorter.items()}
    for number, length in islice(
        product(range(SAMPLES), shorter), len(shorter) + _TRIAL_ELEMENTS // _elements(graph)
    ):
        if findings.is_conclusive:
            break
        for inputs in short_inputs(shorter[length], interface, dim, length, number):
            if twins[length].compare(inputs, padded_inputs(inputs, graph, interface)):
                break
    if not (findings.compared or findings.faults):
        raise CompileError(
            f"cannot pad {dim!r}: the model refuses every sample that could show it to be safe"
        )
    if effect := effect_on_results(graph, findings):
        raise CompileError(
            f"cannot pad {dim!r}: {effect}. Instead of --pad {dim}, compile each size that you need, as in "
            f"--dim {dim}=SIZE,SIZE; or see to the model's mask and --pad-value"
        )


def _plans_to_try(lowered: LoweredModel, dim: str) -> Iterator[tuple[Specialization, Graph]]:
    """Those that can hold padding, the cheapest first, and each after a smaller likeness of it."""
    for spec, graph in sorted(
        zip(lowered.request.specs, lowered.graphs, strict=True), key=lambda plan: _elements(plan[1])
    ):
        if spec.dims[dim] > 1:
            if (small := _shrunk(lowered, spec, graph, dim))[1] is not graph:
                yield small
            yield spec, graph


def _shrunk(
    lowered: LoweredModel, spec: Specialization, graph: Graph, last: str
) -> tuple[Specialization, Graph]:
    for dim in sorted(spec.dims, key=lambda dim: dim == last):
        size, most = (
            spec.dims[dim],
            min((_elements(graph) // _CHEAP_ELEMENTS).bit_length(), _MOST_HALVINGS),
        )
        smaller = [size >> halvings for halvings in range(most, 0, -1) if size >> halvings > 1]
        if found := resized(lowered, spec, dim, smaller):
            spec, graph = replace(spec, dims={**spec.dims, dim: found[0]}), found[1]
    return spec, graph


def _shorter(lowered: LoweredModel, spec: Specialization, dim: str, graph: Graph) -> dict[int, Graph]:
    """The most padding, which weighs most against the data, then the least, and some in between."""
    size, found = spec.dims[dim], {}
    series = [_STRIDES, [size - stride for stride in _STRIDES]]
    if _elements(graph) < _CHEAP_ELEMENTS // 2:
        series.append(tuple(size // 2 + stride - 1 for stride in _STRIDES))
    for lengths in series:
        for length in (length for length in lengths if 0 < length < size):
            if length in found:
                break
            short = resized(lowered, spec, dim, [length], least=1)
            if short and _ranks(short[1]) == _ranks(graph):  # an axis of size 1 may be squeezed away
                found[length] = short[1]
                break
    return found


def _ranks(graph: Graph) -> list[int]:
    return [output.tensor.rank for output in graph.outputs.values()]


def _elements(graph: Graph) -> int:
    return 1 + sum(node.output.size for node in graph.nodes if not node.is_view)
