"""What a launch takes of the resources that a target bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import round_up
from cldnnc.errors import CompileError

_ARGUMENT_BYTES = 16  # a pointer and an offset
_LOCAL_WORD_BYTES = 16


@dataclass(frozen=True)
class Footprint:
    group_size: int
    arguments: int
    local_bytes: int = 0
    constant_bytes: int = 0

    @staticmethod
    def of(kernel: Kernel) -> Footprint:
        # A user's kernel may ask more than the target guarantees. The plan's needs then say so.
        group_size = 1 if kernel.custom_launch else kernel.group_size
        local_bytes = round_up(kernel.local_bytes, _LOCAL_WORD_BYTES)
        return Footprint(group_size, len(kernel.arguments), local_bytes)

    def fits(self, target: Target) -> bool:
        return not any(self._excesses(target))

    def require_fit(self, target: Target, layers: Sequence[str]) -> None:
        if excess := "; ".join(self._excesses(target)):
            raise CompileError(f"the kernel of {', '.join(map(repr, layers[-3:]))} needs {excess}")

    def _excesses(self, target: Target) -> Iterator[str]:
        for what, needed, most in (
            ("work-items in a group", self.group_size, target.group_size),
            ("tensors as arguments", self.arguments, target.argument_bytes // _ARGUMENT_BYTES),
            ("bytes of local memory", self.local_bytes, target.local_memory),
            ("bytes of constant memory", self.constant_bytes, target.constant_memory),
        ):
            if needed > most:
                yield f"{needed:,} {what}, but the target {target.name} guarantees only {most:,}"
