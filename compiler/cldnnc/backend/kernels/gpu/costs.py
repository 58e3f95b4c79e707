"""What the estimates of GPU kernels share. Each kernel states its workload, and its prices stand here.

They are nanoseconds, fitted to measured variants of real layers as `benchmarks/gpu_prices.py` does it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.kernels.context import Candidate, Tiling, Workload, candidates_of
from cldnnc.backend.kernels.products import Product
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir.dtypes import DType
from cldnnc.ir.graph import Node
from cldnnc.ir.quantized import BYTES
from cldnnc.ir.rewrite import memory_loads
from cldnnc.ir.sizes import typical

_UNMEASURED = 1e8  # no measured layer had such work, so another template takes it
SPILLING = 10  # times the estimate, so that only tuning takes a variant that some GPUs have no registers for

PRICES: dict[str, dict[str, float]] = {
    "tensor_tiles": {
        "launch": 3390, "second_launch": 4320, "share": 0.00414, "tile": 116, "step": 82.8,
        "epilogue": 0.0228, "crowding": 1.23, "shallow_step": 111, "fill": 0.000486, "output": 0.0203,
        "residual": 0.00576, "operation": 0.00509, "left": 0.139, "window": 0.0871, "right": 0.14,
        "wgmma": 0.0026, "matrices": 0.14, "byte": 0.00018, "mma": 0.00353, "turn": 700, "drain": 35,
    },
    "tensor_warps": {
        "launch": 4070, "tile": 301, "round": 82.1, "turn": 700,
        "local_byte": 3.15e-06, "output": 0.0608, "residual": 0.0602, "operation": 0.00201, "left": 0.145,
        "right": 0.13, "load": 2.32, "window": 0.832, "mma": 0.129, "byte": 6.4e-05,
    },
    "tensor_blocks": {
        "launch": 4460, "second_launch": 4230, "share": 0.00254, "tile": 94.7, "step": 63.3, "wait": 170,
        "epilogue": 0.0111, "shared": 0.00973, "output": 0.0688, "residual": 0.01, "operation": 0.00533,
        "turn": 700, "left": 0.14, "right": 0.0292, "pairs": 0.15, "floats": 0.286, "copy": 0.0512,
        "mma": 0.00214, "matrices": 0.00148, "wgmma": 0.00287, "byte": 8.03e-05,
    },
    "fma_tiles": {
        "launch": 4020, "second_launch": 4480, "share": 0.00312, "tail": 0.0017, "issue_sum": 2.36,
        "issue_left": 31.8, "issue_window": 0.0203, "issue_gather": 66, "issue_right": 4.69,
        "output": 0.00694, "residual": 0.00515, "operation": 0.0072, "local_row": 4.48,
        "local_column": 11.4, "wait_sum": 6.38, "wait_left": 44.8, "wait_window": 142, "wait_gather": 284,
        "wait_right": 59.4, "step": 240, "tile": 148, "byte": 0.000413,
    },
    # The price of code is twice the fitted one, since it also makes the driver's build long.
    "strips": {
        "launch": 4120, "wave": 346, "pass": 193, "own_load": 15.6, "own_term": 0.0828, "code": 2.4,
        "load": 0.0139, "term": 0.00273, "value": 0.00546, "operation": 0.00223, "cached_load": 0.0075,
        "cached_value": 0.00315, "byte": 0.000156,
    },
    "tensor_windows": {
        "launch": 4220, "tile": 0.253, "step": 81.9,
        "epilogue": 0.0572, "fill": 0.00473, "all_steps": 25, "output": 4.9e-05, "residual": _UNMEASURED,
        "operation": 2.45e-05, "left": 1.47, "right": 1.31, "matrices": 14.1, "wgmma": 0.00217,
        "byte": 0.000398,
    },
    "tensor_tiles on bytes": {
        "launch": 3410, "second_launch": 4320, "share": 0.00414, "tile": 108, "step": 64.9, "wait": 86.5,
        "narrow": 0.0142, "epilogue": 0.00865, "crowding": 1.66, "shallow_step": 104, "fill": 0.00847,
        "output": 0.00542, "residual": 0.00813, "operation": 0.0063, "left": 0.133, "window": 0.0648,
        "right": 0.115, "wgmma": 0.00178, "matrices": 0.14, "byte": 0.000114, "mma": 0.00353, "turn": 700,
    },
    "tensor_windows on bytes": {
        "launch": 4220, "tile": 91.7, "step": 124, "epilogue": 0.0379, "fill": 0.00472, "all_steps": 16.9,
        "output": 0.00734, "residual": 0.005, "operation": 0.00147, "left": 0.761, "right": 0.438,
        "matrices": 13, "wgmma": 0.00216, "byte": 0.00019,
    },
    "tensor_bands": {
        "launch": 3390, "band": 285, "fill": 0.00317, "tile": 334, "epilogue": 0.00956, "step": 1.69,
        "narrow": 0.0236, "left": 0.24, "window": 0.0296, "output": 0.0102, "residual": 0.0186,
        "operation": 0.00267, "wgmma": 0.00195, "byte": 0.000156,
    },
}  # fmt: skip


def price_list(template: str, dtype: DType) -> str:
    """The row of `PRICES` for operands of this type."""
    return name if dtype in BYTES and (name := f"{template} on bytes") in PRICES else template


class ProductSizes(NamedTuple):
    """All that a product's tiles and their times follow from. Sizes that vary are the typical ones."""

    target: Target
    is_persistent: bool
    dtype: DType  # of the operands
    groups: int
    rows: int
    columns: int
    taps: int
    channels: int
    bytes_moved: int
    residuals: int  # tensors that the epilogue reads
    operations: int
    spare_outputs: int = 0  # how many more the largest run has
    spare_channels: int = 0


