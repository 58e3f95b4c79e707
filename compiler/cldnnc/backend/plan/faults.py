"""Numbers and words the faults that a plan's kernels can find in a run's data."""

import shlex
from collections.abc import Sequence

from cldnnc.backend.codegen.kernel import FaultSlot
from cldnnc.backend.kernels.dispatches import Dispatch
from cldnnc.ir.dtypes import HALF_MAX
from cldnnrt.format import Fault

_LISTED_LAYERS = 6


def faults_of(dispatches: Sequence[Dispatch]) -> dict[FaultSlot, Fault]:
    """The earliest comes last: the highest number wins, and later faults may only follow from it."""
    ordered = sorted(dispatches, key=lambda item: -item.position)
    return {
        slot: Fault(slot.kind, slot.message or _overflow(item.node.own_layers or (item.node.output.name,)))
        for item in ordered
        for slot in item.fault_slots
        if slot.kind
    }


def _overflow(layers: Sequence[str]) -> str:
    named = " + ".join(map(repr, layers[-_LISTED_LAYERS:]))
    option = shlex.quote(layers[-1]) if layers[-1].isprintable() else repr(layers[-1])
    return (
        f"layer {named} met a value beyond {HALF_MAX:g}, which overflows the half precision that the "
        f"compiler chose there; compile with --keep-f32 {option}, or with such an input as --golden"
    )
