"""The source of single kernels, cut out of a bundle's programs."""

from __future__ import annotations

import re
from functools import lru_cache

from cldnnrt.format import Contents, Launch

_KERNEL = re.compile(r"^__kernel\b[^{;]*?\bvoid (\w+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
_FIRST_TILE = "#define PARAMETERS"


def kernel_source(contents: Contents, launch: Launch) -> str:
    """The kernel with the functions that are its own. A program of another form, a user's, comes whole."""
    program = contents.programs[launch.program].source
    return _sections(program).get(launch.kernel, program)


@lru_cache(maxsize=64)
def _sections(program: str) -> dict[str, str]:
    sections, start = {}, program.find(_FIRST_TILE)
    for match in _KERNEL.finditer(program, start) if start >= 0 else ():
        sections[match[1]], start = program[start : match.end()].strip() + "\n", match.end()
    return sections
