"""Workers that cannot load, Ctrl-C and SIGTERM."""

import os
import signal
import sys

import numpy as np
import pytest

from cldnnrt.format import Program
from tests.runtime import bundles

POOL = """
import multiprocessing, pathlib, sys, cldnnrt
def work(model):
    with model:
        return model.run({"x": [[1, 1, 1, 1]]})
if __name__ == "__main__":
    model = cldnnrt.load("model.pkg")
    model.digest
    pathlib.Path("other.pkg").replace("model.pkg")
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        try:
            pool.map(work, [model])
        except cldnnrt.Error as error:
            print(repr(error))
"""


@pytest.mark.parametrize(("method", "cause"), [("fork", "survive a fork"), ("spawn", "has the digest")])
def test_a_workers_failure_to_load_reaches_the_caller(python, tmp_path, method, cause):
    (tmp_path / "model.pkg").write_bytes(bundles.pack(bundles.square_plan()))
    (tmp_path / "other.pkg").write_bytes(bundles.pack(bundles.square_plan(1 + (method == "spawn"))))
    (tmp_path / "pool.py").write_text(POOL)
    assert cause in python("pool.py", method).stdout


ENDLESS = Program(
    "#define ARG(name) __global volatile int* name, ulong name##_offset\n"
    "__kernel void spin(ARG(x), ARG(status), ARG(y)) { while (x[x_offset / 4]) *y = 1; }"
)
# The signal comes once the main thread has begun to wait.
CTRL_C_IN_A_RUN = """
import os, signal, threading, pyopencl
def enqueue(*arguments):
    if not os.path.exists("calm"):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    return real(*arguments)
real, pyopencl.enqueue_nd_range_kernel = pyopencl.enqueue_nd_range_kernel, enqueue
"""
PROGRAM = """
import os, cldnnrt
open("calm", "w").close()
try:
    with cldnnrt.load("model.pkg") as model:
        model.warmup()
        model.run({"x": 0})
        os.remove("calm")
        model.run({"x": 1})
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.usefixtures("on_a_cpu_driver")
def test_ctrl_c_ends_a_run_that_would_not_end(python, tmp_path):
    (tmp_path / "model.pkg").write_bytes(bundles.pack(bundles.spin_plan(), programs=(ENDLESS,)))
    result = python("-c", CTRL_C_IN_A_RUN + PROGRAM)
    assert (result.returncode, result.stdout, result.stderr) == (0, "interrupted\n", "")


def with_site(python, folder, code, *arguments):
    """Runs `code` as the interpreter starts."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(code)
    return python(*arguments, PYTHONPATH=os.pathsep.join([str(folder / "site"), *filter(None, sys.path)]))


SCRIPT = "import sys\nfrom cldnnc.cli import main\nsys.exit(main())"
COMMANDS = [("-m", "cldnnrt"), ("-m", "cldnnc", "run"), ("bin/cldnnc", "run")]
CTRL_C_IN_AN_IMPORT = """
import os, sys
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {!r}:
        os.kill(os.getpid(), 2)
sys.addaudithook(interrupt)
"""


@pytest.mark.usefixtures("on_a_cpu_driver")
@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
@pytest.mark.parametrize("moment", ["concurrent.futures", "numpy", "pyopencl", "the run"])
def test_ctrl_c_ends_a_command_without_a_word(python, tmp_path, command, moment):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "cldnnc").write_text(SCRIPT)
    (tmp_path / "model.pkg").write_bytes(bundles.pack(bundles.spin_plan(), programs=(ENDLESS,)))
    np.save(tmp_path / "x.npy", np.int32(1))
    code = CTRL_C_IN_A_RUN if moment == "the run" else CTRL_C_IN_AN_IMPORT.format(moment)
    result = with_site(python, tmp_path, code, *command, "model.pkg", "-i", "x.npy")
    assert (result.returncode, result.stderr.strip()) == (130, "")


def test_a_program_that_imports_the_runtime_keeps_its_ctrl_c(python):
    code = "import signal, cldnnc; print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)"
    assert python("-c", code).stdout == "True\n"


KILLED = """
import os, signal, sys, threading, time
from cldnnrt.files import replacing
def save():
    with replacing("out/model.pkg") as file:
        file.write(b"new")
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
if sys.argv[1] == "without unnamed files":
    del os.O_TMPFILE
threading.Thread(target=save).start() if sys.argv[1] == "in a thread" else save()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")
@pytest.mark.parametrize("how", ["plainly", "in a thread", "without unnamed files"])
def test_sigterm_leaves_only_the_old_file(python, tmp_path, how):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.pkg").write_bytes(b"old")
    assert python("-c", KILLED, how).returncode == -signal.SIGTERM
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == {"model.pkg": b"old"}
