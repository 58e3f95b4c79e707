"""The source of native plans, which only the tools read. Six targets' would outweigh a small model."""

import zlib
from dataclasses import replace

from cldnnrt import BundleError
from cldnnrt.container import MAX_HEADER_BYTES
from cldnnrt.format import Contents


def with_deflated_sources(contents: Contents) -> Contents:
    driven = (plan for plan in contents.plans if not plan.images)
    built = {launch.program for plan in driven for launch in (*plan.launches, *plan.stepwise, *plan.packing)}
    programs, blobs = list(contents.programs), list(contents.blobs)
    for index, program in enumerate(programs):
        if index not in built:
            programs[index] = replace(program, source="", deflated=len(blobs))
            blobs.append(memoryview(zlib.compress(program.source.encode(), 9)))
    return replace(contents, programs=tuple(programs), blobs=tuple(blobs))


def program_source(contents: Contents, index: int) -> str:
    program = contents.programs[index]
    if program.deflated is None:
        return program.source
    try:
        return zlib.decompressobj().decompress(contents.blobs[program.deflated], MAX_HEADER_BYTES).decode()
    except (zlib.error, IndexError, UnicodeError):
        raise BundleError(f"the source of the bundle's program {index} is damaged") from None
