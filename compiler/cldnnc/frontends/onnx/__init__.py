"""The ONNX front end. `operators/` has the lowerings; the rest reads a model and walks its graph."""

from cldnnc.frontends.onnx.source import read

__all__ = ["read"]
