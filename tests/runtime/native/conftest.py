import pickle
import textwrap

import pytest

_PRELUDE = """
import ctypes, faulthandler, gc, os, pickle, signal, sys, threading, time
import numpy as np
import cldnnrt

faulthandler.dump_traceback_later(100, exit=True)
with open("given.pickle", "rb") as file:
    globals().update(pickle.load(file))

def rounds(count):
    return {"rounds": np.array(count, np.int32)}

def identical(results, expected):
    return all(results[name].tobytes() == value.tobytes() for name, value in expected.items())

def until(condition):
    while not condition():
        time.sleep(0.001)

def tasks():
    return set(os.listdir("/proc/self/task"))

def is_in_run(thread):
    frame, names = sys._current_frames()[thread.ident], []
    while frame:
        frame, names = frame.f_back, [*names, frame.f_code.co_name]
    return "_resume" in names

def in_child(function):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert (status := os.waitpid(child, 0)[1]) == 0, status
"""


@pytest.fixture(autouse=True)
def on_the_processor(monkeypatch):
    monkeypatch.setenv("CLDNN_DEVICE", "cpu")


@pytest.fixture
def script(python, tmp_path):
    """Runs code in a fresh process, with `given` as variables. It must end well and complain of nothing."""

    def run(code, **given):
        (tmp_path / "given.pickle").write_bytes(pickle.dumps(given))
        (tmp_path / "script.py").write_text(_PRELUDE + textwrap.dedent(code))
        done = python("-W", "ignore::DeprecationWarning", "script.py", OPENBLAS_NUM_THREADS=1)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
