"""Reads a bundle file: a msgpack stream of a header, aligned blobs and a checksum. Needs no OpenCL."""

import hashlib
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from pathlib import Path

import msgpack

from . import codec, validate
from .errors import BundleError
from .format import FORMAT_VERSION, MAGIC, Contents, Header

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

ALIGNMENT = 64
MAX_HEADER_BYTES = 256 << 20
MAX_BLOB_BYTES = (1 << 32) - 1
_TAGGED_U32 = struct.Struct(">BI")
_NIL, _BIN32, _UINT32 = b"\xc0", 0xC6, 0xCE
_PIECE_BYTES = 4 << 20
_WRITABLE = 0o222


def blob_prefix(position: int, size: int) -> bytes:
    """What stands before a blob of `size` bytes, from `position` on."""
    return _NIL * (-(position + _TAGGED_U32.size) % ALIGNMENT) + _TAGGED_U32.pack(_BIN32, size)


def trailer(pieces: Iterable[bytes | memoryview]) -> bytes:
    """The checksum that ends a file of `pieces`."""
    return _TAGGED_U32.pack(_UINT32, reduce(lambda checksum, piece: zlib.crc32(piece, checksum), pieces, 0))


def read(source: Source, digest: str | None = None) -> "Container":
    """Opens and checks a bundle. With `digest`, the file's SHA-256 must be that."""
    container = Container(source)
    if digest is not None and container.digest != digest.strip().lower().removeprefix("sha256:"):
        raise BundleError(f"{container.name} has the digest {container.digest}, not the expected {digest}")
    return container


class Container:
    """A checked bundle. Its blobs are views of the mapped file, or of the bytes it came from."""

    def __init__(self, source: Source) -> None:
        self.path: Path | None = None
        self.is_read_only = False  # a file that is not meant to change under its mapping
        self._mapping: mmap.mmap | None = None
        self._stamp = (0, 0)
        if isinstance(source, bytes | bytearray | memoryview):
            self.name = "the bundle"
            self.data = memoryview(source if isinstance(source, bytes) else bytes(source))
        elif isinstance(source, str | os.PathLike):
            self.name = repr(os.fspath(source))
            self.data = self._map(Path(source))
        else:
            raise BundleError(f"a bundle is a path or bytes, not {type(source).__name__}")
        try:
            self._parse()
        except BundleError as error:
            raise BundleError(f"{self.name} {error}") from None

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the whole file in hexadecimal, as `sha256sum` prints it."""
        self.check_unchanged()
        digest = hashlib.sha256()
        for piece in self._pieces(0, len(self.data)):
            digest.update(piece)
        return digest.hexdigest()

    def blob_pieces(self, index: int) -> Iterator[tuple[int, memoryview]]:
        """A blob as (offset, bytes) pieces, each of which leaves memory once the next is asked for."""
        start = self._blob_starts[index]
        pieces = self._pieces(start, start + self.blob_entries[index].size)
        return ((number * _PIECE_BYTES, piece) for number, piece in enumerate(pieces))

    def check_unchanged(self) -> None:
        """Call before a late read: a file that is overwritten in place changes under its mapping."""
        if self._mapping is None or self._stamp == self._current_stamp():
            return
        if self._mapping.size() != len(self.data) or self._checksum() != self._loaded_checksum:
            raise BundleError(f"{self.name} was overwritten after it was loaded; load it again")
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_ctime_ns

    def _map(self, path: Path) -> memoryview:
        try:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_size == 0:
                    raise BundleError(f"{self.name} is empty, or not a regular file")
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
                self._stamp = self._current_stamp()
                self.is_read_only = not os.fstat(file.fileno()).st_mode & _WRITABLE
                self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise BundleError(f"cannot read {self.name}: {error.strerror}") from None
        self.path = path.resolve()
        return memoryview(self._mapping)

    def _pieces(self, start: int, end: int) -> Iterator[memoryview]:
        for first in range(start, end, _PIECE_BYTES):
            last = min(first + _PIECE_BYTES, end)
            yield self.data[first:last]
            if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
                page = first - first % mmap.PAGESIZE
                self._mapping.madvise(mmap.MADV_DONTNEED, page, last - page)

    def _checksum(self) -> bytes:
        return trailer(self._pieces(0, len(self.data) - _TAGGED_U32.size))

    def _parse(self) -> None:
        _check_identity(self.data[:256])
        self._loaded_checksum = bytes(self.data[-_TAGGED_U32.size :])
        if self._loaded_checksum[0] != _UINT32:
            raise BundleError("is cut short or damaged: it does not end in a checksum")
        if self._checksum() != self._loaded_checksum:
            raise BundleError("is damaged: its checksum does not match")
        header, position = _read_header(self.data)
        self.blob_entries = header.blobs
        self._blob_starts: list[int] = []
        blobs = []
        for entry in header.blobs:
            start = position + len(blob_prefix(position, 0))
            if entry.size > min(MAX_BLOB_BYTES, len(self.data) - start):
                raise BundleError("is inconsistent: a blob ends outside the file")
            self._blob_starts.append(start)
            position = start + entry.size
            blobs.append(self.data[start:position])
        if position + _TAGGED_U32.size != len(self.data):
            raise BundleError("is inconsistent: its blobs do not fill the file")
        self.contents = Contents(header.plans, header.programs, tuple(blobs), header.metadata)
        try:
            validate.check(self.contents)
        except BundleError as error:
            raise BundleError(f"is inconsistent: {error}") from None


def _check_identity(start: memoryview) -> None:
    """Reads the first two entries of the header, which every format version keeps."""
    if bytes(start[:23]) == b"version https://git-lfs":
        raise BundleError("is a Git LFS pointer, not a bundle; fetch the file with `git lfs pull`")
    unpacker = msgpack.Unpacker(max_buffer_size=len(start) + 1)
    unpacker.feed(start)
    try:
        unpacker.read_map_header()
        *names, version = (unpacker.unpack() for _ in range(4))
    except (ValueError, TypeError, msgpack.UnpackException):
        names, version = [], None
    if names != ["format", MAGIC, "format_version"] or type(version) is not int or version < 1:
        raise BundleError("is not a bundle; `cldnnc compile` makes one from a model")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"has format version {version}, newer than this runtime's {FORMAT_VERSION}; upgrade cldnnrt"
        )


def _read_header(data: memoryview) -> tuple[Header, int]:
    try:
        size = _header_size(data[:MAX_HEADER_BYTES])
        return codec.decoder(Header)(msgpack.unpackb(data[:size])), size
    except codec.MismatchError as error:
        raise BundleError(f"is inconsistent: header{error.path} must be {error}") from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        raise BundleError("is inconsistent: its header is not valid msgpack") from None


def _header_size(data: memoryview) -> int:
    """Walks the header without building it, so that a false length allocates nothing."""
    unpacker = msgpack.Unpacker(max_buffer_size=MAX_HEADER_BYTES)
    for start in range(0, len(data), 1 << 20):
        unpacker.feed(data[start : start + (1 << 20)])
        try:
            unpacker.skip()
        except msgpack.OutOfData:
            continue
        return int(unpacker.tell())
    raise ValueError("the header does not end")
