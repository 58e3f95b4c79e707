"""The fields of format 2, and the checksum that several threads take."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

import cldnnrt
from cldnnc.bundle import writer
from cldnnrt import checksum
from cldnnrt.container import Container
from cldnnrt.format import BlobEntry, Place
from tests.runtime import bundles as by_hand
from tests.runtime.native import bundles


def image(**changes):
    return lambda plan: [replace(plan, images=(replace(plan.images[0], **changes),))]


def packing(*arguments, **changes):
    return lambda plan: [
        replace(plan, packing=(replace(plan.packing[0], **{"arguments": arguments} | changes),))
    ]


FORGERIES = {
    "no kernels": (image(kernels=()), "an image has other kernels"),
    "kernel outside": (image(kernels=(0, 1 << 30)), "entry outside its blob"),
    "entry outside": (image(entry=1 << 30), "entry outside its blob"),
    "Windows' entry outside": (image(windows_entry=1 << 30), "entry outside its blob"),
    "negative entry": (image(entry=-1), "must be a whole number from 0"),
    "no blob": (image(blob=999), "entry outside its blob"),
    "no scratch": (image(scratch_bytes=0), "impossible scratch"),
    "odd scratch": (image(scratch_bytes=65540), "impossible scratch"),
    "huge scratch": (image(scratch_bytes=1 << 40), "impossible scratch"),
    "commit": (lambda plan: [replace(plan, commit=9)], "the commit names a missing launch"),
    "mixed": (lambda plan: [plan, replace(plan, images=())], "only some plans of a target"),
    "no packed weight": (lambda plan: [replace(plan, packed=())], "argument outside its memory"),
    "never packed": (
        lambda plan: [replace(plan, packed=(*plan.packed, BlobEntry(64, "")))],
        "a packed weight has no launch",
    ),
    "packs the arena": (packing(Place("arena", 0), Place("packed", 0)), "does not make one weight"),
    "packs nothing": (packing(Place("weight", 0)), "does not make one weight"),
    "packs a missing blob": (packing(Place("weight", 999), Place("packed", 0)), "outside its memory"),
    "packs past the end": (packing(Place("packed", 0, 1 << 30)), "outside its memory"),
    "packs without a program": (packing(program=999), "missing program"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_an_inconsistent_plan_is_refused(name):
    forge, message = FORGERIES[name]
    contents = Container(bundles.dense(1, target="portable")).contents
    plan = next(plan for plan in contents.plans if plan.target == bundles.HOST.name)
    assert len(plan.launches) == len(plan.packing) == 1
    with pytest.raises(cldnnrt.BundleError, match=message):
        cldnnrt.load(writer.to_bytes(replace(contents, plans=tuple(forge(plan)))))


@pytest.mark.parametrize("seed", range(20))
def test_joined_checksums_are_zlibs(seed):
    rng = np.random.default_rng(seed)
    parts = [rng.bytes(size) for size in rng.choice([0, 1, 2, 255, 256, 4097, 1 << 20], seed % 7)]
    if seed % 2:
        parts.insert(0, bytes.fromhex("9d0ad96d"))  # whose checksum is 0
    assert checksum.joined((zlib.crc32(part), len(part)) for part in parts) == zlib.crc32(b"".join(parts))


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_damage_is_found_in_the_part_of_any_thread(threads):
    bundle = bytearray(by_hand.pack(by_hand.square_plan(), blobs=[memoryview(bytes(range(256)) * 70_000)]))
    Container(bundle, threads=threads)
    for at in (*range(4 << 20, len(bundle), 4 << 20), (4 << 20) - 1, len(bundle) - 6):
        bundle[at] ^= 1
        with pytest.raises(cldnnrt.BundleError, match="checksum does not match"):
            Container(bundle, threads=threads)
        bundle[at] ^= 1
