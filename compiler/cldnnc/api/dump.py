"""Writes a graph as text, before the passes and after each."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from cldnnc.errors import CompileError
from cldnnc.ir.graph import Graph


def start_dump(folder: Path, plan_label: str, graph: Graph) -> Callable[[str, Graph], None]:
    """Writes `graph`, and returns what `Options.after_pass` takes."""
    prefix, numbers = re.sub(r"[^\w=-]+", "_", plan_label)[:120], itertools.count()

    def write(step: str, result: Graph) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{prefix}.{next(numbers):02}.{step}.txt"
            path.write_text(f"{result}\n", encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise CompileError(f"cannot write the dump to {folder}: {error.strerror}") from None

    write("lowered", graph)
    return write
