"""Checks that every index, offset and size in a bundle is in range, before anything is allocated."""

from math import prod

from .errors import BundleError
from .format import Contents, Golden, Launch, Plan, Port

# The numpy type of each element type; the number is its size in bytes.
NUMPY_TYPES = {
    "bool": "b1",
    **{f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": f"f{size}" for size in (2, 4, 8)},
}
MAX_RANK = 32
MAX_COUNT = 1 << 40  # of bytes in an arena, elements in a tensor and work-items in a launch
MAX_ARENA_SLACK = 1 << 20
MAX_ZEROED_STATE = 1 << 30


def byte_size(shape: tuple[int, ...], data_type: str) -> int:
    return prod(shape) * int(NUMPY_TYPES[data_type][1])


def check(contents: Contents) -> None:
    """Raises BundleError, naming the first thing that is out of range."""
    _require(len(contents.plans) > 0, "it has no plan")
    for number, plan in enumerate(contents.plans):
        try:
            _check_plan(plan, contents)
        except BundleError as error:
            raise BundleError(f"plan {number}: {error}") from None
        first = contents.plans[0]
        same_names = list(plan.inputs) == list(first.inputs) and list(plan.outputs) == list(first.outputs)
        _require(same_names, f"plan {number} names other inputs or outputs than plan 0")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise BundleError(fault)


def _check_plan(plan: Plan, contents: Contents) -> None:
    blob_sizes = [blob.nbytes for blob in contents.blobs]
    end = max((block.offset + block.size for block in plan.blocks), default=0)
    _require(end <= plan.arena_bytes, "a block ends outside the arena")
    _require(
        plan.arena_bytes <= min(end + MAX_ARENA_SLACK, MAX_COUNT), "the arena is too large for its blocks"
    )
    for state in plan.states:
        if state.initial is None:
            _require(state.size <= MAX_ZEROED_STATE, f"state {state.name!r} is over 1 GiB")
        else:
            _require(
                _has_size(blob_sizes, state.initial, state.size), f"state {state.name!r} has a wrong blob"
            )
    sizes = {
        "arena": [block.size for block in plan.blocks],
        "state": [state.size for state in plan.states],
        "weight": blob_sizes,
    }
    _require(plan.status is None or _holds(sizes["state"], plan.status, 4), "the status is in no state")
    for name, port in (*plan.inputs.items(), *plan.outputs.items()):
        _require(_port_fits(port, sizes["arena"], len(plan.launches)), f"{name!r} does not fit its block")
    for number, launch in enumerate((*plan.launches, *plan.stepwise)):
        _require(launch.program < len(contents.programs), f"launch {number} names a missing program")
        _require(launch.kernel.isidentifier(), f"launch {number} names no kernel")
        _require(_has_valid_range(launch), f"launch {number} has impossible work sizes")
        inside = all(_holds(sizes[place.space], place.index, place.offset) for place in launch.arguments)
        _require(inside, f"launch {number} has an argument outside its memory")
    for number, group in enumerate(plan.groups):
        launches_exist = group.first_launch <= group.end_launch <= len(plan.stepwise or plan.launches)
        block_exists = group.result is None or group.result.block < len(plan.blocks)
        _require(launches_exist and block_exists, f"group {number} names a missing launch or block")
    if plan.golden is not None:
        _require(_golden_fits(plan.golden, plan, blob_sizes), "the goldens do not fit the inputs and outputs")


def _holds(sizes: list[int], index: int, size: int) -> bool:
    return index < len(sizes) and size <= sizes[index]


def _has_size(sizes: list[int], index: int, size: int) -> bool:
    return index < len(sizes) and size == sizes[index]


def _is_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) <= MAX_RANK and prod(max(size, 1) for size in shape) <= MAX_COUNT


def _port_fits(port: Port, block_sizes: list[int], launch_count: int) -> bool:
    formatted, length = port.formatted, port.length
    return (
        port.data_type in NUMPY_TYPES
        and _is_shape(port.shape)
        and _holds(block_sizes, port.block, byte_size(port.shape, port.data_type))
        and len(port.padded_dims) in (0, len(port.shape))
        and (formatted is None or (formatted.block < len(block_sizes) and formatted.launch < launch_count))
        and (length is None or (length.axis < len(port.shape) and _holds(block_sizes, length.block, 8)))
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


def _golden_fits(golden: Golden, plan: Plan, blob_sizes: list[int]) -> bool:
    if golden.inputs.keys() != plan.inputs.keys() or not golden.outputs.keys() <= plan.outputs.keys():
        return False
    return all(
        _has_size(blob_sizes, golden.inputs[name], byte_size(port.shape, port.data_type))
        for name, port in plan.inputs.items()
    ) and all(
        _is_shape(expected.shape)
        and _has_size(blob_sizes, expected.blob, byte_size(expected.shape, plan.outputs[name].data_type))
        for name, expected in golden.outputs.items()
    )
