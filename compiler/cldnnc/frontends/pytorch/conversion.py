"""An exported program as an ONNX model whose inputs, dimensions and nodes have the user's names."""

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import torch

from cldnnc.common.log import log
from cldnnc.errors import CompileError
from cldnnc.frontends.pytorch import refusals
from cldnnc.frontends.pytorch.capture import Captured, any_number_of_steps
from cldnnc.frontends.pytorch.examples import distinct
from cldnnc.frontends.pytorch.ranges import dimensions, varying_axes
from cldnnc.frontends.pytorch.translations import TRANSLATIONS

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


def to_onnx(captured: Captured) -> onnx.ModelProto:
    varying, refusal = varying_axes(captured), f"PyTorch's ONNX exporter refuses {captured.title}"
    with refusals.explained(refusal), any_number_of_steps(bool(varying)):
        # Its optimiser changes results: it takes the 1e-8 in `x / (norm + 1e-8)` for 0.
        exported = torch.onnx.export(
            captured.program,
            dynamo=True,
            optimize=False,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
        refusals.require_constant_weights(exported.exported_program)
        model: onnx.ModelProto = exported.model_proto
    if fixed := varying - varying_axes(captured):
        name, axis = min(fixed)
        raise CompileError(f"{refusal} with a range on axis {axis} of {name!r}; give that axis one size")
    inputs, outputs = captured.inputs, list(filter(None, captured.outputs))
    if (len(model.graph.input), len(model.graph.output)) != (len(inputs), len(outputs)):
        raise CompileError(f"{captured.title} takes or returns something that varies and is no tensor")
    _warn_of_writes(exported.exported_program.graph_signature, captured)
    _name_nodes(model.graph)
    _name_ports(model.graph, list(inputs), outputs)
    names = {str(size): own.name for size, own in dimensions(captured).items()}
    for port in (*model.graph.input, *model.graph.output):
        for size in port.type.tensor_type.shape.dim:
            if size.dim_param in names:
                size.dim_param = names[size.dim_param]
    return model


def is_random(model: onnx.ModelProto) -> bool:
    operators = (node.op_type for graph in _graphs(model.graph) for node in graph.node)
    return any(name.startswith(("Random", "Bernoulli", "Multinomial")) for name in operators)


def _warn_of_writes(signature: Any, captured: Captured) -> None:
    written = signature.user_inputs_to_mutate.values()
    specs = [x for x in signature.input_specs if x.kind.name == "USER_INPUT"]
    tensors = [x.arg.name for x in specs if isinstance(x.arg, torch.export.graph_signature.TensorArgument)]
    if names := [name for name, own in zip(captured.inputs, tensors, strict=True) if own in written]:
        log.warning(
            "%s writes to %s, but a run leaves its inputs as they are; return any new value that you need",
            captured.title,
            " and ".join(map(repr, names)),
        )


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (item for node in graph.node for item in node.attribute if item.HasField("g")):
        yield from _graphs(attribute.g)


def _name_nodes(main: onnx.GraphProto) -> None:
    """An operation's last node is `head/linear`, and the others are named as `head/linear.matmul` is."""
    operations: dict[tuple[str, str], list[onnx.NodeProto]] = {}
    for node in (node for graph in _graphs(main) for node in graph.node):
        scopes = [ast.literal_eval(item.value) for item in node.metadata_props if item.key == _SCOPES_KEY]
        module, operation = ["", *scopes[0]][-2:] if scopes else ("", node.op_type.lower())
        operations.setdefault((module, operation), []).append(node)
    # PyTorch numbers the operations through the whole model.
    plain = (f"{module}/{re.sub(r'_[0-9]+$', '', name)}".removeprefix("/") for module, name in operations)
    for name, (*steps, last) in zip(distinct(plain), operations.values(), strict=True):
        last.name = name
        for node, own in zip(steps, distinct(f"{name}.{x.op_type.lower()}" for x in steps), strict=True):
            node.name = own


def _name_ports(main: onnx.GraphProto, inputs: list[str], outputs: list[str]) -> None:
    made = {name for graph in _graphs(main) for node in graph.node for name in node.output}
    used = made | {item.name for graph in _graphs(main) for item in (*graph.initializer, *graph.input)}
    ports = {item.name: name for item, name in zip(main.input, inputs, strict=True)}
    copies = []
    for item, name in zip(main.output, outputs, strict=True):
        if item.name in made and item.name not in ports:
            ports[item.name] = name
        else:
            copies.append((item.name, name))
    clashes = sorted(used.intersection([*inputs, *outputs]) - ports.keys())
    renamed = ports | dict(zip(clashes, distinct(clashes, {*used, *inputs, *outputs}), strict=True))
    _rename(main, renamed)
    main.node.extend(onnx.helper.make_node("Identity", [renamed.get(a, a)], [b], b) for a, b in copies)
    for item, name in zip(main.output, outputs, strict=True):
        item.name = name


def _rename(main: onnx.GraphProto, renamed: Mapping[str, str]) -> None:
    for graph in _graphs(main):
        del graph.value_info[:]
        for item in (*graph.input, *graph.output, *graph.initializer):
            item.name = renamed.get(item.name, item.name)
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [renamed.get(name, name) for name in names]
