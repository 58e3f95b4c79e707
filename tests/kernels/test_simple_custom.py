"""Users' own kernels."""

import numpy as np
import pytest

import cldnnrt
from cldnnc.frontends.lowering import views
from cldnnc.ir.layout import FORMATS
from tests.support.graphs import random_inputs, run
from tests.support.layers import Net
from tests.support.selection import custom

SCALED_SUM = """
__kernel void mine(__global float *out, __global const float *a, __global const float *b) {
  const int at = get_global_id(0);
  out[at] = a[at] * SCALE + b[at] + at;
}  // no line end"""

REVERSED_GROUPS = """
__kernel void mine(__global const float *in, __global float *out) {
  __local float row[8];
  const int at = get_global_id(1) * get_global_size(0) + get_global_id(0);
  row[get_local_id(0)] = in[at];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[at] = row[7 - get_local_id(0)];
}"""


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"precision": "f16"}], ids=str)
def test_operands_and_result_are_row_major_whatever_surrounds_them(options):
    net = Net()
    x = net.image(1, 5, 4, 4)
    net.declare_format(x, FORMATS["b_fs_yx_fsv16"])
    first = custom(net, SCALED_SUM, [x, views.permute(net, x, (0, 1, 3, 2))], (-1, 0, 1), "-DSCALE=2")
    net.declare_format(first, FORMATS["byxf"])
    second = custom(net, SCALED_SUM, [first], (-1, 0, 0), "-DSCALE=3")
    graph = net.done(views.concat(net, [x, second], 1), first)
    inputs = random_inputs(graph)
    results, ramp = run(graph, "auto", inputs, **options), np.arange(80).reshape(x.shape)
    expected = inputs["x"] * 2 + inputs["x"].swapaxes(2, 3) + ramp
    np.testing.assert_allclose(results["y1"], expected, atol=1e-4)
    np.testing.assert_allclose(
        results["y0"], np.concatenate([inputs["x"], expected * 4 + ramp], 1), atol=1e-4
    )


def test_work_sizes_and_local_memory(target):
    net = Net()
    graph = net.done(custom(net, REVERSED_GROUPS, [net.image(3, 2, 8)], (0, -1), "", (16, 3), (8, 1)))
    inputs = random_inputs(graph)
    np.testing.assert_array_equal(run(graph, target, inputs)["y0"], inputs["x"][..., ::-1])


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("__kernel void mine(__global float *x) { oops }", ""),
        ("__kernel void other() {}", ""),
        ("__kernel void mine(__global float *x) {}", "-nonsense"),
    ],
)
def test_a_failed_build_names_the_primitive(source, options):
    net = Net()
    with net.layer('my "step"\n'):
        graph = net.done(custom(net, source, [net.image(4)], (-1,), options))
    with pytest.raises(cldnnrt.DeviceError, match="primitive 'my _step__'"):
        run(graph, "auto", random_inputs(graph))
