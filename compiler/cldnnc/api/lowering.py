"""Reads a request's model, checks the names that the request uses, and lowers a graph for each plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cldnnc.api import arguments
from cldnnc.api.request import Request
from cldnnc.common.log import log
from cldnnc.common.text import plan_name
from cldnnc.errors import CompileError
from cldnnc.frontends.camera import with_conversions
from cldnnc.frontends.reading import read_model
from cldnnc.frontends.source import Source, Specialization
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Graph
from cldnnc.ir.sizes import lowest


@dataclass(frozen=True)
class LoweredModel:
    request: Request
    model: Source
    graphs: list[Graph]  # one for each of the request's specializations


def lower(request: Request) -> LoweredModel:
    log.debug("reading the model")
    model, specs = with_conversions(read_model(request.source), request.conversions), request.specs
    declared = model.input_shapes
    arguments.require_known("input", specs[0].shapes, declared)
    arguments.require_known("input", specs[0].constants, [*declared, *model.defaulted_inputs])
    named = [size for shape in declared.values() for size in shape or () if isinstance(size, str)]
    advice = "; --shape INPUT=1x3x224x224 sets unnamed sizes"
    arguments.require_known("dimension", specs[0].dims, named, advice)
    graphs = [_lower(model, spec, alone=len(specs) == 1) for spec in specs]
    _require_distinct_inputs(specs, graphs)
    if patterns := request.options.keep_f32:
        arguments.require_matches(patterns, (name for graph in graphs for name in _names(graph)))
    return LoweredModel(request, model, graphs)


def _lower(model: Source, spec: Specialization, alone: bool) -> Graph:
    log.debug("lowering the model %s", plan_name("", spec.dims))
    try:
        return model.lower(spec)
    except CompileError as error:
        if alone:
            raise
        raise CompileError(f"with {plan_name('', spec.dims)}: {error}") from None


def _names(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield from node.layers
        yield from (tensor.name for tensor in (node.output, *node.inputs))


def _require_distinct_inputs(specs: Sequence[Specialization], graphs: Sequence[Graph]) -> None:
    def bounds(tensor: Tensor) -> object:
        return tuple(map(lowest, tensor.sizes)), tensor.shape

    seen: dict[object, Specialization] = {}
    for spec, graph in zip(specs, graphs, strict=True):
        first = seen.setdefault(tuple(bounds(tensor) for tensor in graph.inputs.values()), spec)
        if first is not spec:
            unused = [name for name, size in spec.dims.items() if first.dims[name] != size]
            raise CompileError(
                f"no input that is still read has the dimension {unused[0]!r}, so the runtime could not "
                "tell its plans apart; give it one size"
            )
