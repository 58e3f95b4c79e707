"""Models of one of ONNX Runtime's own operators."""

from copy import deepcopy

import numpy as np
from onnx import helper

from cldnnc.frontends.onnx import read
from cldnnc.frontends.source import Specialization
from tests.frontends import ranged
from tests.frontends.onnx.models import assert_same, in_numpy, in_onnx_runtime, lowered, one_node


def contrib_node(operator, inputs, fed=(0,), outputs=1, domain="com.microsoft", **attributes):
    """As `one_node`. `outputs` is a count, or the positions of those that are wanted."""
    kept = range(outputs) if isinstance(outputs, int) else outputs
    model, feeds = one_node(operator, inputs, fed, max(kept) + 1, domain=domain, **attributes)
    for position in sorted(set(range(max(kept))) - set(kept), reverse=True):
        model.graph.node[0].output[position] = ""
        del model.graph.output[position]
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def with_axes(model, **axes):
    """Names the axes of the fed inputs, as `in0="b s _"`, where `_` stays fixed."""
    for item in model.graph.input:
        for size, name in zip(item.type.tensor_type.shape.dim, axes.get(item.name, "").split(), strict=False):
            if name != "_":
                size.dim_param = name
    return model


def spelled(dims):
    """As `cldnnc.compile` takes them."""
    return {name: size if isinstance(size, int) else str(size) for name, size in dims.items()}


def assert_near(results, expected, tolerance=1e-5):
    """As `assert_same`, but a value of 8 bits may round to the next step."""
    for name, value in expected.items():
        if value.dtype.itemsize == 1 and results[name].dtype == value.dtype:
            assert np.abs(results[name].astype(int) - value).max() <= 1, name
            assert np.mean(results[name] != value) < 0.1, name
            results = {**results, name: value}
    assert_same(results, expected, tolerance)


def check_sizes(model, feeds, expected=None, tolerance=1e-5):
    """With fixed shapes, and with every axis that can be as a range, whose rest holds NaN."""
    expected = expected or in_onnx_runtime(model, feeds)
    assert_near(in_numpy(model, feeds), expected, tolerance)
    free = with_axes(deepcopy(model), **{name: " ".join(f"{name}_{at}" for at in range(9)) for name in feeds})
    spec = Specialization(shapes={name: value.shape for name, value in feeds.items()})
    shapes, refused = ranged.widest(read(free), spec)
    assert "in0[0]" not in refused, refused
    assert_near(ranged.in_numpy(lowered(free, shapes=shapes)).run(feeds), expected, tolerance)
