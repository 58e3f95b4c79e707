"""Users' own kernels."""

import numpy as np
import pyopencl as cl
import pytest

import cldnnrt
from cldnnc import CompileError
from cldnnc.frontends.lowering import views
from cldnnc.ir.layout import FORMATS
from tests.support.devices import driver_device
from tests.support.graphs import compiled, contents_of, random_inputs, run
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


def reversing(head, options="", local_size=(), sizes=(48,)):
    """Right only in work-groups of 8."""
    net = Net()
    with net.layer("flip"):
        source = head + REVERSED_GROUPS[REVERSED_GROUPS.index("{") :]
        return net.done(custom(net, source, [net.image(6, 8)], (0, -1), options, sizes, local_size))


SIGNATURE = "void mine(__global const float *in, __global float *out)"
EIGHT = "__attribute__((reqd_work_group_size(8, 1, 1)))"
OTHER = "__kernel __attribute__((reqd_work_group_size(2, 1, 1))) void other() {}"


@pytest.mark.parametrize(
    ("head", "options"),
    [
        (f"__kernel {EIGHT} {SIGNATURE}", ""),
        (f"{OTHER}\n{EIGHT} // not mine(x) {{\nkernel {SIGNATURE}", ""),
        (f"kernel {SIGNATURE};\nkernel {SIGNATURE} {EIGHT}", ""),
        (f"#define GROUP {EIGHT}\n#define ENTRY __kernel\nENTRY GROUP {SIGNATURE}", ""),
        (f"#ifndef N\n#define N 1\n#endif\nkernel {EIGHT.replace('8', '(N * 2u)')} {SIGNATURE}", "-D N=4"),
        (
            f"kernel {EIGHT} void mine(\nglobal const float in[], // a, b\n global float *const out)",
            "",
        ),
    ],
)
def test_a_required_size_supplies_the_local_size(head, options):
    graph = reversing(head, options)
    inputs = random_inputs(graph)
    np.testing.assert_array_equal(run(graph, "auto", inputs)["y0"], inputs["x"][:, ::-1])


def test_the_driver_sees_the_attributes_and_no_call_of_a_kernel():
    hints = "__attribute__((work_group_size_hint(8, 1, 1), vec_type_hint(float4)))"
    contents = contents_of(reversing(f"{hints} kernel {EIGHT} {SIGNATURE}"), "generic")
    (launch,), (program,), device = contents.plans[0].launches, contents.programs, driver_device().handle
    (kernel,) = cl.Program(cl.Context([device]), program.source).build(cache_dir=False).all_kernels()
    assert kernel.function_name == launch.kernel
    assert kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, device) == [8, 1, 1]
    assert f"{hints} kernel {EIGHT} void {launch.kernel}(" in program.source


def test_a_kernel_that_macros_make_is_called(target):
    graph = reversing(
        f"#define KERNEL(name) __kernel {SIGNATURE.replace('mine', 'name')}\nKERNEL(mine)", "", (8,)
    )
    inputs = random_inputs(graph)
    np.testing.assert_array_equal(run(graph, target, inputs)["y0"], inputs["x"][:, ::-1])


@pytest.mark.parametrize(
    ("head", "settings", "message"),
    [
        (f"kernel {EIGHT} {SIGNATURE}", {"local_size": (4,)}, r"\[8, 1, 1\], but its local size is \[4\]"),
        (f"kernel {EIGHT} {SIGNATURE}", {"sizes": (12, 4)}, r"do not divide its global size \[12, 4\]"),
        (f"kernel {EIGHT.replace('8, 1', '8, 2')} {SIGNATURE}", {}, "do not divide"),
        (f"#if FAST\n{EIGHT}\n#endif\nkernel {SIGNATURE}", {}, "give local_size"),
        (
            f"#if A\n#define N 8\n#else\n#define N 4\n#endif\nkernel {EIGHT.replace('8', 'N')} {SIGNATURE}",
            {},
            "give local_size",
        ),
        (f"#define KERNEL kernel {EIGHT} {SIGNATURE}\nKERNEL", {}, "would lose its required attributes"),
    ],
)
def test_a_required_size_that_cannot_be_met_is_refused(head, settings, message):
    with pytest.raises(CompileError, match=f"'mine' of 'flip'.*{message}"):
        compiled(reversing(head, **settings), "generic")
