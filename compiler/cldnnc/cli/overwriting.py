"""Keeps a slip of the hand from destroying a file."""

from collections.abc import Iterable
from pathlib import Path

from cldnnc.common.file_kinds import FileKind, kind_of
from cldnnc.errors import CompileError

_DISPOSABLE = (FileKind.TRACE, FileKind.PAGE, FileKind.LFS_POINTER)


def require_writable(path: Path | None, kind: FileKind | None, inputs: Iterable[str | Path | None]) -> None:
    """Fails before the work is done. `kind` is what will be written; None if the caller checks the old file.

    A model may name other files, which the command line does not show, so `inputs` alone are not enough.
    """
    if path is None:
        return
    if path.is_dir():
        raise CompileError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise CompileError(f"cannot write {path}: there is no folder {path.parent}")
    if not path.is_file():
        return
    if any(other and Path(other).is_file() and path.samefile(other) for other in inputs):
        raise CompileError(f"cannot write {path}: that would overwrite an input of this command")
    if kind and path.stat().st_size and (present := kind_of(path)) and present not in (kind, *_DISPOSABLE):
        raise CompileError(
            f"cannot write {path}: that would overwrite {present.value} with {kind.value}; "
            "name another file, or delete it first"
        )
