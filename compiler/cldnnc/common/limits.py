"""The sizes past which a model is refused, in one place."""

MAX_RANK = 16
MAX_TENSOR_BYTES = 1 << 36
MAX_UNASKED_BYTES = 1 << 31  # of a tensor whose size depends on the data and has no maximum length
MAX_STATE_BYTES = 1 << 30  # of one tensor
MAX_NODES = 1_000_000
# Constants larger than this, and than their sources, are computed on the device instead of being stored.
MAX_EXPANDED_CONSTANT_BYTES = 1 << 16
# What a front end may evaluate to learn a shape or an attribute.
MAX_EVALUATED_BYTES = 1 << 28
# Elements that the compiler computes itself, beyond some passes over the model's own constants.
MAX_EVALUATED_ELEMENTS = 1 << 24
# Iterations of one loop, for golden inputs and for `verify --against`.
MAX_EVALUATED_ITERATIONS = 100_000
# What it computes for a random self-test, in one tensor and in all, and that test's largest input or output.
# A larger model gets none.
MAX_SAMPLE_TENSOR_ELEMENTS = 1 << 26
MAX_SAMPLE_ELEMENTS = 1 << 33
MAX_SAMPLE_PORT_ELEMENTS = 1 << 28
# A topology's JSON file, its primitives (those of branches included), and conditions inside conditions.
MAX_TOPOLOGY_BYTES = 1 << 27
MAX_PRIMITIVES = 100_000
MAX_BRANCH_DEPTH = 16
# The keys and list items of that file, besides those of `values`. A primitive has 4 to 20.
MAX_TOPOLOGY_ITEMS = 2_000_000
# What a topology makes from parameters alone, all together: filled states and prior boxes.
MAX_GENERATED_BYTES = 1 << 28
# A loop that must be unrolled, and an ONNX sequence that needs a tensor for each item.
MAX_UNROLLED_ITERATIONS = 4096
MAX_SEQUENCE_ITEMS = 16_384
# An ONNX file without its external data (protobuf's own limit), and functions and subgraphs inside others.
MAX_ONNX_BYTES = (1 << 31) - 1
MAX_FUNCTION_DEPTH = 64
# Its sparse tensors once they are dense, all together: as much as the file could hold.
MAX_SPARSE_BYTES = 1 << 31
# A Fourier transform, whose roots of unity are stored.
MAX_DFT_LENGTH = 1 << 24
# Combinations of dimensions in one compile.
MAX_PLANS = 256
MAX_RANGES = 64
MAX_RANGE_END = (1 << 30) - 1
