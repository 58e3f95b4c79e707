"""Writes the file that `cldnnrt.container` reads."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgpack

from cldnnrt import BundleError, container
from cldnnrt.files import replacing
from cldnnrt.format import FORMAT_VERSION, MAGIC, BlobEntry, Contents, Header
from cldnnrt.threads import in_threads


def write(contents: Contents, path: str | os.PathLike[str]) -> None:
    """Saves a bundle atomically."""
    with replacing(path) as file:
        file.writelines(_serialise(contents))


def to_bytes(contents: Contents) -> bytes:
    return b"".join(_serialise(contents))


def _serialise(contents: Contents) -> Iterator[bytes | memoryview]:
    if any(blob.nbytes > container.MAX_BLOB_BYTES for blob in contents.blobs):
        raise BundleError("a single weight tensor must be under 4 GiB")
    with ThreadPoolExecutor() as threads:
        entries = tuple(in_threads(threads, _entry, contents.blobs))
        header = Header(MAGIC, FORMAT_VERSION, contents.metadata, contents.plans, contents.programs, entries)
        pieces = [msgpack.packb(header, default=_plain)]
        position = len(pieces[0])
        if position > container.MAX_HEADER_BYTES:
            raise BundleError(f"the plans and kernels take over {container.MAX_HEADER_BYTES >> 20} MiB")
        for blob in contents.blobs:
            pieces += [container.blob_prefix(position, blob.nbytes), blob]
            position += len(pieces[-2]) + blob.nbytes
        trailer = in_threads(threads, container.trailer, [pieces])  # while the pieces are written
        yield from pieces
        yield from trailer


def _entry(blob: memoryview) -> BlobEntry:
    return BlobEntry(blob.nbytes, hashlib.sha256(blob).hexdigest())


def _plain(value: Any) -> Any:
    """Dataclasses become maps, and numpy scalars numbers."""
    return vars(value) if dataclasses.is_dataclass(value) else value.item()
