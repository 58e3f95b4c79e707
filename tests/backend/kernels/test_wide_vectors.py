"""PoCL 3 on Zen 4 garbles vectors of 64 bytes on their way to its library. This notices on any processor."""

import re

import pyopencl as cl
import pytest

from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnrt.container import Container
from tests.backend.kernels.test_simple_functions import functions_of, table
from tests.support.devices import cpu_or_skip
from tests.support.graphs import compiled
from tests.support.layers import Net

# Mangled names, with a wide argument or with a wide result.
WIDE = re.compile(rb"_cl_[a-z0-9_]+(?:Dv16_[fijdlm]|Dv8_[dlm]|(?:int|float|long|double)16|(?:long|double)8)")


def binary_of(source):
    device = cpu_or_skip()
    if not device.driver_version.startswith("3."):
        pytest.skip("reads the binaries of PoCL 3")
    return cl.Program(cl.Context([device.handle]), source).build("-w", cache_dir=False).binaries[0]


def test_no_wide_vector_reaches_the_drivers_library():
    net, outputs = Net(), {}
    a, b = (net.image(64, name=name, dtype=DType.f16) for name in "ab")
    for dtype in (DType.f32, DType.f64, DType.i32, DType.i64):
        rows = [
            lambda a, b, dtype=dtype, function=function: function(fn.cast(a, dtype), fn.cast(b, dtype))
            for function in functions_of(dtype).values()
        ]
        outputs[dtype.name] = table(net, rows, a, b, DType.i16)
    (program,) = Container(compiled(net.finish(outputs), "generic", optimize=False)).contents.programs
    binary = binary_of(program.source)
    assert b"_cl_logDv" in binary
    assert not WIDE.findall(binary)