def sizes_of(product: Product, dtype: DType, target: Target, is_persistent: bool) -> ProductSizes:
    node = product.node
    residuals = sum(load.tensor.data is None for load in memory_loads(node.value))
    (groups, rows, columns), channels = product.typical_sizes, max(1, typical(product.channel_count))
    return ProductSizes(
        target, is_persistent, dtype, groups, rows, columns, product.taps, channels, bytes_moved(node),
        residuals, node.weight, node.output.size - groups * rows * columns, product.channels - channels,
    )  # fmt: skip


def bytes_moved(node: Node) -> int:
    return sum(tensor.typical_bytes for tensor in (*node.inputs, node.output))


class GpuGrid:
    """A product's tiles of `rows` by `columns`, each for one of the `splits` shares of its sums."""

    def __init__(self, sizes: ProductSizes, rows: int, columns: int, splits: int = 1) -> None:
        self._sizes, self.groups = sizes, sizes.groups
        self.rows, self.columns, self.splits = rows, columns, splits
        self.row_tiles, self.column_tiles = ceil_div(sizes.rows, rows), ceil_div(sizes.columns, columns)
        self.tiles = self.row_tiles * self.column_tiles * sizes.groups * splits
        self.per_unit = ceil_div(self.tiles, sizes.target.compute_units)
        self.filled = sizes.columns / (self.column_tiles * columns)  # columns past the end cost no traffic

    def launches(self) -> dict[str, float]:
        shares = self.splits * self.groups * self._sizes.rows * self._sizes.columns
        return {"launch": 1, "second_launch": 1, "share": shares} if self.splits > 1 else {"launch": 1}

    def epilogue(self, filled: float = 1) -> dict[str, float]:
        count, sizes = self.per_unit * self.rows * self.columns * filled, self._sizes
        return {"output": count, "residual": count * sizes.residuals, "operation": count * sizes.operations}

    def turns(self) -> dict[str, float]:
        """In a persistent kernel a unit's tiles follow one another, and each waits for memory by itself."""
        return {"turn": (self.per_unit - 1) * self._sizes.is_persistent}


def priced(
    template: str,
    sizes: ProductSizes,
    tiles: Callable[[ProductSizes], Iterable[Tiling]],
    workload: Callable[[ProductSizes, Tiling], Workload],
    build: Callable[[Tiling], list[Kernel]],
) -> Iterator[Candidate]:
    estimates = _estimates(template, sizes, tiles, workload)
    return candidates_of(template, estimates, build, partial(workload, sizes))


@lru_cache(maxsize=512)  # networks repeat their layers
def _estimates(
    template: str, sizes: ProductSizes, tiles: Callable[..., Iterable[Any]], workload: Callable[..., Workload]
) -> list[tuple[float, Any]]:
    prices = PRICES[price_list(template, sizes.dtype)]
    return [(workload(sizes, tile).seconds(prices), tile) for tile in tiles(sizes)]
