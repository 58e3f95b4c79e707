"""The linker, against lld, and what it keeps out of an image."""

import subprocess

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.backend.native import toolchain
from cldnnc.backend.native.elf import ObjectFile
from cldnnc.backend.native.linker import link
from cldnnc.backend.targets import InstructionSet
from cldnnrt.container import Container
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, normal, parse
from tests.runtime.native.bundles import HOST

ARCHITECTURES = ["x86-64", "aarch64"]
FIRST = "int shared(int x) { return x * 3; }"
# Constants of every width, pages away from the code, and calls within the object and out of it.
SECOND = """
typedef float Wide __attribute__((vector_size(16)));
int shared(int);
#define TABLE(type, name) static const type name[3000] = {1, 2, 3}; \\
  type name##_at(int at) { return name[at]; } \\
  type name##_one(void) { return *(const volatile type *)&name##_alone; }
static const char bytes_alone = 1; static const short shorts_alone = 2;
static const int ints_alone = 3; static const long longs_alone = 4;
TABLE(char, bytes) TABLE(short, shorts) TABLE(int, ints) TABLE(long, longs)
Wide wide(Wide x) { return x * (Wide){1.5f, 2.5f, 3.5f, 4.5f}; }
double narrow(double x) { return x * 1.23456789; }
int jumps(int x) { return shared(x); }
int calls(int x) { return shared(x) + 1; }
"""


def build(source, architecture):
    return toolchain.compile_object(source, InstructionSet(architecture), (*toolchain.C, "-O2"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_image_is_what_lld_makes_of_the_same_sections(architecture, tmp_path):
    files = {"first.o": build(FIRST, architecture), "second.o": build(SECOND, architecture)}
    objects, rules = list(map(ObjectFile, files.values())), []
    for (name, data), each in zip(files.items(), objects, strict=True):
        (tmp_path / name).write_bytes(data)
        loaded = (each._text(each._names, section.name) for section in each.sections if section.is_loaded)
        rules += [f".part{len(rules)}{section} ALIGN(64) : {{ {name}({section}) }}" for section in loaded]
    (tmp_path / "script").write_text(f"SECTIONS {{ . = 0x7000; {' '.join(rules)} }}")
    options = ["-T", "script", "-O0", "--no-relax", "--oformat=binary", "-e", "shared", "-o", "image"]
    subprocess.run([toolchain._zig(), "ld.lld", *options, *files], cwd=tmp_path, check=True)
    assert link(objects).code == (tmp_path / "image").read_bytes()
    kinds = {
        x.kind
        for at, each in enumerate(objects[1].sections)
        if each.is_loaded
        for x in objects[1].relocations(at)
    }
    assert kinds >= ({2, 4} if architecture == "x86-64" else {275, 277, 278, 282, 283, 284, 285, 286, 299})


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int puts(const char *); int f(void) { return puts(0); }", "it calls 'puts'"),
        ("int f(void) { static int count; return ++count; }", "it has variables"),
        ("int shared(int); int (*const table[])(int) = {shared};", "variables or addresses"),
        ("int shared(int); void *f(void) { return shared; }", "needs the address of 'shared'"),
    ],
)
def test_what_would_need_a_loader_is_refused(architecture, source, message):
    with pytest.raises(toolchain.NativeError, match=message):
        link([ObjectFile(build(each, architecture)) for each in (FIRST, source)])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_stack_holds_an_entry_and_what_it_calls(architecture):
    source = """
    __attribute__((noinline)) static int inner(int at) { volatile char own[30000]; return own[at]; }
    int a_entry(int at) { volatile char own[200000]; return own[at] + inner(at); }
    int b_entry(int at) { volatile char own[100000]; return own[at]; }"""
    assert 230_000 <= link([ObjectFile(build(source, architecture))]).stack_bytes < 231_000


@pytest.mark.slow
def test_a_model_of_very_many_kernels_runs():
    widths = range(3, 143)
    layers = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in widths)
    weights = {f"w{n}": np.eye(n, n + 1, dtype=np.float32) + normal(n, n + 1) / n for n in widths}
    source = parse(f"g (float[1, 3] x3) => (float[1, 143] x143) {{ {layers} }}", **weights)
    bundle, feeds = cldnnc.compile(source, HOST.name, golden="none").to_bytes(), {"x3": normal(1, 3)}
    assert len(set(Container(bundle).contents.plans[0].images[0].kernels)) > 128
    assert_same(cldnnrt.load(bundle, "cpu").run(feeds), in_onnx_runtime(source, feeds), 1e-4)
