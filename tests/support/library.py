"""Builds expressions over the native library, and applies them to arrays."""

import ctypes
import mmap
import platform
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from cldnnc.backend.codegen.environment import render
from cldnnc.backend.native import toolchain
from cldnnc.backend.native.elf import ObjectFile
from cldnnc.backend.native.linker import link
from cldnnc.backend.targets import TARGETS

SETS = dict(zip(("avx512", "avx2", "sse2"), TARGETS["cpu-avx512"].instruction_sets, strict=True))
SETS["neon"] = TARGETS["cpu-neon"].instruction_sets[0]
TYPES = {
    "char": np.int8, "uchar": np.uint8, "short": np.int16, "ushort": np.uint16, "int": np.int32,
    "uint": np.uint32, "long": np.int64, "ulong": np.uint64, "float": np.float32, "double": np.float64,
}  # fmt: skip
WIDTHS = [(1, 8), pytest.param((2, 3, 4, 16), marks=pytest.mark.slow)]
_FUNCTION = """
void f{number}(__global char *memory, ulong count) {{
  _Pragma("unroll 1") for (ulong at = 0; at < count; at += {width}) {{ {body} }}
}}"""


def _is_runnable(name):
    if name == "neon" or platform.machine() != "x86_64":
        return name == "neon" and platform.machine() == "aarch64"
    return name == "sse2" or {"avx2": "avx2", "avx512": "avx512vl"}[name] in Path("/proc/cpuinfo").read_text()


RUNNABLE = [name for name in SETS if _is_runnable(name)]
# The more instructions a set has, the less there is to import.
BUILT = [x if x != "avx512" or x in RUNNABLE else pytest.param(x, marks=pytest.mark.slow) for x in SETS]


def _function(number, expression, result, arguments, width):
    n = width if width > 1 else ""
    places = [
        f"(__global {t} *)(memory + count * {8 * at}) + at" for at, t in enumerate((result, *arguments))
    ]
    loads = [f"vload{n}(0, {place})" if n else f"*({place})" for place in places[1:]]
    body = "".join(
        f"{t}{n} {name} = {load}; " for name, t, load in zip("abc", arguments, loads, strict=False)
    )
    body += f"{result}{n} r; {expression if ';' in expression else f'r = {expression};'} ".replace(
        "@", str(n)
    )
    body += f"vstore{n}(r, 0, {places[0]});" if n else f"*({places[0]}) = r;"
    return _FUNCTION.format(number=number, width=width, body=body)


@cache
def build(name, forms, widths):
    """A form is an expression of a, b and c (or statements that set r), its type, and their types.

    An @ stands for the width. Linking fails if the code imports anything.
    """
    cases = [(form, width) for form in forms for width in widths]
    text = "".join(_function(at, form[0], form[1], form[2:], width) for at, (form, width) in enumerate(cases))
    library = render("native/library", uses=text.__contains__, **({"custom": True} if 3 in widths else {}))
    built = toolchain.compile_object(f"{library}\n{text}", SETS[name], (*toolchain.OPENCL, "-O2"))
    code, (exports,), _ = link([ObjectFile(built)])
    return code, {case: exports[f"f{at}"] for at, case in enumerate(cases)}


def results(name, forms, widths, form, *arrays):
    """The values of one of `forms` at each width."""
    code, offsets = build(name, forms, widths)
    size = len(arrays[0])
    count = size + -size % 48
    for width in widths:
        memory = np.zeros((4, count * 8), np.uint8)
        for row, array, type_name in zip(memory[1:], arrays, form[2:], strict=False):
            row.view(TYPES[type_name])[:size] = array
        _call(name, code, offsets[form, width], memory, count)
        yield memory[0].view(TYPES[form[1]])[:size]


def _call(name, code, offset, memory, count):
    with mmap.mmap(-1, len(code), prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC) as pages:
        pages.write(code)
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64)(start + offset)(memory.ctypes.data, count)


def special_values(type_name):
    dtype = TYPES[type_name]
    info = np.finfo(dtype)
    sizes = [0, 0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 10, 65504, 65520, np.pi, np.pi / 2, np.inf, np.nan]
    sizes += [info.max, info.tiny, info.smallest_subnormal, np.log(info.max), np.log(info.smallest_subnormal)]
    sizes += [2.0**power for power in (7, 8, 15, 16, 20, 22, 23, 24, 31, 32, 51, 52, 53, 60, 63, 64)]
    exact = np.array(sizes, dtype)
    with np.errstate(all="ignore"):
        near = np.concatenate([exact, np.nextafter(exact, dtype(np.inf)), np.nextafter(exact, dtype(0))])
    return np.concatenate([near, -near])


def sweep(type_name, count, seed=0):
    """Special values, and `count` each of random bits and of several likely ranges, shuffled."""
    rng, dtype = np.random.default_rng(seed), TYPES[type_name]
    any_bits = rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if np.issubdtype(dtype, np.integer):
        edges = np.array([(1 << bits) + step for bits in range(64) for step in (-1, 0, 1)], np.uint64)
        parts = [edges, -edges, any_bits, any_bits >> rng.integers(0, np.iinfo(dtype).bits, count, dtype)]
    else:
        sides = rng.uniform(-1, 1, count)
        parts = [special_values(type_name), np.where(np.isnan(any_bits), np.nan, any_bits), sides, sides * 4]
        parts += [sides * 30, sides * 800, sides * 2 ** rng.uniform(-30, 30, count), np.rint(sides * 99) / 2]
        parts += [1 + sides * 2 ** rng.uniform(-30, 0, count), np.rint(sides * 2**21) * (np.pi / 2)]
    return rng.permutation(np.concatenate([part.astype(dtype) for part in parts]))


def assert_same(actual, expected):
    """Also in the signs of zeros."""
    np.testing.assert_array_equal(actual, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))
