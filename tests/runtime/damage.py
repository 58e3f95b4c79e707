"""Seeded damage to bundles, written from the format's description and not with the runtime's own writer."""

import io
import random
import struct
import zlib

import msgpack

from cldnnrt.format import Region
from tests.runtime import bundles

ODD_VALUES = [0, 1, 2, 3, 15, 17, 255, -1, 2**31, 2**32, 2**40, 2**62, 2**63, 2**64 - 1, 1.5, float("nan")]
ODD_VALUES += [
    None,
    True,
    "",
    "x",
    "f64",
    "state",
    "weight",
    "a\0b",
    b"x",
    [],
    [0],
    [2**40] * 3,
    {},
    {"x": 1},
]


def rich_bundle():
    """Uses every part of the header."""
    plans = (
        bundles.square_plan(padded=True, golden=bundles.GOLDEN),
        bundles.counter_plan(),
        bundles.positives_plan(),
        bundles.spin_plan(),
        bundles.reversed_format_plan(),
        bundles.square_plan(2, golden=bundles.COMPACT),
        bundles.look_up_plan(),
        bundles.ranged_plan(**bundles.RANGED_GOLDENS),
        bundles.ranged_plan(regions=(Region("", 0, 1, 0, 1, bundles.arena(2), "branch"),) * 2),
    )
    return bundles.pack(*plans, blobs=(*bundles.COMPACT_BLOBS, memoryview(b""), memoryview(bytes(6))))


def unpack(data):
    """Also with damage in the fields that the C loader skips."""
    unpacker = msgpack.Unpacker(io.BytesIO(data), unicode_errors="replace", strict_map_key=False)
    header, *rest, _checksum = unpacker
    return header, [item for item in rest if item is not None]


def seal(header_bytes, blobs=()):
    data = bytearray(header_bytes)
    for blob in blobs:
        data += b"\xc0" * (-(len(data) + 5) % 64) + struct.pack(">BI", 0xC6, len(blob)) + blob
    return bytes(data) + struct.pack(">BI", 0xCE, zlib.crc32(data))


def edited(data, path, value):
    """`data` with one header field replaced and the checksum made right."""
    header, blobs = unpack(data)
    parent = header
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return seal(msgpack.packb(header), blobs)


def false_length(data):
    """A sealed header whose plans claim to be four thousand million."""
    return seal(data[: data.index(b"plans") + 5] + b"\xdd\xff\xff\xff\xff" * 20)


def cuts_and_flips(data, count):
    generator = random.Random(8)
    for number in range(count):
        position = generator.randrange(len(data))
        flipped = bytes([data[position] ^ 1 << generator.randrange(8)])
        yield data[:position] if number % 2 else data[:position] + flipped + data[position + 1 :]


def header_changes(data, count):
    """Changed fields and flipped header bits, with the checksum made right. Kernels stay as they are."""
    generator = random.Random(9)
    header, blobs = unpack(data)
    paths = [path for path in _paths(header) if path[0] != "programs" or len(path) < 3]
    packed = msgpack.packb(header)
    for number in range(count):
        if number % 4:
            yield edited(data, generator.choice(paths), generator.choice(ODD_VALUES))
        else:
            changed = bytearray(packed)
            changed[generator.randrange(packed.index(b"programs"))] ^= 1 << generator.randrange(8)
            yield seal(changed, blobs)


def _paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from _paths(value[key], (*path, key))


