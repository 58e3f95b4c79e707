"""The lowering of each operator, one family to a file. Operators that ONNX defines as functions need none."""

from cldnnc.frontends.onnx.operators import (  # noqa: F401
    attention,
    constants,
    control,
    convolution,
    elementwise,
    indexing,
    linear,
    microsoft,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signal,
)
