"""Reads what the linker needs of a 64-bit, little-endian ELF object."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_SYMBOL_TABLE, _RELOCATIONS = 2, 4
_WRITABLE, _ALLOCATED = 1, 2
_FUNCTION = 2


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & _ALLOCATED and self.size)

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & _WRITABLE)


class ElfSymbol(NamedTuple):
    name: str
    section: int  # 0 where it is undefined
    offset: int
    is_global: bool
    is_function: bool


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: ElfSymbol
    addend: int


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        start, count, names = struct.unpack_from("<Q12xHH", data, 40)
        table = struct.iter_unpack("<IIQQQQIIQQ", data[start : start + 64 * count])
        self.sections = list(map(Section._make, table))
        self._names = self.sections[names]
        symbols = next(section for section in self.sections if section.kind == _SYMBOL_TABLE)
        self.symbols = [
            ElfSymbol(
                self._text(self.sections[symbols.link], name), index, at, info > 15, info & 15 == _FUNCTION
            )
            for name, info, index, at in struct.iter_unpack("<IBxHQ8x", self.contents(symbols))
        ]

    def contents(self, section: Section) -> bytes:
        return self._data[section.offset : section.offset + section.size]

    def relocations(self, index: int) -> Iterator[Relocation]:
        for table in self.sections:
            if table.kind == _RELOCATIONS and table.info == index:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", self.contents(table)):
                    yield Relocation(offset, kind, self.symbols[symbol], addend)

    def frames(self) -> Iterator[tuple[tuple[int, int], int]]:
        """Each function's section and offset, with the bytes that it takes of the stack."""
        for index, section in enumerate(self.sections):
            if self._text(self._names, section.name) == ".stack_sizes":
                records = self.contents(section)
                for at, _, symbol, addend in self.relocations(index):
                    yield (symbol.section, symbol.offset + addend), _leb128(records[at + 8 : at + 18])

    def _text(self, strings: Section, start: int) -> str:
        first = strings.offset + start
        return self._data[first : self._data.index(0, first)].decode(errors="replace")


def _leb128(data: bytes) -> int:
    return data[0] & 127 | (_leb128(data[1:]) << 7 if data[0] > 127 else 0)
