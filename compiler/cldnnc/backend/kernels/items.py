"""Partitions independent scalar items among work-items. `items.cl.j2` is the loop over them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cldnnc.backend.codegen.kernel import Kernel, KernelBuilder
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import ceil_div

# A CPU's work-item takes about this many operations, as long as enough tiles are left for all cores.
_CPU_WORK_PER_TILE = 1 << 12
_CPU_TILES_PER_UNIT = 4


@dataclass(frozen=True)
class ItemLoop:
    count: int
    steps: int  # items for each work-item
    group_size: int

    @staticmethod
    def partitioned(target: Target, count: int, work_per_item: int = 1) -> ItemLoop:
        most = count // (target.compute_units * _CPU_TILES_PER_UNIT) if target.kind == "cpu" else 1
        return ItemLoop(count, max(1, min(most, _CPU_WORK_PER_TILE // work_per_item)), target.group_size)

    @property
    def tiles(self) -> int:
        return ceil_div(self.count, self.steps * self.group_size)

    def kernel(self, builder: KernelBuilder, template: str, **variables: Any) -> Kernel:
        return builder.finish(template, tiles=self.tiles, group_size=self.group_size, items=self, **variables)
