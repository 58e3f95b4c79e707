"""Messages on stderr. Progress shows on a terminal only."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from cldnnc.common.log import log
from cldnnc.common.text import printable, printable_lines


class _Handler(logging.Handler):
    def __init__(self, show_step: Callable[[str], None]) -> None:
        super().__init__()
        self._show_step = show_step

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.DEBUG:
            self._show_step(printable(record.getMessage()))
        else:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            print(prefix + printable_lines(record.getMessage()), file=sys.stderr)


@contextmanager
def reporting(first_step: str) -> Iterator[None]:
    """Prints the compiler's messages and warnings. Its debug messages name the step beside a spinner."""
    with ExitStack() as stack:
        handler = _Handler(_spinner(stack, first_step) if sys.stderr.isatty() else lambda step: None)
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.DEBUG)
        log.addHandler(handler)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *where, **more: log.warning("%s", message)
        yield


def done(message: str) -> None:
    """A last word for a person; a script has the exit status."""
    if sys.stderr.isatty():
        print(printable_lines(message), file=sys.stderr)


def _spinner(stack: ExitStack, first_step: str) -> Callable[[str], None]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    progress = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )
    task = stack.enter_context(progress).add_task(first_step)
    return lambda step: progress.update(task, description=step, refresh=True)
