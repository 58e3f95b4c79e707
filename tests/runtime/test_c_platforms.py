"""The C runtime and machine code on other systems and processors: under Wine and QEMU."""

import platform
import re
import shutil
import sys
from functools import cache, partial

import numpy as np
import onnx
import onnxruntime
import pytest

import cldnnc
import cldnnrt
from cldnnc.backend.native.images import with_images
from cldnnc.backend.options import Options
from cldnnc.backend.targets import TARGETS
from cldnnc.bundle import writer
from cldnnc.frontends.lowering.linear import block_matmul, matmul
from cldnnc.ir.dtypes import DType
from tests.runtime import bundles, c_bundles
from tests.runtime.c_runtime import HERE, SOURCE, build, call, posix_sources, run_example, succeed
from tests.state.models import CACHE, DIMS, decoder
from tests.support.blocks import seeded_blocks
from tests.support.graphs import planned
from tests.support.layers import Net

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="emulates from x86-64"
    ),
]

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
network (float[1, 3, 48, 48] x) => (float[1, 144, 10] y) {
    wide = Conv<pads = [1, 1, 1, 1]>(x, first)
    positive = Relu(wide)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(positive)
    deep = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(pooled, second)
    shape = Constant<value_ints = [1, 64, 144]>()
    columns = Reshape(deep, shape)
    rows = Transpose<perm = [0, 2, 1]>(columns)
    normal = LayerNormalization(rows, gain)
    scores = MatMul(normal, columns)
    attention = Softmax(scores)
    mixed = MatMul(attention, normal)
    bent = Erf(mixed)
    waved = Sin(bent)
    y = MatMul(waved, head)
}
"""
WEIGHTS = {"first": (32, 3, 3, 3), "second": (64, 32, 3, 3), "gain": (64,), "head": (64, 10)}
INPUTS = {"x": np.random.default_rng(1).normal(size=(1, 3, 48, 48)).astype(np.float32)}


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {' and '.join(missing)}")


@cache
def network():
    model, rng = onnx.parser.parse_model(NETWORK), np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        values = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


@cache
def compiled(target):
    return cldnnc.compile(network(), target).to_bytes()


def assert_right(program, folder, data):
    """Returns the bits, which are the same for any number of threads."""
    (folder / "model.pkg").write_bytes(data)
    run = partial(run_example, program, folder, folder / "model.pkg", INPUTS, ["y"], "--threads")
    [bits] = {run(threads)["y"] for threads in (1, 3)}
    [expected] = onnxruntime.InferenceSession(network().SerializeToString()).run(None, INPUTS)
    np.testing.assert_allclose(
        np.frombuffer(bits, np.float32), expected.ravel(), atol=1e-4 * abs(expected).max()
    )
    return bits


def cross_build(folder, system, compiler):
    need("cmake", compiler)
    assert "warning" not in build(folder, f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_C_COMPILER={compiler}")


# The last is a system that has not turned AVX on, though the processor has it.
@pytest.mark.parametrize(
    "cpu", ["qemu64", "Nehalem", "SandyBridge", "Haswell", "Haswell,-fma", "Haswell,-xsave"]
)
@pytest.mark.parametrize("target", ["cpu-avx512", "cpu-avx2", "portable"])
def test_older_x86_processors(c, tmp_path, target, cpu):
    need("qemu-x86_64")
    program = partial(call, "qemu-x86_64", "-cpu", cpu, c.folder / "cldnn-run", CLDNN_DEVICE="cpu")
    assert_right(program, tmp_path, compiled(target))


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    need("qemu-aarch64")
    cross_build(folder := tmp_path_factory.mktemp("arm"), "Linux", "aarch64-linux-gnu-gcc")
    return partial(
        call, "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a53", folder / "cldnn-run"
    )


@pytest.mark.parametrize("target", ["cpu-neon", "portable"])
def test_arm(arm, tmp_path, target):
    assert_right(arm, tmp_path, compiled(target))
    assert arm(tmp_path / "model.pkg").stdout.startswith("cpu-neon on aarch64")


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1"])  # without and with the dot product
def test_arm_sums_bytes(arm, tmp_path, cpu):
    net, target = Net(), TARGETS["cpu-neon"]
    x, forms = net.image(7, 64), [seeded_blocks(net.rng, 64, 19, bits, 32, bits == 2) for bits in (2, 4, 8)]
    graph = net.done(*(block_matmul(net, x, weights, 19, True) for weights, _ in forms))
    (path := tmp_path / "model.pkg").write_bytes(
        writer.to_bytes(with_images(planned(graph, target, Options()), [target]))
    )
    rows = net.rng.integers(-127, 128, (7, 64)).astype(np.float32)
    rows[:, ::32] = 127  # so that rounding changes nothing
    program = partial(call, *(cpu if word == "cortex-a53" else word for word in arm.args))
    results = run_example(program, tmp_path, path, {"x": rows}, list(graph.outputs))
    for bits, (_, matrix) in zip(results.values(), forms, strict=True):
        np.testing.assert_allclose(np.frombuffer(bits, np.float32), (rows @ matrix).ravel(), atol=1e-3)


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1"])
def test_arm_sums_quantised_products_exactly(arm, tmp_path, cpu):
    net, target = Net(), TARGETS["cpu-neon"]
    rows, weights = net.rng.integers(0, 256, (7, 70), np.uint8), net.rng.integers(0, 256, (70, 19), np.uint8)
    rows[0], weights[:, 0] = 0, 0
    zeros = net.constant(np.uint8(9)), net.constant(np.uint8(128 + 3))
    graph = net.done(matmul(net, net.image(7, 70, dtype=DType.u8), net.constant(weights), zeros))
    (path := tmp_path / "model.pkg").write_bytes(
        writer.to_bytes(with_images(planned(graph, target, Options()), [target]))
    )
    program = partial(call, *(cpu if word == "cortex-a53" else word for word in arm.args))
    (sums,) = run_example(program, tmp_path, path, {"x": rows}, list(graph.outputs)).values()
    expected = (rows.astype(int) - 9) @ (weights.astype(int) - 131)
    np.testing.assert_array_equal(np.frombuffer(sums, np.int32), expected.ravel())


def test_each_architecture_refuses_the_others_code(c, arm, save):
    for program, target, message in ((arm, "cpu-avx2", "'x86-64'"), (c.example, "cpu-neon", "'aarch64'")):
        result = program(save(compiled(target)))
        assert result.returncode == 1 and f"is machine code for {message}" in result.stderr


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """The folder of the build, and a function that runs a program."""
    need("wine", "wineserver")
    cross_build(folder := tmp_path_factory.mktemp("windows"), "Windows", "x86_64-w64-mingw32-gcc")
    setting = {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
    yield folder, partial(call, "wine", **setting, WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=")
    call("wineserver", "--kill", **setting)  # that of this prefix alone
    shutil.rmtree(folder / "wine", ignore_errors=True)


@pytest.mark.parametrize("target", ["cpu-avx2", "portable"])
def test_windows_gives_pythons_bits_at_any_path(windows, tmp_path, target):
    built, wine = windows
    (folder := tmp_path / "modèle 模型").mkdir()
    program = partial(wine, built / "cldnn-run.exe", CLDNN_CACHE_DIR=str(folder / "a" / "cache"))
    expected = cldnnrt.load(compiled(target), "cpu").run(INPUTS)["y"].tobytes()
    assert assert_right(partial(program, CLDNN_DEVICE="cpu"), folder, compiled(target)) == expected
    assert len(list((folder / "a" / "cache").iterdir())) == 1  # the record of the self-test
    assert "absent 模型.pkg: " in program("absent 模型.pkg").stderr


@pytest.mark.parametrize("target", ["cpu-neon", "cpu-avx2"])
def test_a_cache_goes_through_the_self_tests_steps(arm, windows, save, target):
    built, wine = windows
    program = arm if target == "cpu-neon" else partial(wine, built / "cldnn-run.exe", CLDNN_DEVICE="cpu")
    bundle = cldnnc.compile(decoder(1), target, "f16", DIMS, state=CACHE)
    result = program(save(bundle.to_bytes()), "--self-test")
    assert result.returncode == 0, result.stderr


TIMEOUT = """
#include "expect.h"
int main(int count, char **words) {
    cldnn_options options = {.struct_size = sizeof options, .timeout = 0.5, .threads = 3};
    cldnn_model *model = load(words[count - 1], &options);
    int rounds = 30000000;
    cldnn_tensor input = {"x", CLDNN_I32, 0, {0}, &rounds, sizeof rounds};
    EXPECT_ERROR(cldnn_run(model, &input, 1, NULL, 0), CLDNN_DEVICE_ERROR, "timeout expired");
    for (rounds = 0; cldnn_run(model, &input, 1, NULL, 0);) EXPECT(strstr(cldnn_error(), "expired before"));
    cldnn_free(model);
}
"""


def test_the_dll_needs_only_the_system_and_stops_a_run(windows, save):
    built, wine = windows
    listing = succeed("x86_64-w64-mingw32-objdump", "-p", built / "libcldnnrt.dll").stdout
    assert set(re.findall(r"DLL Name: (\S+)", listing)) == {"KERNEL32.dll", "msvcrt.dll"}
    (built / "main.c").write_text(TIMEOUT)
    flags = [f"-I{SOURCE / 'include'}", f"-I{HERE}", f"-L{built}", "-lcldnnrt"]
    succeed("x86_64-w64-mingw32-gcc", built / "main.c", *flags, "-o", built / "main.exe")
    result = wine(built / "main.exe", save(c_bundles.native(bundles.pack(c_bundles.churn_plan(10**11)))))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("architecture", ["aarch64", "x86_64"])
def test_it_links_for_macos(tmp_path, architecture):
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", f"{architecture}-macos", "-std=c11", "-O0"]
    flags = [
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fno-sanitize=all",
        f"-I{SOURCE / 'include'}",
        f"-I{SOURCE / 'src'}",
    ]
    succeed(*zig, *flags, *posix_sources(), SOURCE / "example/run.c", "-o", tmp_path / "cldnn-run")
    assert (tmp_path / "cldnn-run").read_bytes().startswith(b"\xcf\xfa\xed\xfe")
