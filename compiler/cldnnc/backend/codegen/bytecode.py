"""Keeps compiled templates where Python keeps compiled modules. A failure to use them only costs time."""

import marshal
import sys
from contextlib import suppress
from hashlib import sha256
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from cldnnrt.files import replacing

_SEAL_BYTES = 32


class BytecodeCache(jinja2.BytecodeCache):
    """jinja's own trusts a damaged file, and one that another jinja wrote or other `settings` shaped."""

    def __init__(self, settings: object, folder: Path) -> None:
        self._made_by, self._folder = repr((MAGIC_NUMBER, jinja2.__version__, settings)), folder

    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        return name.replace("/", "-").replace(".", "-")

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            stored = self._path(bucket).read_bytes()
            if stored[:_SEAL_BYTES] == self._seal(bucket, code := stored[_SEAL_BYTES:]):
                bucket.code = marshal.loads(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if sys.dont_write_bytecode:
            return
        path, code = self._path(bucket), marshal.dumps(bucket.code)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(self._seal(bucket, code) + code)

    def _path(self, bucket: Bucket) -> Path:
        return Path(cache_from_source(self._folder / f"{bucket.key}.py")).with_suffix(".jinja")

    def _seal(self, bucket: Bucket, code: bytes) -> bytes:
        return sha256(f"{self._made_by}{bucket.checksum}".encode() + code).digest()
