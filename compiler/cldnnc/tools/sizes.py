"""The sizes at which a tool runs a plan that has ranges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cldnnc.api.arguments import require_known
from cldnnc.common.text import plan_name
from cldnnc.ir.dtypes import Shape
from cldnnrt import InputError
from cldnnrt.format import DTYPES, Plan, Range
from cldnnrt.inputs import describe_shape, select
from cldnnrt.state_sizes import initial_sizes, sizes_at

Sizes = dict[str, int]  # by the names of a plan's ranges


@dataclass(frozen=True)
class Wanted:
    """What a user asks for, of dimensions and of inputs. Other ranges take their typical size."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)

    def among(self, plans: Sequence[Plan]) -> list[tuple[Plan, Sizes]]:
        """Each plan that a run would take at such sizes."""
        require_known("dimension", self.dims, (name for plan in plans for name in plan.sizes))
        require_known("input", self.shapes, plans[0].inputs)
        found = []
        for plan in plans:
            taken = (sizes for sizes in self._choices(plan, plans) if is_taken(plan, sizes, plans))
            if (sizes := next(taken, None)) is not None:
                found.append((plan, sizes))
        if not found:
            raise _misfit(self, plans)
        return found

    def _choices(self, plan: Plan, plans: Sequence[Plan]) -> Iterator[Sizes]:
        """The later ones are for where another plan serves the typical sizes."""
        asked = dict(self.dims)
        for name, shape in self.shapes.items():
            for slot, size in zip(plan.inputs[name].extents, shape, strict=False):
                if slot is not None:
                    asked.setdefault(plan.ranges[slot].name, size)
        if any(asked.get(name, size) != size for name, size in plan.dims.items()):
            return
        choices = [[x.typical for x in plan.ranges], *([x.high - n for x in plan.ranges] for n in (0, 1))]
        if asked:  # the first of a range's tiers has the typical sizes that the user gave
            first = next(other for other in plans if _bounds(other) == _bounds(plan))
            choices = [[each.typical for each in first.ranges]]
        for others in [*(_one_step(plan, each) for each in choices[:1]), *choices]:
            sizes = {x.name: asked.get(x.name, size) for x, size in zip(plan.ranges, others, strict=True)}
            for own in (each for each in plan.ranges if each.terms is not None):
                sizes[own.name] = own.plus + sum(sizes[plan.ranges[at].name] for at in own.terms or ())
            shapes = shapes_at(plan, sizes)
            is_inside = all(each.low <= sizes[each.name] <= each.high for each in plan.ranges)
            if is_inside and all(shapes[name] == shape for name, shape in self.shapes.items()):
                yield sizes


def _held_ranges(plan: Plan) -> list[Range]:
    return [plan.ranges[x.extent] for x in plan.state_sizes if x.extent is not None and x.initial is not None]


def _one_step(plan: Plan, sizes: Sequence[int]) -> list[int]:
    """With as few new positions for a cache as the plan takes."""
    held = {each.extent for each in plan.state_sizes}
    added = {at for each in plan.ranges for at in each.terms or ()} - held
    return [max(plan.ranges[at].low, 1) if at in added else size for at, size in enumerate(sizes)]


def _bounds(plan: Plan) -> object:
    return plan.dims, [(each.name, each.low, each.high) for each in plan.ranges]


def shapes_at(plan: Plan, sizes: Sizes) -> dict[str, Shape]:
    """Of its inputs and of its state."""
    extents = [sizes.get(each.name, each.typical) for each in plan.ranges]
    state = {name: tensor.shape_at(sizes_at(plan, extents)) for name, tensor in plan.carried.items()}
    return {name: port.shape_at(extents) for name, port in plan.inputs.items()} | state


def type_of(plan: Plan, name: str) -> np.dtype[Any]:
    return DTYPES[(plan.inputs.get(name) or plan.carried[name]).data_type]


def select_with_state(plans: Sequence[Plan], arrays: Mapping[str, Any]) -> tuple[int, dict[str, Any], Sizes]:
    """As the runtime's `select`, for arrays among which may be the state that the run starts from."""
    first, held = plans[0], list(initial_sizes(plans[0]))
    for name in arrays.keys() & first.carried.keys():
        for at, size in zip(first.carried[name].sizes, np.shape(arrays[name]), strict=False):
            if at is not None:
                held[at] = size
    return select(plans, {name: x for name, x in arrays.items() if name not in first.carried}, held)


def is_taken(plan: Plan, sizes: Sizes, plans: Sequence[Plan]) -> bool:
    """Whether a run at these sizes takes this plan, and not a narrower one or another tier."""
    shapes = shapes_at(plan, sizes).items()
    shaped = {name: np.broadcast_to(np.zeros((), type_of(plan, name)), shape) for name, shape in shapes}
    return not plan.ranges or plans[select_with_state(plans, shaped)[0]] is plan


def sizes_of(plan: Plan, inputs: Mapping[str, object]) -> Sizes:
    found = select_with_state([plan], inputs)[2] if plan.ranges else {}
    return {each.name: found[each.name] for each in plan.ranges}


def at_sizes(sizes: Sizes) -> str:
    """To follow a plan's name."""
    return f" {plan_name('at', sizes)}" if sizes else ""


def _misfit(wanted: Wanted, plans: Sequence[Plan]) -> InputError:
    shapes = {name: "x".join(map(str, shape)) for name, shape in wanted.shapes.items()}
    lines = [f"no plan takes {plan_name('', {**wanted.dims, **shapes})}; the model is compiled for:"]
    for plan in plans:
        lines.append(
            "  "
            + ", ".join(f"{name!r} {describe_shape(x, plan)}" for name, x in plan.inputs.items())
            + "".join(f", and state with {x.name!r} in {x.low}..{x.high}" for x in _held_ranges(plan))
        )
    return InputError("\n".join(dict.fromkeys(lines)))
