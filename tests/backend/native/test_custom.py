"""Users' kernels as machine code, and those that need a driver."""

import logging

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnrt.container import Container
from tests.frontends.topology.harness import entry, supplied, topology
from tests.support.library import RUNNABLE

HOST = "cpu-neon" if "neon" in RUNNABLE else "cpu-avx2"
X = np.arange(-24, 24, dtype=np.int32)
HEAD = "__kernel void mine(__global const int *x, __global int *y)"


def kernel(body, before=""):
    return f"{before}\n{HEAD} {{\n  const int at = get_global_id(0);\n  {body}\n}}"


def step(name, source, size=X.size, **keys):
    keys["output_layout"] = {"data_type": "i32", "shape": [size]}
    return entry(name, "custom_gpu_primitive", "x", source=source, entry_point="mine", **keys)


def compiled(*steps, target=HOST):
    return cldnnc.compile(topology(supplied("x", X), *steps), target).to_bytes()


def run_natively(*steps, x=X):
    bundle = compiled(*steps)
    assert Container(bundle).contents.plans[0].images
    with cldnnrt.load(bundle) as model:
        return model.run({"x": x})


WORK_ITEMS = f"""
int asked(void);
inline size_t along(uint axis, int which) {{
  const size_t all[] = {{get_global_id(axis), get_global_size(axis), get_group_id(axis), get_num_groups(axis),
                        get_local_id(axis), get_local_size(axis), get_global_offset(axis), asked()}};
  return all[which];
}}
int asked(void) {{ return get_work_dim(); }}
__attribute__((noinline)) static size_t place() {{
  return (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id (0);
}}
{HEAD} {{
  for (int n = 0; n < 32; n++) y[place() * 32 + n] = along(n / 8, n % 8);
}}"""


def test_work_items_are_known_in_every_function_and_for_every_size():
    sizes = {"a": ([35], []), "b": ([35], [7]), "c": ([6, 10], [3, 2]), "d": ([4, 9, 10], [2, 3, 2])}
    sizes["e"] = ([5, 3, 7], [])
    results = run_natively(*(
        step(name, WORK_ITEMS, 32 * int(np.prod(whole)), global_size=whole, local_size=part)
        for name, (whole, part) in sizes.items()
    ))  # fmt: skip
    for name, (given, part) in sizes.items():
        whole, local = (np.array([*size, 1, 1, 1, 1][:4]) for size in (given, part))
        ids = np.array([at[::-1] for at in np.ndindex(*whole[::-1])])
        columns = np.broadcast_arrays(
            ids, whole, ids // local, whole // local, ids % local, local, 0, len(given)
        )
        np.testing.assert_array_equal(results[name], np.stack(columns, -1).ravel(), name)


PASTED = "#define JOIN(a, b) a##b\n#define TO(type) JOIN(convert_, type)"
OTHERS = """
typedef struct __attribute__((packed)) { int scale; } Settings;
__constant int TABLE[] = {sizeof(int), 5};
__kernel void other(__global int *y) {
  __local int row[4];
  #pragma unroll
  for (int n = 0; n < 4; n++) { barrier(CLK_LOCAL_MEM_FENCE); printf("}"); }
}"""
LARGE = """__attribute__((noinline)) int last_entry(int value) {
  volatile int all[100000];
  for (int n = 0; n < 100000; n++) all[n] = value + n;
  return all[99999];
}"""
NATIVE = {
    "macros that the library has as names": (
        kernel("y[at] = max(x[at], T) + a;"),
        "-D T=2 -Da=1",
        np.maximum(X, 2) + 1,
    ),
    "options in order": (
        kernel("y[at] = A;\n#ifdef B\n#error\n#endif"),
        '-DA="1 + 2" -DB -U B -I . -Werror',
        3,
    ),
    "pasted names": (kernel("y[at] = TO(uchar_sat)(x[at] * 20);", PASTED), "", np.clip(X * 20, 0, 255)),
    "fast math": (
        kernel("y[at] = rint(log2(exp2(x[at] * 1.0f)));"),
        "-cl-fast-relaxed-math -cl-std=CL1.1",
        X,
    ),
    "float constants": (
        kernel("y[at] = sizeof(1.5) + sizeof(1e3) + 0xe;"),
        "-cl-single-precision-constant",
        22,
    ),
    "doubles": (kernel("y[at] = sizeof(1.5) + exp(0.0) * M_PI;"), "", 11),
    "no half arithmetic": (kernel("#if cl_khr_fp64 && !defined(cl_khr_fp16)\ny[at] = 1;\n#endif"), "", 1),
    "other kernels": (
        kernel("Settings s = {3}; y[at] = TABLE[at % 2] * s.scale;", OTHERS),
        "",
        X % 2 * 3 + 12,
    ),
    "its own constants": (kernel("__constant int own[] = {7, 9}; y[at] = own[at % 2];"), "", X % 2 * 2 + 7),
    "a large frame": (
        kernel("volatile int own[100000]; own[at] = 1; y[at] = last_entry(x[at]) + own[at];", LARGE),
        "",
        X + 100000,
    ),
    "a signature by macro": (f"#define K {HEAD}\nK {{ y[get_global_id(0)] = get_local_id(0) + 4; }}", "", 4),
    "arguments evaluated once": (
        kernel("int n = 0; const int least = min(n++, 5); y[at] = least + n;"),
        "",
        1,
    ),
    "words in comments": (kernel("y[at] = 1; // local, barrier(), asm\n/* #include <x> */"), "", 1),
}


