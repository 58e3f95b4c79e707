"""Replacing a file all at once."""

import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DESCRIPTORS = Path("/proc/self/fd")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the block succeeds. A failure or a kill leaves only the old one."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # /dev/null or a pipe must stay what it is
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.part")
    try:
        with _removing(partial):
            unnamed = _open_unnamed(target.parent)
            with unnamed or partial.open("xb") as file:
                yield file
                file.flush()
                if target.exists():
                    os.chmod(file.fileno() if unnamed else partial, stat.S_IMODE(target.stat().st_mode))  # noqa: PTH101
                    os.fsync(file.fileno())  # or a loss of power could take both
                if unnamed:  # only with a descriptor does Python ask the system to follow the link
                    os.link(_DESCRIPTORS / str(file.fileno()), partial, src_dir_fd=file.fileno())
            partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """A file that vanishes with the process, however that ends, where the system has such files."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


@contextmanager
def _removing(path: Path) -> Iterator[None]:
    """Removes the file after the block, and also when SIGTERM ends the process within it."""

    def clean_up() -> None:
        with suppress(OSError):
            path.unlink()
        if handles:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def terminate(*_: object) -> None:
        clean_up()
        signal.raise_signal(signal.SIGTERM)

    is_main = threading.current_thread() is threading.main_thread()
    if handles := is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        clean_up()
