"""Tells what a file holds."""

import re
from contextlib import suppress
from enum import Enum
from pathlib import Path


class FileKind(Enum):
    BUNDLE = "a compiled bundle"
    ARRAYS = "a file of arrays or another zip archive"
    WEIGHTS = "a file of weights, such as safetensors"
    ONNX = "an ONNX model"
    PYTORCH = "an exported PyTorch program"
    TRACE = "a trace"
    JSON = "a topology or other JSON"
    PAGE = "an HTML page"
    LFS_POINTER = "a Git LFS pointer (run `git lfs pull`)"


# The first that matches counts.
_FIRST_BYTES = {
    FileKind.BUNDLE: rb"..format.cldnn-bundle",
    FileKind.PYTORCH: rb"PK\x03\x04.{26}[^/]*/(data/(weights|constants|sample_inputs)/|models/|archive_)",
    FileKind.ARRAYS: rb"PK\x03\x04|\x93NUMPY",
    FileKind.WEIGHTS: rb'.{4}\x00{4}\{"',
    FileKind.ONNX: rb"\x08",
    FileKind.TRACE: rb'\s*\{[^\[]*"traceEvents"',
    FileKind.JSON: rb'(\xef\xbb\xbf)?\s*\{\s*"',
    FileKind.PAGE: rb"\s*(?i:<!doctype html)",
    FileKind.LFS_POINTER: rb"version https://git-lfs",
}
_SUFFIXES = {
    ".json": FileKind.JSON,
    ".onnx": FileKind.ONNX,
    ".pt2": FileKind.PYTORCH,
    **dict.fromkeys((".npz", ".npy"), FileKind.ARRAYS),
    **dict.fromkeys((".onnx_data", ".data", ".safetensors"), FileKind.WEIGHTS),
}


def kind_of(path: Path) -> FileKind | None:
    """The first bytes decide where they can, and else the suffix of the name or of the file behind a link."""
    suffixes = [path.suffix]
    with suppress(OSError):  # whoever opens it next says why it cannot be read
        if path.is_file():  # a pipe can be read only once
            suffixes.append(path.resolve().suffix)
            with path.open("rb") as file:
                head = file.read(4096)
            for kind, pattern in _FIRST_BYTES.items():
                if re.match(pattern, head, re.DOTALL):
                    return kind
    return next((_SUFFIXES[suffix] for suffix in map(str.lower, suffixes) if suffix in _SUFFIXES), None)
