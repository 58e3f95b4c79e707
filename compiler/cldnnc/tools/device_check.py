"""Small built-in networks, compiled for a device and run there against the numpy reference."""

import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

import cldnnrt
from cldnnc.api.compile import compile as compile_model
from cldnnc.backend.targets import target_for
from cldnnc.errors import CompileError
from cldnnrt.device import Device

_TIMEOUT = 60
_MOST_LINES = 20  # of a driver's build log

# Inputs whose names start with "w" become random weights.
_CONVOLUTIONS = """
(float[1, 3, 30, 30] x, float[32, 3, 3, 3] w1, float[32, 1, 3, 3] w2, float[32, 32, 3, 3] w3) => (y) {
    a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w1)
    b = HardSwish(a)
    c = Conv<group = 32, pads = [1, 1, 1, 1]>(b, w2)
    d = Conv(c, w3)
    y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
}"""
_ATTENTION = """
(float[1, 2, tokens, 64] x, float[64] w1, float[64, 64] w2) => (y) {
    n = LayerNormalization(x, w1)
    q = MatMul(n, w2)
    k = Transpose<perm = [0, 1, 3, 2]>(x)
    s = MatMul(q, k)
    p = Softmax(s)
    y = MatMul(p, x)
}"""
_PRODUCT = """
(float[1, 128] x, float[128, 96] w1) => (y) {
    a = MatMul(x, w1)
    y = Gelu(a)
}"""
_INDEXING = """
(float[4, 50] x, float[50, 8] w1) => (y, sums) <int64[1] k = {3}, int64 axis = {1}> {
    best, places = TopK(x, k)
    y = Gather(w1, places)
    sums = CumSum(best, axis)
}"""
_CHECKS: dict[str, tuple[str, dict[str, Any]]] = {
    "convolutions": (_CONVOLUTIONS, {}),
    "attention over a range": (_ATTENTION, {"dims": {"tokens": "1..40"}}),
    "sorting and indexing": (_INDEXING, {}),
    "f16 storage": (_PRODUCT, {"precision": "f16"}),
    "int4 weights": (_PRODUCT, {"weights": "int4"}),
}


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    seconds: float
    message: str

    def __str__(self) -> str:
        outcome = f"  {self.name}: {'passed' if self.passed else 'FAILED'} in {self.seconds:.1f} s"
        return "\n    ".join([outcome, *self.message.splitlines()[:_MOST_LINES]])


def machine_text() -> str:
    return f"{platform.platform()}, Python {platform.python_version()}, numpy {np.__version__}"


def checked_target(device: Device) -> str:
    """A driver for CPUs would leave a CPU's own target to the processor."""
    return target_for(device).name if device.is_native or device.kind != "cpu" else "generic"


def check_device(device: Device, index: int) -> Iterator[CheckResult]:
    for name, (text, options) in _CHECKS.items():
        start = time.monotonic()
        try:
            bundle = compile_model(_model(text), checked_target(device), **options)
            with cldnnrt.load(bundle, str(index), verify=False, timeout=_TIMEOUT) as model:
                report = model.self_test()
                passed, message = report.passed, "" if report else report.text
                if repr(model.device) != repr(device):
                    passed, message = False, f"it ran on {model.device!r} instead"
        except (CompileError, cldnnrt.Error) as error:
            passed, message = False, str(error)
        yield CheckResult(name, passed, time.monotonic() - start, message)


def _model(text: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> check {text}')
    rng = np.random.default_rng(0)
    for item in model.graph.input:
        if item.name.startswith("w"):
            shape = [size.dim_value for size in item.type.tensor_type.shape.dim]
            values = rng.standard_normal(shape, np.float32) / 8
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, item.name))
    return model
