"""ONNX Runtime's own operators, which its optimiser, its quantisers and its model builders write."""

from cldnnc.frontends.onnx.operators.microsoft import (  # noqa: F401
    blocks,
    grouped_attention,
    normalization,
)
