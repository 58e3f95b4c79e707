"""Makes small ONNX models, and runs them in numpy, on the device and in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import cldnnc
import cldnnrt
from cldnnc import CompileError, reference
from cldnnc.frontends.onnx import read
from cldnnc.frontends.source import Specialization
from cldnnc.ir.verify import verify


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def parse(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return model


def one_node(operator, inputs, fed=(0,), outputs=1, opset=19, **attributes):
    """A model and its feeds. The inputs at the positions `fed` are fed; the others are weights or None."""
    values = {f"in{at}": np.asarray(value) for at, value in enumerate(inputs) if value is not None}
    feeds = {f"in{at}": values.pop(f"in{at}") for at in fed}
    names = ["" if value is None else f"in{at}" for at, value in enumerate(inputs)]
    node = helper.make_node(operator, names, [f"out{at}" for at in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    weights = [numpy_helper.from_array(value, name) for name, value in values.items()]
    graph = helper.make_graph(
        [node], "test", declared, map(helper.make_empty_tensor_value_info, node.output), weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), feeds


def lowered(model, **request):
    graph = read(model).lower(Specialization(**request))
    verify(graph)
    return graph


def refusal(model, **request):
    with pytest.raises(CompileError) as caught:
        lowered(model, **request)
    return str(caught.value)


def in_numpy(model, feeds, **request):
    return reference.run(lowered(model, **request), feeds)


def on_device(model, feeds, **options):
    return cldnnrt.load(cldnnc.compile(model, **options).to_bytes()).run(feeds)


def in_onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return {
        output.name: value
        for output, value in zip(session.get_outputs(), session.run(None, feeds), strict=True)
    }


def assert_same(results, expected, tolerance=1e-5):
    assert list(results) == list(expected)
    for name, value in expected.items():
        assert (results[name].shape, results[name].dtype) == (value.shape, value.dtype), name
        if value.dtype.kind == "f":
            np.testing.assert_allclose(
                results[name], value, rtol=10 * tolerance, atol=tolerance, err_msg=name
            )
        else:
            np.testing.assert_array_equal(results[name], value, err_msg=name)


def check(model, feeds, tolerance=1e-5):
    """The lowered graph gives what ONNX Runtime gives."""
    assert_same(in_numpy(model, feeds), in_onnx_runtime(model, feeds), tolerance)


def relative_error(result, expected):
    return np.linalg.norm((result.astype(np.float64) - expected).ravel()) / np.linalg.norm(expected.ravel())
