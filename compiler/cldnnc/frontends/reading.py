"""Finds the front end for a model."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cldnnc.errors import CompileError
from cldnnc.frontends import LFS_POINTER
from cldnnc.frontends.source import Source
from cldnnrt.format import MAGIC

_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*\"")


def read_model(source: Any) -> Source:
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    # Each front end takes a while to import.
    if is_onnx(source):
        from cldnnc.frontends import onnx

        return onnx.read(source)
    from cldnnc.frontends import topology

    if not isinstance(source, Path | Mapping | topology.Topology):
        raise CompileError(
            "a model is a path to a .json or .onnx file, a dict, a cldnnc.Topology or an onnx.ModelProto, "
            f"not {type(source).__name__}"
        )
    return topology.read(source)


def is_onnx(source: object) -> bool:
    """A file's first bytes decide where they can, and else its suffix. ONNX's reader names other kinds."""
    if not isinstance(source, Path):
        return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)
    head, suffix = _head(source), source.suffix.lower()
    if head[2:].startswith(b"format") and MAGIC.encode() in head[:32]:
        raise CompileError(f"{source} is a compiled bundle, not a model; give the .json or .onnx file")
    if _JSON_OBJECT.match(head):
        return suffix == ".onnx" and b'"primitives"' not in head
    return suffix != ".json" or head.startswith((b"\x08", LFS_POINTER))


def _head(path: Path) -> bytes:
    with suppress(OSError):  # the front end says why it cannot be read
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(4096)
    return b""