@pytest.mark.parametrize(("source", "options", "expected"), NATIVE.values(), ids=NATIVE)
def test_it_runs_natively(source, options, expected):
    np.testing.assert_array_equal(run_natively(step("y", source, build_options=options))["y"], expected)


def test_it_builds_for_every_processor_and_says_so(caplog):
    source = kernel("y[at] = atomic_inc(y) + dot(sin((double3)x[at]), pow((double3)2, at)) + at / x[at];")
    with caplog.at_level(logging.INFO, "cldnnc"):
        plans = Container(compiled(step("y", source), target=["cpu-avx512", "cpu-neon"])).contents.plans
    assert [len(plan.images) for plan in plans] == [3, 1]
    assert "run natively on a CPU" in caplog.text


@pytest.mark.parametrize("type_name", ["int", "uint", "long", "char4", "int3", "ulong2"])
def test_no_division_traps(type_name):
    body = f"""
      {type_name} a = x[at] * 2, b = x[at / 2], lowest = ({type_name})(x[0] / x[1]) << ({type_name})63;
      volatile {type_name} kept = lowest / b + lowest % b + a / ({type_name})0 + ({type_name})(7) / b;
      a = a / b + a % b;
      y[at] = a{".x" if type_name[-1].isdigit() else ""};"""
    x = np.int32([1, 1, 0, -1, *range(3, 47)])
    actual = run_natively(step("y", kernel(body)), x=x)["y"]
    divisors = x[np.arange(8, 48) // 2]
    np.testing.assert_array_equal(actual[8:], sum(np.divmod(x[8:] * 2, divisors)))


def test_atomics_hold_among_threads():
    source = kernel("atomic_max((volatile __global uint *)y, 0xfff00000 + at);")
    assert run_natively(step("y", source, 1, global_size=1 << 20))["y"] == [-1]


RECURSIVE = (
    "int odd(int n);\nint even(int n) { return n ? odd(n - 1) : 1; }\nint odd(int n) { return !even(n); }"
)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (kernel("barrier(CLK_GLOBAL_MEM_FENCE);"), "", "it has a barrier"),
        (kernel("SHARED int row[4];"), "-DSHARED=local", "it has __local memory"),
        (kernel("", '#include "mine.h"'), "", "it includes a file"),
        (kernel("", '%: /* */ inc\\\r\nlude "mine.h"'), "", "it includes a file"),
        (kernel('__asm__("nop");'), "", "it holds asm"),
        (kernel("y[at] = odd(at);", RECURSIVE), "", "its function 'even' is recursive"),
        (kernel("y[at] = absent(at);", "int absent(int);"), "", "it calls 'absent'"),
        (kernel("y[at] = tgamma(1.0f);"), "", "4:11: error: use of undeclared identifier 'tgamma'"),
        (kernel("oops }} )"), "", "4:3: error"),
        (kernel("", "#error not ready"), "", "1:2: error: not ready"),
        (kernel(""), "-nonsense", "option '-nonsense'"),
        (kernel(""), "-D", "option '-D'"),
        (kernel(""), "-cl-nonsense", "-cl-nonsense"),
        (kernel(""), '-DA="', "open quotation"),
    ],
    ids=lambda value: "" if HEAD in value else value,
)
def test_one_that_needs_a_driver_takes_generic_and_says_why(source, options, cause, caplog):
    (plan,) = Container(compiled(step("y", source, build_options=options))).contents.plans
    assert (plan.target, plan.images) == ("generic", ())
    (message,) = (text for text in caplog.messages if "cannot run natively" in text)
    assert "primitive 'y'" in message
    assert cause in message
