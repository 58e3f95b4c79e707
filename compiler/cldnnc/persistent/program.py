"""Renders one persistent kernel from the tile functions of its members."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cldnnc.codegen.code import Kernel
from cldnnc.codegen.programs import kernel_name, render_program
from cldnnc.ir.expr import Tensor
from cldnnc.memory.arena import Arena
from cldnnc.persistent.segments import Member, waits
from cldnnc.targets import Target
from cldnnrt.format import Program

KERNEL_NAME = "persistent_run"
# A poll takes about half a microsecond, and no ticket a millisecond.
_MAX_POLLS = 1 << 20
_COUNTER_SPACING = 32  # a cache line each, so that polling one does not slow the next


@dataclass(frozen=True)
class Layer:
    """A member as the wrapper sees it. Each of its tickets stands for every `tickets`-th tile."""

    number: int
    function: str
    first_ticket: int
    tickets: int
    tiles: int
    waits: list[int]
    tensors: list[int]


@dataclass(frozen=True)
class Persistent:
    program: Program
    tensors: list[Tensor]  # its arguments, after the counters and the status word
    counters: int
    groups: int


def persistent_kernel(members: Sequence[Member], arena: Arena, target: Target) -> Persistent:
    names: dict[str, str] = {}
    kernels: dict[str, Kernel] = {}
    tensors: dict[Tensor, int] = {}
    layers: list[Layer] = []
    drawn = 0
    for member, awaited in zip(members, waits(members, arena), strict=True):
        kernel = member.kernel
        name = names.setdefault(kernel.source, kernel_name(len(names), member.work.node.layers))
        kernels[name] = kernel
        numbers = [tensors.setdefault(argument.tensor, len(tensors)) for argument in kernel.arguments]
        tickets = min(kernel.tiles, target.compute_units)
        layers.append(Layer(len(layers), name, drawn, tickets, kernel.tiles, awaited, numbers))
        drawn += tickets
    program = render_program(
        "persistent",
        kernels,
        target,
        name=KERNEL_NAME,
        layers=layers,
        tickets=drawn,
        tensor_count=len(tensors),
        spacing=_COUNTER_SPACING,
        max_polls=_MAX_POLLS,
    )
    return Persistent(
        program, list(tensors), (len(layers) + 2) * _COUNTER_SPACING, min(drawn, target.compute_units)
    )
