"""The sizes at which a tool runs a plan that has ranges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cldnnc.api.arguments import require_known
from cldnnc.common.text import plan_name
from cldnnc.ir.dtypes import Shape
from cldnnrt import InputError
from cldnnrt.format import DTYPES, Plan
from cldnnrt.inputs import describe_shape, select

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
        for others in choices:
            sizes = {x.name: asked.get(x.name, size) for x, size in zip(plan.ranges, others, strict=True)}
            shapes = shapes_at(plan, sizes)
            is_inside = all(each.low <= sizes[each.name] <= each.high for each in plan.ranges)
            if is_inside and all(shapes[name] == shape for name, shape in self.shapes.items()):
                yield sizes


def _bounds(plan: Plan) -> object:
    return plan.dims, [(each.name, each.low, each.high) for each in plan.ranges]


def shapes_at(plan: Plan, sizes: Sizes) -> dict[str, Shape]:
    extents = [sizes.get(each.name, each.typical) for each in plan.ranges]
    return {name: port.shape_at(extents) for name, port in plan.inputs.items()}


def is_taken(plan: Plan, sizes: Sizes, plans: Sequence[Plan]) -> bool:
    """Whether a run at these sizes takes this plan, and not a narrower one or another tier."""
    zeros = {name: np.zeros((), DTYPES[port.data_type]) for name, port in plan.inputs.items()}
    shaped = {name: np.broadcast_to(zeros[name], shape) for name, shape in shapes_at(plan, sizes).items()}
    return not plan.ranges or plans[select(plans, shaped)[0]] is plan


def sizes_of(plan: Plan, inputs: Mapping[str, object]) -> Sizes:
    found = select([plan], inputs)[2] if plan.ranges else {}
    return {each.name: found[each.name] for each in plan.ranges}


def at_sizes(sizes: Sizes) -> str:
    """To follow a plan's name."""
    return f" {plan_name('at', sizes)}" if sizes else ""


def _misfit(wanted: Wanted, plans: Sequence[Plan]) -> InputError:
    shapes = {name: "x".join(map(str, shape)) for name, shape in wanted.shapes.items()}
    lines = [f"no plan takes {plan_name('', {**wanted.dims, **shapes})}; the model is compiled for:"]
    for plan in plans:
        lines.append(
            "  " + ", ".join(f"{name!r} {describe_shape(x, plan)}" for name, x in plan.inputs.items())
        )
    return InputError("\n".join(dict.fromkeys(lines)))
