"""Which of a bundle's targets a device can run, and in what order to try them."""

from collections.abc import Iterator, Sequence
from math import inf

from .devices import Device
from .errors import DeviceError
from .format import Contents, Needs, Plan

Target = list[Plan]  # the plans compiled for one target, one for each set of input shapes


def choose(contents: Contents, devices: Sequence[Device]) -> tuple[Device, list[Target]]:
    """The first device that the bundle was made for, else the first that can run it, and its targets."""
    targets: dict[str, Target] = {}
    for plan in contents.plans:
        targets.setdefault(plan.target, []).append(plan)
    choices, listing = [], ""
    for device in devices:
        for name, plans in targets.items():
            if lacks := dict.fromkeys(lack for plan in plans for lack in unmet(plan.needs, device)):
                listing += f"\n  target {name!r} on {device}: {'; '.join(lacks)}"
            else:
                choices.append((device, plans))
    if not choices:
        if any(device.has_64_bit_integers for device in devices):
            listing += "\nA bundle for --target generic runs anywhere"
        raise DeviceError(f"no target of this bundle can run here:{listing}")
    widths = {plan.needs.vector_width for plan in contents.plans}
    choices.sort(key=lambda choice: _is_second_best(choice[1][0].needs, choice[0], widths))
    best = choices[0][0]
    return best, [plans for device, plans in choices if device is best]


def _is_second_best(needs: Needs, device: Device, widths: set[int]) -> bool:
    is_other_width = needs.vector_width not in (0, device.vector_width)
    return needs.prefers not in ("any", device.kind) or (is_other_width and device.vector_width in widths)


def unmet(needs: Needs, device: Device) -> Iterator[str]:
    if not device.has_64_bit_integers:
        yield "needs 64-bit integers (cles_khr_int64), which this embedded-profile device lacks"
    for name in sorted(set(needs.extensions) - device.extensions):
        yield f"needs the extension {name!r}, which the device lacks"
    if needs.work_group_size > device.max_work_group_size:
        yield f"needs work-groups of {needs.work_group_size}, has {device.max_work_group_size}"
    if needs.compute_capability is not None:
        (low, high), has = needs.compute_capability, device.compute_capability
        if has is None or not low <= has <= high:
            actual = "is not on NVIDIA's driver" if has is None else f"has {has / 10}"
            yield f"needs NVIDIA compute capability {low / 10} to {high / 10}, the device {actual}"
        # PTX ISA 8.0 brought wgmma, and 7.5 the form of cp.async that may skip its source.
        elif (device.nvidia_release or inf) < (least := 525 if low >= 90 else 495):
            yield f"needs NVIDIA's driver {least} or later, has {device.nvidia_release}"
    # NVIDIA reports less local memory than kernels can declare, so there the build decides.
    elif needs.local_memory > device.local_memory:
        yield f"needs {needs.local_memory} bytes of local memory, has {device.local_memory}"
