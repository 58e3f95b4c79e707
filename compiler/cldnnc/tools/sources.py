"""A bundle's OpenCL C: whole programs, and single kernels."""

import re
from pathlib import Path

from cldnnc.bundle.sources import program_source
from cldnnrt.format import Contents, Launch


def kernel_source(contents: Contents, launch: Launch) -> str:
    """The kernel with the functions that are its own, or the whole program where no range is recorded."""
    program = program_source(contents, launch.program)
    return program[slice(*launch.source_range)].strip() + "\n" if launch.source_range else program


def write_kernels(contents: Contents, folder: Path) -> list[Path]:
    """Writes each program as a file that builds by itself."""
    targets = {
        launch.program: plan.target
        for plan in reversed(contents.plans)
        for launch in (*plan.launches, *plan.stepwise, *plan.packing)
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number in range(len(contents.programs)):
        target = re.sub(r"[^\w-]", "_", targets.get(number, "unused"))[:40]
        paths.append(folder / f"{target}.{number}.cl")
        paths[-1].write_text(program_source(contents, number), encoding="utf-8")
    return paths
