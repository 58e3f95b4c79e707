"""A kernel as the bundle launches it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from cldnnc.backend.codegen.kernel import Kernel
from cldnnc.backend.codegen.programs import EntryPoint
from cldnnc.backend.plan.pool import Pool
from cldnnc.ir.expr import Tensor
from cldnnrt.format import Launch, Place, Program


def launch_of(
    kernel: Kernel,
    programs: Mapping[str, EntryPoint],
    pool: Pool,
    place_of: Callable[[Tensor], Place],
    backwards: bool = False,
) -> Launch:
    if custom := kernel.custom_launch:
        entry = EntryPoint(Program(kernel.source + "\n", custom.options), custom.name)
        global_size, local_size = custom.global_size, custom.local_size
    else:
        entry = programs[kernel.source]
        further = (1,) if backwards else ()
        local_size = (kernel.group_size, *further)
        global_size = ((kernel.groups or kernel.tiles) * kernel.group_size, *further)
    places = ((place_of(argument.tensor), argument.offset) for argument in kernel.arguments)
    return Launch(
        pool.program(entry.program),
        entry.name,
        global_size,
        local_size,
        tuple(replace(place, offset=place.offset + offset) for place, offset in places),
        kernel.template,
        kernel.parameters,
        kernel.most_groups,
        entry.source_range,
    )
