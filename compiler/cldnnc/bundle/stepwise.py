"""A bundle without its persistent kernels, in which each fused group can be timed and stopped after."""

from collections.abc import Iterator
from dataclasses import replace

from cldnnc.backend.plan.regions import regions_among
from cldnnrt.format import Contents, Launch, Plan


def stepwise(contents: Contents, joined: int = 0) -> Contents:
    """Each plan keeps its own launches for its first `joined` kernels, and has one for each of the others."""
    programs = list(contents.programs)

    def launches(plan: Plan) -> Iterator[Launch]:
        left = joined
        for launch in plan.launches:
            kernels = int(launch.parameters["kernels"]) if launch.template == "persistent" else 1
            if left >= kernels:
                yield launch
            elif left > 0:
                whole = programs[launch.program]
                programs.append(replace(whole, options=f"{whole.options} -DFIRST_LAYERS={left}"))
                yield replace(launch, program=len(programs) - 1, parameters={"kernels": left})
            left -= kernels
        yield from plan.steps[joined:]

    def divided(plan: Plan) -> Plan:
        own = tuple(launches(plan))
        return replace(plan, launches=own, regions=regions_among(plan.regions, own))

    plans = tuple(map(divided, contents.plans))
    return replace(contents, plans=plans, programs=tuple(programs))
