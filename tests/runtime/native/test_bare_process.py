"""A deployer's worst machine: no driver, no pyopencl, no programs, nowhere to write, and no W+X memory."""

import platform

import numpy as np
import pytest

from tests.frontends.onnx.models import in_onnx_runtime
from tests.runtime.native import bundles

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="knows only x86-64's system calls")

# Permissions do not bind root, so the process gives up these calls, for itself and its children.
_BARE = """
import errno, struct

LOAD, AND, IF_EQUAL, IF_ANY, RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
ALLOW, KILL, READ_ONLY = 0x7FFF0000, 0x80000000, 0x50000 | errno.EROFS
WRITES, WRITE_AND_EXECUTE = os.O_WRONLY | os.O_RDWR | os.O_CREAT, 6
calls = {"open": 2, "openat": 257, "mmap": 9, "mprotect": 10, "creat": 85, "mkdir": 83, "mkdirat": 258}
rules = []

def rule(call, verdict, *condition):
    rules.extend([(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(condition) + 1, call), *condition])
    rules.append((RETURN, 0, 0, verdict))

for name, flags in (("open", 1), ("openat", 2)):
    rule(calls[name], READ_ONLY, (LOAD, 0, 0, 16 + 8 * flags), (IF_ANY, 0, 1, WRITES))
for name in ("creat", "mkdir", "mkdirat"):
    rule(calls[name], READ_ONLY)
for name in ("mmap", "mprotect"):
    both = (AND, 0, 0, WRITE_AND_EXECUTE), (IF_EQUAL, 0, 1, WRITE_AND_EXECUTE)
    rule(calls[name], KILL, (LOAD, 0, 0, 32), *both)
rule(319, KILL)  # memfd_create
rules.append((RETURN, 0, 0, ALLOW))
code = b"".join(struct.pack("HBBI", *each) for each in rules)
program = struct.pack("HP", len(rules), ctypes.cast(code, ctypes.c_void_p).value)
prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, *map(long, (1, 0, 0, 0))) == 0 == prctl(22, long(2), program)  # NO_NEW_PRIVS, SECCOMP
try:
    raise AssertionError(open("file", "w"))
except OSError as error:
    assert error.errno == errno.EROFS

os.environ.clear()
os.environ["PATH"] = ""
sys.modules["pyopencl"] = None
"""


@pytest.mark.parametrize("target", ["auto", "portable"])
def test_a_model_compiles_loads_and_runs(script, tmp_path, target):
    model, feeds = bundles.network()
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    printed = script(
        """
        exec(bare)
        import cldnnc

        bundle = cldnnc.compile("model.onnx", target).to_bytes()
        with cldnnrt.load(bundle, verify=True) as model:
            assert model.queue is None and model.target == host and model.self_test()
            for name, result in model.run(feeds).items():
                np.testing.assert_allclose(result, expected[name], rtol=1e-3, atol=1e-4)
        assert bundle == elsewhere  # the same bytes from another process, with another environment
        print("OpenCL" in open("/proc/self/maps").read())
        """,
        bare=_BARE,
        target=target,
        host=bundles.HOST.name,
        feeds=feeds,
        expected=in_onnx_runtime(model, feeds),
        elsewhere=bundles.compiled_network(target.replace("auto", bundles.HOST.name)),
    )
    assert printed == "False\n"


def test_the_commands_list_the_processor_and_run_a_file(script, tmp_path):
    _, feeds = bundles.network()
    (tmp_path / "model.pkg").write_bytes(bundles.compiled_network())
    np.savez(tmp_path / "in.npz", **feeds)
    printed = script(
        """
        exec(bare)
        from cldnnc.cli import main

        for arguments in (["devices", "--json"], ["run", "model.pkg", "-i", "in.npz"]):
            try:
                main(arguments)
            except SystemExit as end:
                assert not end.code
        """,
        bare=_BARE,
    )
    assert all(word in printed for word in (bundles.processor().name, bundles.HOST.name, "features"))


def test_a_bundle_for_a_driver_says_what_is_missing(script):
    printed = script(
        """
        exec(bare)
        try:
            cldnnrt.load(bundle)
        except cldnnrt.DeviceError as error:
            print(error)
        """,
        bare=_BARE,
        bundle=bundles.dense(1, target="generic"),
    )
    assert "No OpenCL device was found" in printed and "pip install pocl" in printed


def test_only_cpu_targets_need_the_toolchain(script):
    printed = script(
        """
        import cldnnc

        sys.modules["ziglang"] = None
        assert cldnnc.compile(model, ["nvidia-sm80", "generic"], golden="none").to_bytes()
        try:
            cldnnc.compile(model, "cpu-avx2", golden="none")
        except cldnnc.CompileError as error:
            print(error)
        """,
        model=bundles.network()[0],
    )
    assert "pip install ziglang" in printed


def test_a_native_model_opens_no_driver_and_writes_only_the_record_of_its_self_test(script, tmp_path):
    (tmp_path / "model.pkg").write_bytes(bundles.compiled_network())
    printed = script(
        """
        del os.environ["CLDNN_DEVICE"]
        cldnnrt.load
        sys.addaudithook(lambda event, given: event == "open" and given[2] & os.O_ACCMODE and print(given[0]))
        cldnnrt.load("model.pkg", verify=False).run(feeds)
        print("tested")
        cldnnrt.load("model.pkg").run(feeds)
        assert not {"pyopencl", "ziglang", "cldnnc"} & sys.modules.keys()
        """,
        feeds=bundles.network()[1],
    )
    first, *paths = printed.splitlines()
    assert first == "tested" and all(x.isdecimal() or x.startswith(str(tmp_path / "cache")) for x in paths)
