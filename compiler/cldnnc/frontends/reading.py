"""Finds the front end for a model."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cldnnc.common.file_kinds import FileKind, kind_of
from cldnnc.errors import CompileError
from cldnnc.frontends.pytorch import is_pytorch, require_installed
from cldnnc.frontends.source import Source


def read_model(source: Any) -> Source:
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    # Each front end takes a while to import.
    if is_pytorch(source):
        require_installed()
        from cldnnc.frontends import onnx
        from cldnnc.frontends.pytorch.capture import capture
        from cldnnc.frontends.pytorch.conversion import to_onnx

        captured = capture(source, None, {})
        return onnx.read(to_onnx(captured), captured.title)
    if is_onnx(source):
        from cldnnc.frontends import onnx

        return onnx.read(source)
    from cldnnc.frontends import topology

    if not isinstance(source, Path | Mapping | topology.Topology):
        raise CompileError(
            "a model is a path to a .json, .onnx or .pt2 file, a dict, a cldnnc.Topology, an "
            f"onnx.ModelProto, or a PyTorch module or exported program, not {type(source).__name__}"
        )
    return topology.read(source)


def is_onnx(source: object) -> bool:
    if not isinstance(source, Path):
        return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)
    if (kind := kind_of(source)) is FileKind.PYTORCH:
        return False
    if kind and kind not in (FileKind.ONNX, FileKind.JSON) and source.is_file():
        raise CompileError(f"{source} is {kind.value}, not a topology or an ONNX model")
    return kind is not FileKind.JSON
