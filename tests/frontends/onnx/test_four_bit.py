"""ONNX's int4 and uint4."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import cldnnc
import cldnnrt
from cldnnc.ir import ops
from cldnnc.ir.blocks import BlockWeights, holds_codes
from tests.frontends.onnx.models import (
    assert_same,
    check,
    floats,
    in_numpy,
    ints,
    lowered,
    normal,
    parse,
    refusal,
)

INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))


def codes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).astype(dtype)


def weighted(use, dtype, axis, grid, block):
    return parse(
        f"""g (float[3, 64] x, int64[2] ids) => (float[?, ?] y) {{
            w = DequantizeLinear<axis={axis}, block_size={block}>(q, scales, zeros)
            {use}
        }}""",
        21,
        q=codes(dtype, 64, 64),
        scales=normal(*grid) / 64,
        zeros=codes(dtype, *grid),
    )


FEEDS = {"x": normal(3, 64), "ids": ints(5, -2)}


@pytest.mark.parametrize("dtype", [INT4, UINT4, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("use", "axis", "grid"),
    [
        ("y = MatMul(x, w)", 0, (4, 64)),
        ("y = Gemm<transB=1>(x, w)", 1, (64, 4)),
        ("t = Transpose(w) y = MatMul(x, t)", 1, (64, 4)),
    ],
)
def test_blocks_into_a_product_stay_packed(dtype, use, axis, grid):
    model = weighted(use, dtype, axis, grid, 16)
    check(model, FEEDS, 3e-5)
    (node,) = lowered(model).nodes
    assert BlockWeights.of(node.op.right).bits == (4 if dtype in (INT4, UINT4) else 8)


@pytest.mark.parametrize("use", ["y = MatMul(x, w)", "y = Gather(w, ids)"])
@pytest.mark.parametrize(
    ("axis", "grid", "block"),
    [(1, (64, 2), 32), (1, (64,), 0), (0, (), 0), (0, (3, 64), 24), (1, (64, 1), 4096)],
)
def test_other_scales_stay_packed_too(use, axis, grid, block):
    model = weighted(use, INT4, axis, grid, block)
    check(model, FEEDS, 3e-5)
    (node,) = (node for node in lowered(model).nodes if not isinstance(node.op, ops.Check))
    assert any(map(holds_codes, node.inputs))


def test_blocks_that_fill_no_word():
    check(weighted("y = MatMul(x, w)", UINT4, 0, (22, 64), 3), FEEDS, 3e-5)


def test_external_data(tmp_path):
    model = parse("g () => (int8[3, 5] y) { y = Cast<to=3>(q) }", 21, q=codes(INT4, 3, 5))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_same(in_numpy(tmp_path / "m.onnx", {}), {"y": codes(INT4, 3, 5).astype(np.int8)})


def test_the_type_outlasts_views_but_not_a_cast():
    model = parse(
        """g (float[4] x) => (float[4] narrow, float[4] wide) {
            moved = Identity(zero)
            a = QuantizeLinear(x, scale, moved)
            narrow = DequantizeLinear(a, scale, moved)
            byte = Cast<to=3>(zero)
            b = QuantizeLinear(x, scale, byte)
            wide = DequantizeLinear(b, scale, byte)
        }""",
        21,
        scale=np.float32(1),
        zero=np.array(1, INT4),
    )
    results = in_numpy(model, {"x": floats(-20, 2.5, 6, 20)})
    assert_same(results, {"narrow": floats(-9, 2, 6, 6), "wide": floats(-20, 2, 6, 20)})


def test_other_operators_refuse_them():
    model = parse("g () => (int8[2] y) { y = Add(q, q) }", 21, q=codes(INT4, 2))
    assert "Add: the type int4 or uint4 is not supported for its inputs" in refusal(model)


def test_ports_are_bytes_and_are_checked(target):
    text = "g (int4[3] x) => (uint4[3] y) { f = Cast<to=1>(x) h = Mul(f, k) y = Cast<to=21>(h) }"
    model = cldnnrt.load(cldnnc.compile(parse(text, 21, k=np.float32(0.5)), target).to_bytes())
    assert_same(model.run({"x": np.int8([-2, 5, 7])}), {"y": np.uint8([15, 2, 4])})
    with pytest.raises(cldnnrt.InputError, match="a 4-bit value outside"):
        model.run({"x": np.int8([0, 8, 0])})
