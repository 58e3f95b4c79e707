"""The primitives, for building a `Topology` in Python. Each class is named after its JSON type."""

from cldnnc.frontends.topology.primitives.memory import Data, InputLayout, MutableData, Reorder
from cldnnc.frontends.topology.primitives.pointwise import Activation, Eltwise, Scale, Select
from cldnnc.frontends.topology.primitives.pooling import AverageUnpooling, MaxUnpooling, Pooling, Upsampling
from cldnnc.frontends.topology.primitives.products import Convolution, Deconvolution, FullyConnected, Gemm
from cldnnc.frontends.topology.primitives.shapes import (
    Border,
    Broadcast,
    Concatenation,
    Crop,
    Permute,
    Reshape,
    Split,
    Tile,
)
from cldnnc.frontends.topology.primitives.statistics import (
    BatchNorm,
    Contract,
    Lrn,
    Mvn,
    Normalize,
    Reduce,
    Softmax,
)

__all__ = [
    "Activation",
    "AverageUnpooling",
    "BatchNorm",
    "Border",
    "Broadcast",
    "Concatenation",
    "Contract",
    "Convolution",
    "Crop",
    "Data",
    "Deconvolution",
    "Eltwise",
    "FullyConnected",
    "Gemm",
    "InputLayout",
    "Lrn",
    "MaxUnpooling",
    "MutableData",
    "Mvn",
    "Normalize",
    "Permute",
    "Pooling",
    "Reduce",
    "Reorder",
    "Reshape",
    "Scale",
    "Select",
    "Softmax",
    "Split",
    "Tile",
    "Upsampling",
]
