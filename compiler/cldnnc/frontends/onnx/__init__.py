"""The ONNX front end. `operators/` has the lowerings; the rest reads a model and walks its graph."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from cldnnc.frontends.onnx.screening import screen_file
from cldnnc.frontends.source import Source

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["read"]


def read(source: Path | ModelProto, title: str = "the model") -> Source:
    """Messages call a model that is no file by its `title`."""
    if isinstance(source, Path):
        screen_file(source)
    # Importing the onnx package can take a second, which a file that is refused need not wait for.
    from cldnnc.frontends.onnx.source import open_model

    return open_model(source, title)
