"""A folder of checksummed entries. Any failure to read or write it only costs time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from . import driver
from .devices import Device
from .files import replacing

_DIGEST_BYTES = 32


def entry(device: Device, *key: object) -> Path:
    """The file for `key` on this device and driver."""
    folder = Path(os.environ.get("CLDNN_CACHE_DIR") or driver.user_cache_folder() / "cldnn")
    identity = repr((device.name, device.platform, device.driver_version, key))
    return folder / hashlib.sha256(identity.encode()).hexdigest()


def fetch(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    value = stored[_DIGEST_BYTES:]
    return value if stored[:_DIGEST_BYTES] == _seal(path, value) else None


def store(path: Path, value: bytes) -> bool:
    """Returns whether the entry was written."""
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(_seal(path, value) + value)
        return True
    return False


def _seal(path: Path, value: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + value).digest()
