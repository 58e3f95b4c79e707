"""Refuses a file that is too large, without parsing it and without the onnx package."""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cldnnc.common import limits
from cldnnc.errors import CompileError

TOO_MANY_NODES = f"has more than the limit of {limits.MAX_NODES:,} nodes"

# The fields of onnx.proto that lead to nodes, by message and field number.
_INNER_MESSAGES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph"},
}
_SMALL_MESSAGE_BYTES = 1024  # not worth looking into
# Protobuf's wire types, the low three bits of a field's tag.
_VARINT, _LENGTH_DELIMITED = 0, 2


def screen_file(path: Path) -> None:
    try:
        size = path.stat().st_size
        if size > limits.MAX_ONNX_BYTES:
            raise CompileError(f"{path} is over ONNX's limit of 2 GiB: save its weights as external data")
        if size > limits.MAX_NODES:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                _refuse_many_nodes(path, content)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None


def _refuse_many_nodes(path: Path, content: mmap.mmap) -> None:
    """Parsed, a node takes some 300 bytes however few it has in the file. The exact count comes later."""
    fields = islice(_fields(content, 0, len(content), "model"), 2 * limits.MAX_NODES)
    nodes = (kind for kind in fields if kind == "node")
    with suppress(IndexError, RecursionError):  # the parser says what is wrong with such a file
        if any(islice(nodes, limits.MAX_NODES, None)):
            raise CompileError(f"{path} {TOO_MANY_NODES}")


def _fields(content: mmap.mmap, position: int, end: int, message: str) -> Iterator[str | None]:
    """Each field of a message and of the large ones inside it: its kind if it leads to nodes, else None."""
    inner = _INNER_MESSAGES[message]
    while position < end:
        # A field starts with a tag and its value or length, which mostly take a byte each.
        tag, number, start = content[position], content[position + 1], position + 2
        if tag > 127 or number > 127:
            tag, start = _varint(content, position)
            number, start = _varint(content, start)
        if tag & 7 == _LENGTH_DELIMITED:
            kind, position = inner.get(tag >> 3), start + number
            if kind and number > _SMALL_MESSAGE_BYTES:
                yield from _fields(content, start, position, kind)
        elif tag & 7 == _VARINT:
            kind, position = None, start
        else:
            return  # only an attribute that is no graph has fields of other types
        yield kind


def _varint(content: mmap.mmap, position: int) -> tuple[int, int]:
    """A number of seven bits to the byte, and the position after it."""
    value = shift = 0
    while (byte := content[position]) & 128 and shift < 64:
        value |= (byte & 127) << shift
        position, shift = position + 1, shift + 7
    return value | byte << shift, position + 1
