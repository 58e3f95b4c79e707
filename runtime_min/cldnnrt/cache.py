"""A folder of checksummed entries. Any failure to read or write it only costs time."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from .device import Device
from .files import replacing

_SEAL_BYTES = 32


def user_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111


class Entry:
    """The file for `key` on this device and driver."""

    def __init__(self, device: Device, *key: object) -> None:
        self.folder = Path(os.environ.get("CLDNN_CACHE_DIR") or user_cache_folder() / "cldnn")
        self.key = sha256(repr((device.name, device.platform, device.driver_version, key)).encode()).digest()

    def fetch(self) -> bytes | None:
        with suppress(OSError):
            stored = (self.folder / self.key.hex()).read_bytes()
            seal, value = stored[:_SEAL_BYTES], stored[_SEAL_BYTES:]
            return value if seal == sha256(self.key + value).digest() else None
        return None

    def store(self, value: bytes) -> bool:
        """Returns whether the entry was written."""
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self.folder / self.key.hex()) as file:
                file.write(sha256(self.key + value).digest() + value)
            return True
        return False
