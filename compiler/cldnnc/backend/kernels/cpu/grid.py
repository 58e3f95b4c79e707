"""Tiles that any number of cores can share evenly, as `tiles/cpu_tile.cl.j2` walks them.

The number of cores is not known at compile time. So a tile only bounds what a work-group holds in its caches:
the runtime may launch a work-group for each core instead, and each takes an equal stretch of the tiles.
"""

from dataclasses import dataclass, replace
from typing import Any

from cldnnc.backend.codegen.body import INT_MAX
from cldnnc.backend.codegen.kernel import Kernel, KernelBuilder
from cldnnc.backend.options import Parameters
from cldnnc.common.arithmetic import ceil_div
from cldnnc.ir import sizes as sz
from cldnnc.ir.sizes import Size


@dataclass(frozen=True)
class TiledAxis:
    """`count` units in `tiles` even shares. The template gets its share as `first_NAME` and `end_NAME`."""

    name: str
    count: Size
    typical_tiles: int  # where the count varies, so do the tiles, and their length stays
    least: int = 1  # count that the tiles were chosen for

    @property
    def longest(self) -> int:
        usual = max(sz.typical(self.count), min(sz.highest(self.count), self.least), 1)
        return ceil_div(usual, self.typical_tiles)

    @property
    def tiles(self) -> Size:
        return self.typical_tiles if isinstance(self.count, int) else sz.ceiling(self.count, self.longest)


@dataclass(frozen=True)
class CpuGrid:
    """For each `group`, a rectangle of units. Tiles that follow each other differ along `inner`."""

    groups: Size
    inner: TiledAxis
    outer: TiledAxis = TiledAxis("whole", 1, 1)
    # A tile is divided along this axis first, which should be the one that repeats less work.
    divides_inner: bool = True

    @property
    def tiles(self) -> Size:
        return self.groups * self.outer.tiles * self.inner.tiles

    def longest(self, name: str) -> int:
        """The most units of that axis in one part, for which a template must have room."""
        return next(axis.longest for axis in (self.inner, self.outer) if axis.name == name)

    def kernel(
        self, builder: KernelBuilder, template: str, parameters: Parameters, **variables: Any
    ) -> Kernel:
        whole = (self.groups, self.outer.count, self.inner.count)
        units = sz.minimum(
            self.tiles * self.outer.longest * self.inner.longest if sz.is_fixed(whole) else sz.product(whole),
            INT_MAX,
        )
        kernel = builder.finish(
            template,
            tiles=self.tiles,
            units=units,
            group_size=1,
            parameters=parameters,
            grid=self,
            **variables,
        )
        return replace(kernel, most_groups=sz.highest(units))


def product_grid(
    groups: Size, strips: TiledAxis, panels: TiledAxis, shares_weights: bool, *, divides_rows: bool
) -> CpuGrid:
    """With `shares_weights`, tiles that follow each other take the same panels."""
    if shares_weights:
        return CpuGrid(groups, strips, panels, divides_inner=divides_rows)
    return CpuGrid(groups, panels, strips, divides_inner=not divides_rows)
