"""PyTorch's modules and exported programs, through its own ONNX exporter. Only they import PyTorch."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from cldnnc.common.file_kinds import FileKind, kind_of
from cldnnc.errors import CompileError


def is_pytorch(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return kind_of(Path(source)) is FileKind.PYTORCH
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def require_installed() -> None:
    if missing := [name for name in ("torch", "onnxscript") if not find_spec(name)]:
        raise CompileError(
            f"a PyTorch model needs {' and '.join(missing)}: install cldnnc with its extra `torch`, "
            f"or run `pip install {' '.join(missing)}`"
        )
