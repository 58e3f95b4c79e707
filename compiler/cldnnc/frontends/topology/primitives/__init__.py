"""Every primitive. Users import them from `cldnnc.primitives`."""

from cldnnc.frontends.topology.primitives.control import Condition, CustomGpuPrimitive
from cldnnc.frontends.topology.primitives.indexing import ArgMaxMin, Embed, IndexSelect, LookupTable, OneHot
from cldnnc.frontends.topology.primitives.memory import Data, InputLayout, MutableData, Reorder
from cldnnc.frontends.topology.primitives.pointwise import Activation, Eltwise, Scale, Select
from cldnnc.frontends.topology.primitives.pooling import AverageUnpooling, MaxUnpooling, Pooling, Upsampling
from cldnnc.frontends.topology.primitives.products import Convolution, Deconvolution, FullyConnected, Gemm
from cldnnc.frontends.topology.primitives.proposals import Proposal
from cldnnc.frontends.topology.primitives.recurrent import Lstm, LstmElt, LstmGemm
from cldnnc.frontends.topology.primitives.regions import PyramidRoiAlign, RoiPooling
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
from cldnnc.frontends.topology.primitives.ssd import DetectionOutput, DetectionOutputSort, PriorBox
from cldnnc.frontends.topology.primitives.statistics import (
    BatchNorm,
    Contract,
    Lrn,
    Mvn,
    Normalize,
    Reduce,
    Softmax,
)
from cldnnc.frontends.topology.primitives.yolo import RegionYolo, ReorgYolo

__all__ = [
    "Activation",
    "ArgMaxMin",
    "AverageUnpooling",
    "BatchNorm",
    "Border",
    "Broadcast",
    "Concatenation",
    "Condition",
    "Contract",
    "Convolution",
    "Crop",
    "CustomGpuPrimitive",
    "Data",
    "Deconvolution",
    "DetectionOutput",
    "DetectionOutputSort",
    "Eltwise",
    "Embed",
    "FullyConnected",
    "Gemm",
    "IndexSelect",
    "InputLayout",
    "LookupTable",
    "Lrn",
    "Lstm",
    "LstmElt",
    "LstmGemm",
    "MaxUnpooling",
    "MutableData",
    "Mvn",
    "Normalize",
    "OneHot",
    "Permute",
    "Pooling",
    "PriorBox",
    "Proposal",
    "PyramidRoiAlign",
    "Reduce",
    "RegionYolo",
    "Reorder",
    "ReorgYolo",
    "Reshape",
    "RoiPooling",
    "Scale",
    "Select",
    "Softmax",
    "Split",
    "Tile",
    "Upsampling",
]
