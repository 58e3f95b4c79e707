"""Joins object files into one image that runs at any page's address, with nothing left to fix at load.

lld would need files in a writable folder, and would let through what an image must not have.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from cldnnc.backend.native.elf import ObjectFile, Relocation
from cldnnc.backend.native.toolchain import NativeError

_RELATIVE = {2, 4, 261}  # R_X86_64_PC32 and PLT32, R_AARCH64_PREL32
_ARM_PAGE, _ARM_BRANCHES = 275, {282, 283}  # ADR_PREL_PG_HI21, JUMP26 and CALL26
_ARM_LOW_BITS = {
    277: 0,
    278: 0,
    284: 1,
    285: 2,
    286: 3,
    299: 4,
}  # ADD and LDST*_ABS_LO12_NC, with their shifts


class Linked(NamedTuple):
    code: bytes
    exports: list[dict[str, int]]  # the offsets of each object's global functions
    stack_bytes: int  # that a call of any of them takes at most


def link(objects: Sequence[ObjectFile]) -> Linked:
    """Each object may call what the first one exports."""
    image, exports, stack_bytes = bytearray(), list[dict[str, int]](), 0
    for each in objects:
        starts = _append(each, image)
        own = [
            symbol for symbol in each.symbols if symbol.is_global and symbol.is_function and symbol.section
        ]
        exports.append({symbol.name: starts[symbol.section] + symbol.offset for symbol in own})
        for index, start in starts.items():
            for relocation in each.relocations(index):
                symbol = relocation.symbol
                if symbol.section in starts:
                    target = starts[symbol.section] + symbol.offset
                elif (target := exports[0].get(symbol.name, -1)) < 0:
                    raise NativeError(f"it calls {symbol.name!r}, which the image lacks")
                _relocate(image, relocation, start + relocation.offset, target + relocation.addend)
        stack_bytes = max(stack_bytes, _deepest_stack(each))
    return Linked(bytes(image), exports, stack_bytes)


def _append(each: ObjectFile, image: bytearray) -> dict[int, int]:
    starts = {}
    for index, section in enumerate(each.sections):
        if section.is_loaded:
            if section.is_writable:
                raise NativeError("it has variables or addresses outside its functions")
            image += bytes(-len(image) % max(section.alignment, 64))
            starts[index] = len(image)
            image += each.contents(section)
    return starts


def _deepest_stack(each: ObjectFile) -> int:
    """Nothing recurses, so at worst an entry point calls all other functions, one within another."""
    entries = {(symbol.section, symbol.offset) for symbol in each.symbols if symbol.name.endswith("_entry")}
    frames = list(each.frames())
    inner = sum(size + 64 for place, size in frames if place not in entries)
    return inner + max((size for place, size in frames if place in entries), default=0)


def _relocate(image: bytearray, relocation: Relocation, place: int, target: int) -> None:
    kind, (word,) = relocation.kind, struct.unpack_from("<I", image, place)
    if kind in _RELATIVE:
        word = target - place
    elif kind in _ARM_BRANCHES:
        word |= (target - place) >> 2 & 0x3FFFFFF
    elif kind == _ARM_PAGE:
        pages = (target >> 12) - (place >> 12)
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _ARM_LOW_BITS:
        word |= (target & 0xFFF) >> _ARM_LOW_BITS[kind] << 10
    else:
        raise NativeError(f"it needs the address of {relocation.symbol.name!r} (relocation {kind})")
    struct.pack_into("<I", image, place, word & 0xFFFFFFFF)
