"""zlib's CRC-32, of a whole whose parts were summed side by side."""

import zlib
from collections.abc import Iterable
from functools import reduce

_POLYNOMIAL = 0xEDB88320  # the highest bit stands for 1, and the lowest for x to the 31st
_X_TO_THE_8TH = 1 << 23


def of(pieces: Iterable[bytes | memoryview]) -> int:
    return reduce(lambda checksum, piece: zlib.crc32(piece, checksum), pieces, 0)


def joined(parts: Iterable[tuple[int, int]]) -> int:
    """From each part's checksum and size. Python has `zlib.crc32_combine` only from 3.15 on."""
    whole = 0
    for checksum, size in parts:
        power = _X_TO_THE_8TH
        for bit in range(size.bit_length() if whole else 0):
            whole, power = _product(whole, power) if size >> bit & 1 else whole, _product(power, power)
        whole ^= checksum
    return whole


def _product(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ _POLYNOMIAL * (b & 1)
    return product
