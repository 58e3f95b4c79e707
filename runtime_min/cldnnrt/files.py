"""Replacing a file all at once."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `path` when the block succeeds. A failure or a kill leaves the old one."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # /dev/null or a pipe must stay what it is
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.part")
    try:
        with partial.open("xb") as file:
            yield file
            if target.exists():
                shutil.copymode(target, partial)
                file.flush()
                os.fsync(file.fileno())  # or a loss of power could take both
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()
