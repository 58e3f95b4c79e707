"""A bundle's OpenCL C: whole programs, and single kernels cut out of them."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

from cldnnrt.format import Contents, Launch

_KERNEL = re.compile(r"^__kernel\b[^{;]*?\bvoid (\w+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
_FIRST_TILE = "#define PARAMETERS"


def kernel_source(contents: Contents, launch: Launch) -> str:
    """The kernel with the functions that are its own. A program of another form, a user's, comes whole."""
    program = contents.programs[launch.program].source
    return _sections(program).get(launch.kernel, program)


def write_kernels(contents: Contents, folder: Path) -> list[Path]:
    """Writes each program as a file that builds by itself."""
    targets = {
        launch.program: plan.target
        for plan in reversed(contents.plans)
        for launch in (*plan.launches, *plan.stepwise)
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, program in enumerate(contents.programs):
        target = re.sub(r"[^\w-]", "_", targets.get(number, "unused"))[:40]
        paths.append(folder / f"{target}.{number}.cl")
        paths[-1].write_text(program.source, encoding="utf-8")
    return paths


@lru_cache(maxsize=64)
def _sections(program: str) -> dict[str, str]:
    sections, start = {}, program.find(_FIRST_TILE)
    for match in _KERNEL.finditer(program, start) if start >= 0 else ():
        sections[match[1]], start = program[start : match.end()].strip() + "\n", match.end()
    return sections
