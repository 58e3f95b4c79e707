"""Lets a launch on a GPU start where the last pass over its source ended, which the cache still holds."""

from collections.abc import Iterable, Iterator

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.targets import Target
from cldnnc.ir.expr import Tensor

_LARGE_BYTES = 4 << 20  # smaller tensors stay in the cache whole


def runs_backwards(kernels: Iterable[Kernel], target: Target) -> Iterator[bool]:
    last_passes: dict[Tensor, bool] = {}
    for kernel in kernels:
        tensors = [item.tensor for item in kernel.arguments if item.tensor.data is None]
        largest = max(filter(last_passes.__contains__, tensors), key=lambda item: item.nbytes, default=None)
        can_turn = target.kind == "gpu" and not kernel.custom_launch
        backwards = (
            can_turn and largest is not None and largest.nbytes >= _LARGE_BYTES and not last_passes[largest]
        )
        last_passes.update(dict.fromkeys(tensors, backwards))
        yield backwards
