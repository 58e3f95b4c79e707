"""Reads an ONNX file, or says what the file is instead."""

from __future__ import annotations

import re
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from cldnnc import limits
from cldnnc.errors import CompileError
from cldnnc.frontends import LFS_POINTER

_OTHER_KINDS = {
    LFS_POINTER: "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz; export the model to ONNX",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX",
    rb"\x89HDF": "an HDF5 file, such as a Keras model; export the model to ONNX",
    rb"....\x00\x00\x00\x00\{": "a safetensors file, which has weights but no graph",
    rb"....TFL3": "a TensorFlow Lite model",
    rb"....ORTM": "a model in ONNX Runtime's .ort format",
    rb"GGUF": "a GGUF file",
    rb"\x93NUMPY": "a numpy array",
    rb"\x1f\x8b": "a gzip archive; unpack it first",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html)": "an HTML page, perhaps from a failed download",
    rb"(\xef\xbb\xbf)?\s*\{\s*\"": "JSON text; a topology's name must end in .json",
}


def load_model(path: Path) -> onnx.ModelProto:
    """The model without its external data."""
    try:
        with path.open("rb") as file:
            head = file.read(256)
        _refuse_other_kinds(path, head)
        if path.stat().st_size > limits.MAX_ONNX_BYTES:
            raise CompileError(f"{path} is over ONNX's limit of 2 GiB: save its weights as external data")
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        model = onnx.ModelProto()
    if model.HasField("graph") and model.opset_import:
        return model
    # A model starts with field 1, its IR version, and names its opsets after the graph.
    if head.startswith(b"\x08"):
        raise CompileError(f"{path} starts like an ONNX model but is truncated or damaged; fetch it again")
    raise CompileError(f"{path} is not an ONNX model")


def _refuse_other_kinds(path: Path, head: bytes) -> None:
    if not head:
        raise CompileError(f"{path} is empty, not an ONNX model")
    for start, kind in _OTHER_KINDS.items():
        if re.match(start, head, re.DOTALL):
            raise CompileError(f"{path} is not an ONNX model: it is {kind}")
