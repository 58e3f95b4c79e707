"""Checks that every index, offset and size in a bundle is in range, before anything is allocated."""

from collections.abc import Iterator
from math import prod

from .errors import BundleError
from .format import DTYPES, Contents, Launch, Plan, Port

MAX_RANK = 32
MAX_COUNT = 1 << 40  # of bytes in an arena, elements in a tensor and work-items in a launch
MAX_ARENA_SLACK = 1 << 20
MAX_ZEROED_STATE = 1 << 30

Sizes = dict[int, int]  # of blocks, states or blobs, by index


def byte_size(shape: tuple[int, ...], data_type: str) -> int:
    return prod(shape) * DTYPES[data_type].itemsize


def check(contents: Contents) -> None:
    """Raises BundleError, naming the first thing that is out of range."""
    if len({(tuple(plan.inputs), tuple(plan.outputs)) for plan in contents.plans}) != 1:
        raise BundleError("it has no plan, or its plans name different inputs or outputs")
    blobs = {index: blob.nbytes for index, blob in enumerate(contents.blobs)}
    for number, plan in enumerate(contents.plans):
        for holds, fault in _conditions(plan, blobs, len(contents.programs)):
            if not holds:
                raise BundleError(f"plan {number}: {fault}")


def _conditions(plan: Plan, blobs: Sizes, program_count: int) -> Iterator[tuple[bool, str]]:
    """Each may rely on those before it."""
    blocks = {index: block.size for index, block in enumerate(plan.blocks)}
    states = {index: state.size for index, state in enumerate(plan.states)}
    spaces = {"arena": blocks, "state": states, "weight": blobs}
    end = max((block.offset + block.size for block in plan.blocks), default=0)
    yield end <= plan.arena_bytes, "a block ends outside the arena"
    yield plan.arena_bytes <= min(end + MAX_ARENA_SLACK, MAX_COUNT), "the arena is too large for its blocks"
    for state in plan.states:
        if state.initial is None:
            yield state.size <= MAX_ZEROED_STATE, f"state {state.name!r} is over 1 GiB"
        else:
            yield blobs.get(state.initial) == state.size, f"state {state.name!r} has a wrong blob"
    if plan.status is not None:
        yield states.get(plan.status, -1) >= 4, "the status is in no state"
        yield plan.states[plan.status].name.startswith("#"), "the status is not in a kernel's own state"
    for name, port in (*plan.inputs.items(), *plan.outputs.items()):
        yield _port_fits(port, blocks, len(plan.launches)), f"{name!r} does not fit its block"
    for number, launch in enumerate((*plan.launches, *plan.stepwise)):
        yield launch.program < program_count, f"launch {number} names a missing program"
        yield launch.kernel.isidentifier(), f"launch {number} names no kernel"
        yield _has_valid_range(launch), f"launch {number} has impossible work sizes"
        inside = all(place.offset <= spaces[place.space].get(place.index, -1) for place in launch.arguments)
        yield inside, f"launch {number} has an argument outside its memory"
    for number, group in enumerate(plan.groups):
        launches_exist = group.first_launch <= group.end_launch <= len(plan.stepwise or plan.launches)
        yield launches_exist, f"group {number} names a missing launch"
        yield group.result is None or group.result.block in blocks, f"group {number} names a missing block"
    if golden := plan.golden:
        yield golden.inputs.keys() == plan.inputs.keys(), "the goldens name other inputs"
        yield golden.outputs.keys() <= plan.outputs.keys(), "the goldens name other outputs"
        tensors = [(golden.inputs[name], port.shape, port) for name, port in plan.inputs.items()]
        tensors += [(each.blob, each.shape, plan.outputs[name]) for name, each in golden.outputs.items()]
        for blob, shape, port in tensors:
            fits = _is_shape(shape) and blobs.get(blob) == byte_size(shape, port.data_type)
            yield fits, "a golden does not fit its blob"


def _is_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) <= MAX_RANK and prod(max(size, 1) for size in shape) <= MAX_COUNT


def _port_fits(port: Port, blocks: Sizes, launch_count: int) -> bool:
    formatted, length = port.formatted, port.length
    return (
        port.data_type in DTYPES
        and _is_shape(port.shape)
        and blocks.get(port.block, -1) >= byte_size(port.shape, port.data_type)
        and len(port.padded_dims) in (0, len(port.shape))
        and (formatted is None or (formatted.block in blocks and formatted.launch < launch_count))
        and (length is None or (length.axis < len(port.shape) and blocks.get(length.block, -1) >= 8))
    )


def _has_valid_range(launch: Launch) -> bool:
    whole, group = launch.global_size, launch.local_size
    return (
        1 <= len(whole) <= 3
        and 1 <= prod(whole) <= MAX_COUNT
        and len(group) in (0, len(whole))
        and (not launch.most_groups or (group == (1,) and whole[0] <= launch.most_groups <= MAX_COUNT))
        and all(part > 0 and size % part == 0 for size, part in zip(whole, group, strict=False))
    )
