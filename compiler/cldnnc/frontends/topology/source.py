"""A topology that has been read, and can be lowered for several sets of dimensions."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cldnnc.errors import CompileError
from cldnnc.frontends.problems import Problems
from cldnnc.frontends.source import DeclaredShape, Source, Specialization
from cldnnc.frontends.topology.document import read_document
from cldnnc.frontends.topology.network import Network
from cldnnc.frontends.topology.primitive import TopologyBuilder
from cldnnc.frontends.topology.primitives import InputLayout
from cldnnc.frontends.topology.size import primitives_fault
from cldnnc.frontends.topology.topology import Topology
from cldnnc.frontends.topology.validation import explain
from cldnnc.frontends.topology.weights import WeightFiles
from cldnnc.ir.graph import Graph


def read(source: str | PathLike[str] | Mapping[str, Any] | Topology) -> Source:
    """Weights files are found from a file's folder, and otherwise from the working directory.

    Most problems are raised by `lower`, together with the errors of shape.
    """
    if isinstance(source, Mapping | Topology):
        return _TopologySource(source, Path(), Problems("the topology"))
    problems = Problems(str(source))
    return _TopologySource(read_document(Path(source), problems), Path(source).parent, problems)


def _as_topology(document: Any, problems: Problems) -> Topology:
    if isinstance(document, Topology):
        return document
    if not isinstance(document, Mapping):
        raise CompileError(
            f'{problems.origin}: a topology is an object: {{"version": 1, "primitives": [...]}}'
        )
    try:
        Topology(version=document.get("version", 1))
    except ValidationError as error:  # nothing else is a fault for certain in another version
        raise CompileError(f"{problems.origin}: {next(explain(error, Topology))}") from None
    try:
        return Topology.model_validate(document)
    except ValidationError as error:
        for cause in explain(error, Topology):
            problems.add("", cause)
        faulty = {detail["loc"][0] for detail in error.errors()}
    return Topology.model_validate({key: value for key, value in document.items() if key not in faulty})


class _TopologySource:
    def __init__(self, document: Any, folder: Path, problems: Problems) -> None:
        topology = _as_topology(document, problems)
        if fault := primitives_fault(topology.primitives) if topology.primitives else "it has no primitives":
            problems.add("", fault)
            problems.raise_any()
        self._network = Network(topology.primitives, problems)
        self._outputs = topology.outputs
        self._weights = WeightFiles(folder)
        self._problems = problems
        self._inputs = [item for item in self._network.primitives if isinstance(item, InputLayout)]
        declared = [item for item in topology.primitives if isinstance(item, Mapping) and "shape" in item]
        sound = {item.id for item in self._network.primitives}
        if any("inputs" not in item and str(item.get("id")) not in sound for item in declared):
            # The inputs are not all known, so the caller's dimensions cannot be judged.
            self._lower_all(Specialization(), skip_unsized=True)

    @property
    def input_shapes(self) -> Mapping[str, DeclaredShape | None]:
        return {item.id: item.shape for item in self._inputs}

    @property
    def output_shapes(self) -> Mapping[str, DeclaredShape | None]:
        return dict.fromkeys(self._network.unconsumed if self._outputs is None else self._outputs)

    @property
    def tensor_names(self) -> Collection[str]:
        return self._network.names

    @property
    def defaulted_inputs(self) -> Collection[str]:
        return ()

    def lower(self, spec: Specialization) -> Graph:
        return self._lower_all(spec)

    def _lower_all(self, spec: Specialization, skip_unsized: bool = False) -> Graph:
        problems = deepcopy(self._problems)
        builder = TopologyBuilder(spec.with_implied_dims(self.input_shapes), self._weights, problems)
        skipped = {item.id for item in self._inputs if skip_unsized and str in map(type, item.shape)}
        tensors = self._network.lower(builder, {}, skipped)
        names = list(self.output_shapes if spec.outputs is None else spec.outputs)
        for name in names:
            if fault := self._network.name_fault(name):
                problems.add("", f"the output {fault}")
        if not names and not problems.found:
            problems.add("", "it has no outputs")
        for fault in () if problems.found else builder.sizing.idle_names():
            problems.add("", fault)
        problems.raise_any()
        return builder.finish({name: tensors[name] for name in names})
