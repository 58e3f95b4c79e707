"""From what a user asks for to what the pipeline takes: checked arguments, and a graph for each plan."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cldnnc.errors import CompileError
from cldnnc.frontends.camera import with_conversions
from cldnnc.frontends.request import Request, Source
from cldnnc.ir.graph import Graph
from cldnnc.job import arguments
from cldnnc.job.models import read_model
from cldnnc.options import Options
from cldnnc.targets import Target, find_target

log = logging.getLogger("cldnnc")


@dataclass(frozen=True)
class Job:
    model: Source
    requests: list[Request]
    graphs: list[Graph]  # one for each request
    targets: list[Target]
    options: Options


def prepare(
    source: Any,
    target: str | Sequence[str] = "auto",
    precision: str = "native",
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    optimize: bool = True,
    *,
    conversions: Sequence[str] = (),
    keep_f32: Sequence[str] = (),
    persistent: bool = True,
    max_memory: int | str | None = None,
) -> Job:
    """Checks the arguments, which are those of `cldnnc.compile`, and lowers the model."""
    options = Options(
        arguments.precision(precision),
        bool(optimize),
        keep_f32=arguments.names("keep_f32", keep_f32),
        persistent=bool(persistent),
        max_memory=None if max_memory is None else arguments.byte_count(max_memory),
    )
    sizes, fixed = arguments.dimension_sizes(dims), arguments.whole_shapes(shapes)
    wanted = None if outputs is None else arguments.names("outputs", outputs)
    if wanted == ():
        raise CompileError("outputs is empty; leave it out to get the model's own")
    targets = _targets(target)

    log.debug("reading the model")
    model = with_conversions(read_model(source), arguments.names("conversions", conversions))
    declared = model.input_shapes
    arguments.require_known("input", fixed, declared)
    named = [size for shape in declared.values() for size in shape or () if isinstance(size, str)]
    arguments.require_known("dimension", sizes, named, "; --shape INPUT=1x3x224x224 sets unnamed sizes")

    combinations = itertools.product(*sizes.values())
    requests = [Request(dict(zip(sizes, chosen, strict=True)), fixed, wanted) for chosen in combinations]
    graphs = [_lower(model, request, alone=len(requests) == 1) for request in requests]
    _require_distinct_inputs(requests, graphs)
    if options.keep_f32:
        arguments.require_matches(options.keep_f32, (name for graph in graphs for name in _names(graph)))
    return Job(model, requests, graphs, targets, replace(options, several_plans=len(graphs) > 1))


def label(dims: Mapping[str, int], target: str = "") -> str:
    """How a plan is named to people."""
    return " ".join([target, *(f"{name}={size}" for name, size in dims.items())]).strip()


def _targets(target: object) -> list[Target]:
    found: dict[Target, None] = {}
    for name in arguments.names("target", target):
        found[chosen := find_target(name)] = None
        if name.strip().lower() == "auto":
            log.info("target auto: took %s", chosen.name)
    if not found:
        raise CompileError("the list of targets is empty")
    for earlier, later in itertools.pairwise(found):
        if earlier.fits_any_device:
            log.warning("list %s last: it runs anywhere, so it is taken before %s", earlier.name, later.name)
    return list(found)


def _lower(model: Source, request: Request, alone: bool) -> Graph:
    log.debug("lowering the model %s", label(request.dims))
    try:
        return model.lower(request)
    except CompileError as error:
        if alone:
            raise
        raise CompileError(f"with {label(request.dims)}: {error}") from None


def _names(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield from node.layers
        yield from (tensor.name for tensor in (node.output, *node.inputs))


def _require_distinct_inputs(requests: Sequence[Request], graphs: Sequence[Graph]) -> None:
    seen: dict[object, Request] = {}
    for request, graph in zip(requests, graphs, strict=True):
        first = seen.setdefault(tuple(tensor.shape for tensor in graph.inputs.values()), request)
        if first is not request:
            unused = [name for name, size in request.dims.items() if first.dims[name] != size]
            raise CompileError(
                f"no input that is still read has the dimension {unused[0]!r}, so the runtime could not "
                "tell its plans apart; give it one size"
            )