# A field of `rich_bundle`, and a value that both loaders must refuse.
OUT_OF_RANGE = [
    (("plans",), []),
    (("plans", 0, "arena_bytes"), 47),
    (("plans", 0, "arena_bytes"), 2**33),
    (("plans", 0, "blocks", 1, "offset"), -1),
    (("plans", 0, "blocks", 1, "offset"), 2**63 - 1),
    (("plans", 0, "inputs", "x", "shape"), [2, 4]),
    (("plans", 0, "inputs", "x", "shape"), [2**32, 2**32]),
    (("plans", 0, "inputs", "x", "data_type"), "f128"),
    (("plans", 0, "inputs", "x", "padded_dims"), ["batch"]),
    (("plans", 0, "outputs", "y", "block"), 3),
    (("plans", 0, "launches", 0, "program"), 1),
    (("plans", 0, "launches", 0, "global_size"), [0]),
    (("plans", 0, "launches", 0, "global_size"), [2**41]),
    (("plans", 0, "launches", 0, "local_size"), [3]),
    (("plans", 0, "launches", 0, "most_groups"), 1),
    (("plans", 0, "launches", 0, "most_groups"), 2**41),
    (("plans", 0, "launches", 0, "arguments", 0, "offset"), 17),
    (("plans", 0, "launches", 0, "arguments", 1, "index"), 9),
    (("plans", 0, "golden", "outputs", "y", "shape"), [1, 5]),
    (("plans", 1, "states", 0, "size"), 20),
    (("plans", 1, "inputs"), {}),
    (("plans", 2, "outputs", "y", "length", "axis"), 1),
    (("plans", 3, "status"), 1),
    (("plans", 3, "states", 0, "size"), 2**31),
    (("plans", 3, "states", 0, "name"), "status"),
    (("plans", 4, "inputs", "x", "formatted", "launch"), 3),
    (("plans", 0, "golden", "inputs", "x"), 7),
    (("plans", 5, "golden", "inputs", "x"), 8),
    (("plans", 6, "golden"), {"inputs": {"x": 0}, "outputs": {}}),
    (("plans", 5, "golden", "outputs", "y", "shape"), [2, 3]),
    (("plans", 5, "golden", "outputs", "y", "blob"), 3),
    (("plans", 5, "golden", "outputs", "y", "positions"), 8),
    (("plans", 5, "golden", "outputs", "y", "positions"), 9),
    (("plans", 5, "golden", "probes", "middle", "block"), 3),
    (("plans", 5, "golden", "probes", "middle", "data_type"), "f128"),
    (("plans", 5, "golden", "probes", "middle", "expected", "shape"), [3, 4]),
    (("plans", 6, "status"), None),
    (("plans", 6, "states", 0, "size"), 4),
    (("plans", 6, "faults", 0, "kind"), "other"),
    (("plans", 6, "faults", 0, "message"), 1),
    (("plans", 8, "regions", 0, "first_launch"), 1),
    (("plans", 8, "regions", 1, "end_launch"), 2),
    (("plans", 8, "regions", 1, "end_launch"), 0),
    (("plans", 8, "regions", 0, "kind"), "spiral"),
    (("plans", 8, "regions", 0, "flag", "space"), "state"),
    (("plans", 8, "regions", 0, "flag", "index"), 3),
    (("plans", 8, "regions", 0, "flag", "offset"), 2),
    (("plans", 8, "regions", 0, "flag", "offset"), 8),
    (("plans", 8, "commit"), 0),
    (("plans", 7, "ranges"), []),
    (("plans", 7, "ranges", 0, "name"), ""),
    (("plans", 7, "ranges", 0, "low"), 3),
    (("plans", 7, "ranges", 0, "high"), 5),
    (("plans", 7, "ranges", 0, "typical"), 5),
    (("plans", 7, "given_extents"), None),
    (("plans", 7, "given_extents"), 1),
    (("plans", 7, "given_extents"), 2),
    (("plans", 7, "states", 0, "size"), 3),
    (("plans", 7, "found_extents"), None),
    (("plans", 7, "found_extents"), 3),
    (("plans", 0, "found_extents"), 3),
    (("plans", 7, "blocks", 2, "size"), 7),
    (("plans", 7, "inputs", "x", "extents"), [None]),
    (("plans", 7, "inputs", "x", "extents"), [1]),
    (("plans", 7, "inputs", "x", "extents"), [0, None]),
    (("plans", 7, "inputs", "x", "padded_dims"), ["n"]),
    (("plans", 7, "outputs", "y", "extents"), [2]),
    (
        ("plans", 7, "outputs", "y"),
        {"shape": [3], "data_type": "f32", "format": "", "block": 1, "extents": [0]},
    ),
    (("plans", 7, "golden", "sizes"), []),
    (("plans", 7, "golden", "sizes"), [2]),
    (("plans", 7, "more_goldens", 0, "sizes"), [5]),
    (("plans", 7, "more_goldens", 0, "outputs", "y", "blob"), 3),
    (("blobs", 0, "size"), 2**31),
]
