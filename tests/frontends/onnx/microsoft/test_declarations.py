"""What is declared of ONNX Runtime's operators, and the refusals that follow from it."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from cldnnc.frontends.onnx import operators  # noqa: F401
from cldnnc.frontends.onnx.contrib import DECLARATIONS
from tests.frontends.onnx.microsoft.nodes import contrib_node
from tests.frontends.onnx.models import normal, refusal

X, ROW = normal(2, 3, 4), normal(4)


def test_declarations_agree_with_onnx_runtimes_schemas():
    known = {(item.domain, item.name): item for item in get_all_operator_schema() if item.since_version == 1}
    for key, declared in DECLARATIONS.items():
        ours, theirs = declared.schema, known[key]
        assert len(ours.inputs) <= len(theirs.inputs) and len(ours.outputs) <= len(theirs.outputs), key
        for name, item in ours.attributes.items():
            if other := theirs.attributes.get(name):
                assert item.type.name == other.type.name, (key, name)
                default = onnx.AttributeProto.FromString(other._default_value)
                if default.type:
                    values = map(onnx.helper.get_attribute_value, (item.default_value, default))
                    assert next(values) == next(values), (key, name)


@pytest.mark.parametrize(
    ("inputs", "attributes", "cause"),
    [
        ([X, X], {}, "its input 'gamma' is missing"),
        ([X, X, ROW, ROW, ROW, ROW], {}, "more inputs or outputs"),
        ([X, X, ROW.astype(np.float16)], {}, "must have one type"),
        ([X.astype(np.int32), X, ROW], {}, "its input 'x' cannot be i32"),
        ([X, X, ROW], {"epsilon": 1}, "must be of the type float"),
        ([X, X, ROW], {"axis": 1}, "the attribute 'axis' is not supported"),
    ],
)
def test_a_node_must_keep_to_its_declaration(inputs, attributes, cause):
    assert cause in refusal(contrib_node("SkipLayerNormalization", inputs, **attributes)[0])


@pytest.mark.parametrize(
    ("domain", "name"), [("com.microsoft.nchwc", "Conv"), ("com.microsoft", "NhwcMaxPool")]
)
def test_operators_for_one_processor_say_what_to_do(domain, name):
    assert "ORT_ENABLE_EXTENDED" in refusal(contrib_node(name, [X], domain=domain)[0])
