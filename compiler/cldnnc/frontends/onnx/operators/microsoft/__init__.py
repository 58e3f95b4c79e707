"""ONNX Runtime's own operators, which its optimiser, its quantisers and its model builders write."""

from cldnnc.frontends.onnx.operators.microsoft import (  # noqa: F401
    activations,
    attention,
    blocks,
    dynamic_quantization,
    embedding,
    grouped_attention,
    normalization,
    position_bias,
    products,
    static_quantization,
)
