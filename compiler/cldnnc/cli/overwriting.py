"""Keeps a slip of the hand from destroying a file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from pathlib import Path

from cldnnc.errors import CompileError


class Kind(Enum):
    BUNDLE = "a bundle"
    ARRAYS = "a file of arrays"
    TRACE = "a trace"
    PAGE = "a page"
    JSON = "a topology or other JSON"
    MODEL = "a model or its weights"


# The first that matches counts.
_FIRST_BYTES = {
    Kind.BUNDLE: rb"..format.cldnn-bundle",
    Kind.ARRAYS: rb"PK\x03\x04|\x93NUMPY",
    Kind.TRACE: rb'\s*\{[^\[]*"traceEvents"',
    Kind.PAGE: rb"(?i:<!doctype html)",
    Kind.JSON: rb'(\xef\xbb\xbf)?\s*\{\s*"',
    Kind.MODEL: rb'\x08|.{4}\x00{4}\{"',  # ONNX, safetensors
}
_SUFFIXES = {
    ".json": Kind.JSON,
    **dict.fromkeys((".npz", ".npy"), Kind.ARRAYS),
    **dict.fromkeys((".onnx", ".onnx_data", ".data", ".safetensors"), Kind.MODEL),
}
_DISPOSABLE = (Kind.TRACE, Kind.PAGE)


def require_writable(path: Path | None, kind: Kind | None, inputs: Iterable[str | Path | None]) -> None:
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
    if kind and (present := _kind_of(path)) and present not in (kind, *_DISPOSABLE):
        raise CompileError(
            f"cannot write {path}: that would overwrite {present.value} with {kind.value}; "
            "name another file, or delete it first"
        )


def _kind_of(path: Path) -> Kind | None:
    """A file's first bytes decide where they can, and else its suffix. An empty file has nothing to lose."""
    with suppress(OSError), path.open("rb") as file:
        if not (head := file.read(4096)):
            return None
        for kind, pattern in _FIRST_BYTES.items():
            if re.match(pattern, head, re.DOTALL):
                return kind
    return _SUFFIXES.get(path.resolve().suffix.lower())
