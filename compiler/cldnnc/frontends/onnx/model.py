"""A model's graphs and functions as plain values, and the order in which their nodes are needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx
from onnx import AttributeProto

from cldnnc.errors import CompileError
from cldnnc.frontends.onnx.tensors import ExternalFiles, Stored


@dataclass(frozen=True, eq=False)
class Attribute:
    proto: AttributeProto
    value: Any  # text is a str, a tensor is Stored, a graph is a Body


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """A node. An input or output that is left out has an empty name."""

    domain: str
    operator: str
    overload: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]

    @property
    def title(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @property
    def subgraphs(self) -> list[Body]:
        return [item.value for item in self.attributes.values() if isinstance(item.value, Body)]

    @cached_property
    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *(name for body in self.subgraphs for name in body.captures)]


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a subgraph or a function."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[OnnxNode, ...]
    initializers: Mapping[str, Stored] = field(default_factory=dict)
    defaults: Mapping[str, Attribute] = field(default_factory=dict)
    opsets: Mapping[str, int] = field(default_factory=dict)
    input_ranks: tuple[int, ...] = ()  # as declared, or 0

    @cached_property
    def producers(self) -> dict[str, OnnxNode]:
        producers: dict[str, OnnxNode] = {}
        for node in self.nodes:
            for name in filter(None, node.outputs):
                if producers.setdefault(name, node) is not node:
                    raise CompileError(
                        f"the nodes {producers[name].name!r} and {node.name!r} both write {name!r}"
                    )
        return producers

    @cached_property
    def captures(self) -> list[str]:
        """The names that it takes from the graphs around it."""
        own = {*self.inputs, *self.initializers, *self.producers}
        read = [*(name for node in self.nodes for name in node.reads), *self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]

    def nodes_for(self, wanted: Iterable[str]) -> list[OnnxNode]:
        """The nodes that `wanted` needs, each after its sources and otherwise in the file's order."""
        needed = set(self._sources_first(self.producers[name] for name in wanted if name in self.producers))
        return list(self._sources_first(node for node in self.nodes if node in needed))

    def _sources_first(self, roots: Iterable[OnnxNode]) -> Iterator[OnnxNode]:
        finished: dict[OnnxNode, bool] = {}
        stack = [(root, False) for root in reversed(list(roots))]
        while stack:
            node, expanded = stack.pop()
            if expanded:
                finished[node] = True
                yield node
            elif node not in finished:
                finished[node] = False
                stack.append((node, True))
                stack.extend((self.producers[name], False) for name in node.reads if name in self.producers)
            elif not finished[node]:
                raise CompileError(f"the graph has a cycle through the node {node.name!r}")


def text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a name is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(item.domain): item.version for item in imports}


def parse_graph(graph: onnx.GraphProto, files: ExternalFiles) -> Body:
    initializers = {text(tensor.name): Stored(tensor, files) for tensor in graph.initializer}
    initializers |= {text(tensor.values.name): Stored(tensor, files) for tensor in graph.sparse_initializer}
    return Body(
        tuple(text(item.name) for item in graph.input),
        tuple(text(item.name) for item in graph.output),
        tuple(_parse_node(proto, files) for proto in graph.node),
        initializers,
        input_ranks=tuple(len(item.type.tensor_type.shape.dim) for item in graph.input),
    )


def parse_function(function: onnx.FunctionProto, files: ExternalFiles) -> Body:
    return Body(
        tuple(map(text, function.input)),
        tuple(map(text, function.output)),
        tuple(_parse_node(proto, files) for proto in function.node),
        defaults={item.name: parse_attribute(item, files) for item in function.attribute_proto},
        opsets=opsets_of(function.opset_import),
    )


def _parse_node(proto: onnx.NodeProto, files: ExternalFiles) -> OnnxNode:
    outputs = tuple(map(text, proto.output))
    return OnnxNode(
        domain_of(proto.domain),
        text(proto.op_type),
        text(proto.overload),
        text(proto.name or next(filter(None, outputs), proto.op_type)),
        tuple(map(text, proto.input)),
        outputs,
        {text(item.name): parse_attribute(item, files) for item in proto.attribute},
    )


def parse_attribute(proto: AttributeProto, files: ExternalFiles) -> Attribute:
    value: Any = None if proto.ref_attr_name else onnx.helper.get_attribute_value(proto)
    if isinstance(value, bytes):
        value = text(value)
    elif isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        value = Stored(value, files)
    elif isinstance(value, onnx.GraphProto):
        value = parse_graph(value, files)
    elif value and proto.type == AttributeProto.STRINGS:
        value = [text(item) for item in value]
    return Attribute(proto, value)
