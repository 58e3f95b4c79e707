"""Asks ONNX Runtime for any tensors of a model, if need be with others given."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cldnnc.common.log import log
from cldnnc.ir.dtypes import Array, DType
from cldnnc.ir.graph import Graph

if TYPE_CHECKING:
    import onnx

# The positions of the weights and of their zero point.
_INTEGER_PRODUCTS = {"MatMulInteger": (1, 3), "QLinearMatMul": (3, 5), "QLinearConv": (3, 5)}


def ask_onnx_runtime(
    path: Path, graph: Graph, inputs: Mapping[str, Array], names: Iterable[str], given: Mapping[str, Array]
) -> dict[str, Array]:
    """Those of `names` that it can give. Nodes read `given` in place of what the model computes."""
    if importlib.util.find_spec("onnxruntime") is None:
        return {}
    if any(state.is_generator for state in graph.states):  # it would draw other numbers
        return {}
    import onnx
    import onnxruntime

    model = onnx.load(path, format="protobuf", load_external_data=False)
    own = {output.name for output in model.graph.output}
    known = {name for node in model.graph.node for name in node.output} | own
    known |= {item.name for item in (*model.graph.input, *model.graph.initializer)}
    wanted = [name for name in names if name in known]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in own)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Its fusions change the arithmetic of quantised models.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    try:
        _make_weights_unsigned(model, graph, path.parent)
        feeds = {**inputs, **graph.fixed_inputs, **_cut(model, given)}
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        taken = {item.name: feeds[item.name] for item in model.graph.input if item.name in feeds}
        return dict(zip(wanted, session.run(wanted, taken), strict=True)) if wanted else {}
    except Exception as error:  # its errors have no common base
        log.warning("ONNX Runtime cannot run the model, so the reference stands in: %s", error)
        return {}


def _cut(model: onnx.ModelProto, given: Mapping[str, Array]) -> dict[str, Array]:
    """Adds an input for each of `given`, and returns their values."""
    from onnx import helper

    names = {name: f"{name}#given" for name in given}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for name, values in given.items():
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        model.graph.input.append(helper.make_tensor_value_info(names[name], kind, values.shape))
    return {names[name]: values for name, values in given.items()}


def _make_weights_unsigned(model: onnx.ModelProto, graph: Graph, folder: Path) -> None:
    """The same products. On x86 without VNNI, ONNX Runtime saturates sums of u8 times i8 at 16 bits."""
    from onnx import numpy_helper

    unsigned = {item.name for item in (*graph.inputs.values(), *graph.producers) if item.dtype is DType.u8}
    stored = {item.name: item for item in model.graph.initializer if item.data_type == item.INT8}
    for number, node in enumerate(model.graph.node):
        positions = _INTEGER_PRODUCTS.get(node.op_type, ())
        if not positions or node.input[0] not in unsigned:
            continue
        node.input.extend([""] * (positions[-1] + 1 - len(node.input)))
        weights, zero = (node.input[at] for at in positions)
        if weights in stored and (not zero or zero in stored):
            for at in positions:
                name = node.input[at]
                values = numpy_helper.to_array(stored[name], str(folder)) if name else np.zeros((), np.int8)
                node.input[at] = f"{name}#unsigned{number}"
                shifted = np.asarray(values.view(np.uint8) ^ 0x80, np.uint8)
                model.graph.initializer.append(numpy_helper.from_array(shifted, node.input[at]))
