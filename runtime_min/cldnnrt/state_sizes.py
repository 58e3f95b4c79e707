"""Whether a plan can go on from the sizes that a model's state has, and what they are after its run."""

from collections.abc import Sequence

from .errors import DeviceError
from .format import Plan, Range

Held = Sequence[int | None]  # for each of a plan's `state_sizes`; None until a run's inputs give it


def initial_sizes(plan: Plan) -> Held:
    return [each.initial for each in plan.state_sizes]


def sizes_at(plan: Plan, extents: Sequence[int]) -> list[int]:
    """Those that a run with these extents starts from."""
    return [each.fixed if each.extent is None else extents[each.extent] for each in plan.state_sizes]


def sizes_after(plan: Plan, extents: Sequence[int]) -> list[int]:
    sizes = sizes_at(plan, extents)
    for number, each in enumerate(plan.state_sizes):
        if each.next is not None:
            sizes[number] = extents[each.next]
            if not each.low <= sizes[number] <= each.high:
                raise DeviceError(f"the device computed the size {sizes[number]} for the state")
    return sizes


def add_state_sizes(plan: Plan, held: Held, dims: dict[str, int]) -> str | None:
    """Completes `dims`, which are those of the inputs, or says why the plan cannot run."""
    for each, size in zip(plan.state_sizes, held, strict=True):
        if each.extent is None:
            if size is not None and size != each.fixed:
                return _differs(each.name, size, each.fixed)
            continue
        own = plan.ranges[each.extent]
        if size is None:
            dims.setdefault(own.name, own.low)
        elif size > own.high:
            return f"the state is full: {own.name!r} is {size}, and a run starts from at most {own.high}"
        elif size < own.low:
            return f"{own.name!r} is {size} in the state, outside the range {own.low}..{own.high}"
        elif dims.setdefault(own.name, size) != size:
            return _differs(own.name, size, dims[own.name])
    for own in plan.ranges:
        if own.terms is not None:
            total = own.plus + sum(dims[plan.ranges[at].name] for at in own.terms)
            if total > own.high:
                return f"the state is full: {_sum_text(plan, own, dims)} is over its largest size, {own.high}"
            if dims.setdefault(own.name, total) != total:
                name = next(x for x, port in plan.inputs.items() if plan.ranges.index(own) in port.extents)
                return (
                    f"input {name!r} does not fit the state: its {own.name!r} is {dims[own.name]}, "
                    f"but must be {_sum_text(plan, own, dims)}"
                )
    return None


def _differs(name: str, held: int, given: int) -> str:
    return f"{name!r} is {held} in the state, but {given} for these inputs; reset the model to start again"


def _sum_text(plan: Plan, own: Range, dims: dict[str, int]) -> str:
    names = [plan.ranges[at].name for at in own.terms or ()]
    parts = [*(f"{dims[name]} ({name!r})" for name in names), *[str(own.plus)] * bool(own.plus)]
    return f"{' + '.join(parts)} = {own.plus + sum(map(dims.__getitem__, names))}"
