"""A product's tiles as the templates see them. `costs.GpuGrid` has those of a typical run."""

from cldnnc.backend.codegen.kernel import KernelBuilder
from cldnnc.backend.kernels.products import Product
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import sizes as sz


class TileGrid:
    """Tiles of `rows` by `columns`, each for one of the `splits` shares of its sums."""

    def __init__(
        self, product: Product, builder: KernelBuilder, rows: int, columns: int, splits: int = 1
    ) -> None:
        self.rows, self.columns, self.splits, self.groups = rows, columns, splits, product.groups
        self.row_tiles, self.column_tiles = ceil_div(product.rows, rows), ceil_div(product.columns, columns)
        across = sz.ceiling(product.column_count, columns)
        down = sz.ceiling(product.row_count, rows)
        self.tiles = across * down * product.group_count * splits
        # The rest count what a run has, without gaps.
        self.row_count, self.group_count = (
            builder.bound(product.row_count),
            builder.bound(product.group_count),
        )
        self.across, self.down = builder.bound(across), builder.bound(down)
        self.per_group = builder.bound(across * down)
        self.per_split = builder.bound(across * down * product.group_count)
        self.tile_count = builder.bound(self.tiles)
