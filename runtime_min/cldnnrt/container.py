"""Reads a bundle file: a msgpack stream of a header, aligned blobs and a checksum. Needs no OpenCL."""

import hashlib
import io
import mmap
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Protocol, runtime_checkable

import msgpack

from . import checksum, codec, validate
from .errors import BundleError
from .format import FORMAT_VERSION, MAGIC, Contents, Header
from .threads import in_parts


@runtime_checkable
class Compiled(Protocol):
    """A `cldnnc.Bundle`."""

    @property
    def targets(self) -> list[str]: ...

    def to_bytes(self) -> bytes: ...


Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Compiled

MAX_HEADER_BYTES = 256 << 20
MAX_BLOB_BYTES = (1 << 32) - 1
_ALIGNMENT = 64
_TAGGED_U32 = struct.Struct(">BI")
_NIL, _BIN32, _UINT32 = b"\xc0", 0xC6, 0xCE
_PIECE_BYTES = 4 << 20
_MOST_READERS = 8  # more would only wait for memory
_WRITABLE = 0o222
_NOT_MSGPACK = (ValueError, TypeError, OverflowError, msgpack.UnpackException)


def blob_prefix(position: int, size: int) -> bytes:
    """What stands before a blob of `size` bytes, from `position` on."""
    return _NIL * (-(position + _TAGGED_U32.size) % _ALIGNMENT) + _TAGGED_U32.pack(_BIN32, size)


def trailer(pieces: Iterable[bytes | memoryview]) -> bytes:
    """The checksum that ends a file of `pieces`."""
    return _TAGGED_U32.pack(_UINT32, checksum.of(pieces))


class Container:
    """A checked bundle, whose blobs are views of the mapped file. `digest` is the SHA-256 it must have."""

    def __init__(self, source: Source, digest: str | None = None, threads: int = 1) -> None:
        self.name, self.path = "the bundle", None
        self.threads = min(threads, _MOST_READERS)
        self.is_read_only = False  # a file that is not meant to change under its mapping
        self.data: bytes | mmap.mmap
        if isinstance(source, str | os.PathLike):
            self.name = repr(os.fspath(source))
            self.data, self.path = self._map(Path(source)), Path(source).resolve()
        elif isinstance(source, bytes | bytearray | memoryview):
            self.data = bytes(source)
        elif isinstance(source, Compiled):
            self.data = source.to_bytes()
        else:
            raise BundleError(f"a bundle is a path or bytes, not {type(source).__name__}")
        self._check_identity()
        self._trailer = self.data[-_TAGGED_U32.size :]
        if not self._is_intact():
            raise BundleError(f"{self.name} is cut short or damaged: its checksum does not match")
        try:
            self._parse()
        except BundleError as error:
            raise BundleError(f"{self.name} is inconsistent: {error}") from None
        if digest is not None and self.digest != digest.strip().lower().removeprefix("sha256:"):
            raise BundleError(f"{self.name} has the digest {self.digest}, not the expected {digest}")

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the whole file in hexadecimal, as `sha256sum` prints it."""
        self.check_unchanged()
        digest = hashlib.sha256()
        for _, piece in self.pieces(0, len(self.data)):
            digest.update(piece)
        return digest.hexdigest()

    def pieces(self, start: int, size: int) -> Iterator[tuple[int, memoryview]]:
        """A range as (offset from `start`, bytes), each of which leaves memory once the next is asked for."""
        for first in range(start, start + size, _PIECE_BYTES):
            last = min(first + _PIECE_BYTES, start + size)
            yield first - start, memoryview(self.data)[first:last]
            self.release(first, last)

    def release(self, start: int, end: int) -> None:
        """Lets a range leave memory until it is read again."""
        if isinstance(self.data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            page = start - start % mmap.PAGESIZE
            self.data.madvise(mmap.MADV_DONTNEED, page, end - page)

    def check_unchanged(self) -> None:
        """Call before a late read: a file that is overwritten in place changes under its mapping."""
        if self.path is not None and self._stamp != (stamp := _stamp(self._descriptor)):
            if stamp[0] != len(self.data) or not self._is_intact():
                raise BundleError(f"{self.name} was overwritten after it was loaded; load it again")
            self._stamp: tuple[int, ...] = stamp

    def _map(self, path: Path) -> mmap.mmap:
        try:
            if path.stat().st_size == 0:  # also a pipe, whose opening could wait for ever
                raise BundleError(f"{self.name} is empty, or not a regular file")
            with path.open("rb") as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
            self._stamp = _stamp(self._descriptor)
            self.is_read_only = not os.fstat(self._descriptor).st_mode & _WRITABLE
            return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise BundleError(f"cannot read {self.name}: {error.strerror}") from None

    def _is_intact(self) -> bool:
        end = len(self.data) - _TAGGED_U32.size

        def part_sum(part: slice) -> tuple[int, int]:
            start, stop = (min(edge * _PIECE_BYTES, end) for edge in (part.start, part.stop))
            return checksum.of(piece for _, piece in self.pieces(start, stop - start)), stop - start

        sums = in_parts(part_sum, [_PIECE_BYTES] * -(-end // _PIECE_BYTES), self.threads)
        return _TAGGED_U32.pack(_UINT32, checksum.joined(sums)) == self._trailer

    def _check_identity(self) -> None:
        """Reads the first two entries of the header, which every format version keeps."""
        if self.data[:256].startswith(b"version https://git-lfs"):
            raise BundleError(f"{self.name} is a Git LFS pointer, not a bundle; fetch it with `git lfs pull`")
        unpacker = msgpack.Unpacker(io.BytesIO(self.data[:256]), max_buffer_size=256)
        try:
            unpacker.read_map_header()
            *names, version = islice(unpacker, 4)
        except _NOT_MSGPACK:
            names = []
        if names != ["format", MAGIC, "format_version"] or type(version) is not int or version < 1:
            raise BundleError(f"{self.name} is not a bundle; `cldnnc compile` makes one from a model")
        if version > FORMAT_VERSION:
            cause = f"has format version {version}, newer than this runtime's {FORMAT_VERSION}"
            raise BundleError(f"{self.name} {cause}; upgrade cldnnrt")

    def _parse(self) -> None:
        view = memoryview(self.data)
        stream = io.BytesIO(self.data) if isinstance(self.data, bytes) else self.data
        walker = msgpack.Unpacker(stream, max_buffer_size=MAX_HEADER_BYTES)
        try:
            walker.skip()  # without building anything, so that a false length allocates nothing
            position = min(walker.tell(), MAX_HEADER_BYTES)
            header = codec.decode(msgpack.unpackb(view[:position]), Header)
        except _NOT_MSGPACK:
            raise BundleError("its header is not valid msgpack") from None
        # Tells bundles apart without reading their weights, whose hashes are in the header.
        self.fingerprint = hashlib.sha256(view[:position]).digest() + self._trailer
        self.format_version = header.format_version
        self.blob_entries, self.blob_starts, blobs = header.blobs, [], []
        for entry in header.blobs:
            start = position + len(blob_prefix(position, 0))
            position = start + entry.size
            self.blob_starts.append(start)
            blobs.append(view[start:position])
        if position + _TAGGED_U32.size != len(view) or any(len(blob) > MAX_BLOB_BYTES for blob in blobs):
            raise BundleError("its blobs do not fill the file")
        self.contents = Contents(header.plans, header.programs, tuple(blobs), header.metadata)
        validate.check(self.contents)


def _stamp(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_ctime_ns, status.st_mtime_ns  # on Windows, ctime is of the creation
