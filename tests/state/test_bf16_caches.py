"""The caches of a model that is exported in bf16."""

import numpy as np
from onnx import TensorProto, numpy_helper

import cldnnc
import cldnnrt
from cldnnc.ir.dtypes import DType
from cldnnrt.container import Container
from tests.frontends.onnx.models import in_onnx_runtime, relative_error
from tests.state.models import CACHE, DIMS, decoder, empty_cache, tokens


def in_bf16(model):
    for item in (*model.graph.input, *model.graph.output):
        if item.type.tensor_type.elem_type == TensorProto.FLOAT:
            item.type.tensor_type.elem_type = TensorProto.BFLOAT16
    for item in model.graph.initializer:
        if item.data_type == TensorProto.FLOAT:
            values = numpy_helper.to_array(item).astype(DType.bf16.numpy)
            item.CopyFrom(numpy_helper.from_array(values, item.name))
    return model


def test_a_cache_is_held_in_16_bits_and_crosses_the_api_as_f32():
    content = cldnnc.compile(in_bf16(decoder(1)), dims=DIMS, state=CACHE).to_bytes()
    carried = Container(content).contents.plans[0].carried.values()
    assert {(x.data_type, x.stored_type) for x in carried} == {("f32", "bf16")}
    cache, past = empty_cache(1), 0
    with cldnnrt.load(content, verify=True) as model:
        for count in (5, 1, 3):
            expected = in_onnx_runtime(decoder(1), tokens(count, past) | cache)
            assert relative_error(model.run(tokens(count, past))["logits"], expected["logits"]) < 2e-2
            cache, past = {name: expected[name.replace("past", "present")] for name in cache}, past + count
            for name, values in model.get_state().items():
                assert values.dtype == np.float32
                assert relative_error(values, cache[name]) < 1e-2
            model.set_state(cache)
            for name, values in model.get_state().items():
                np.testing.assert_array_equal(values, cache[name].astype(DType.bf16.numpy).astype(np.float32))
