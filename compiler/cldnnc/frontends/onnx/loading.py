"""Parses an ONNX file."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from cldnnc.errors import CompileError


def load_model(path: Path) -> onnx.ModelProto:
    """The model without its external data."""
    try:
        content = path.read_bytes()
        model = onnx.load_model_from_string(content)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise CompileError(f"{path} nests subgraphs deeper than protobuf's limit of about 30") from None
        model = onnx.ModelProto()
    if model.HasField("graph") and model.opset_import:
        return model
    raise CompileError(f"{path} is {'not an ONNX model, or is truncated or damaged' if content else 'empty'}")
