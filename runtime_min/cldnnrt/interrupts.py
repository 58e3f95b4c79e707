"""Ctrl-C in the two command lines. It is set up before their first import, so it imports nothing slow."""

import _signal  # type: ignore[import-not-found]  # `signal` imports enum, which takes milliseconds
import atexit
import os
import sys

STATUS = 130
_COMMANDS = ("cldnnc", "cldnnrt")


def handle_if_command() -> None:
    """A package is imported before its entry point can do anything, so it must tell whose process this is."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # while Python imports the module, whose name stands before the arguments
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    is_command = os.path.basename(program) in _COMMANDS  # noqa: PTH119
    if is_command and _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _interrupt)


def leave_if_interrupted() -> None:
    """Python's own exit would wait for the threads that are building kernels."""
    if sys.excepthook is _leave:
        _leave()


def _interrupt(*_: object) -> None:
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    # An import that is cut short may print a traceback or raise something else. Nor need one press thrice.
    if frame.f_back or sys.excepthook is _leave:
        _leave()
    sys.excepthook = _leave
    raise KeyboardInterrupt


def _leave(*_: object) -> None:
    try:
        atexit._run_exitfuncs()
        if os.isatty(2):
            os.write(2, b"\x1b[?25h")  # the cursor, which a spinner hides
        sys.stdout.flush()
    finally:
        os._exit(STATUS)
