"""Which of a bundle's targets a device can run, and in what order to try them."""

from collections.abc import Iterator, Sequence
from math import inf

from .device import Device
from .devices import DRIVER_ADVICE, Search
from .errors import DeviceError
from .format import Contents, Image, Needs, Plan
from .native.processor import processor

Target = list[Plan]  # the plans compiled for one target, one for each set of input shapes
Choice = tuple[Device, Target]


def choices(contents: Contents, search: Search, only: Device | None = None) -> Iterator[Choice]:
    """Best first, perhaps with repeats. OpenCL is opened only once a plan wants it.

    With `only`, the processor is the one other device that may be taken, natively or through a driver.
    """
    is_native = [bool(plan.images) for plan in contents.plans]
    if all(is_native) and search.allows_processor:
        yield from choose(contents, [processor()])
        return
    if search.given or search.wants_processor:
        yield from _fitting(contents, [search.given or processor()])
    devices = search.devices()
    if only:
        devices = [
            each for each in devices if each is only or each.is_native or each.kind == only.kind == "cpu"
        ]
    yield from choose(contents, devices)


def choose(contents: Contents, devices: Sequence[Device]) -> list[Choice]:
    """The targets of the first device that the bundle was made for, else of the first that can run it.

    Native targets stand in for a GPU's, and a CPU's driver for them.
    """
    if not (fitting := _fitting(contents, devices)):
        raise DeviceError(f"no target of this bundle can run here:{_reasons(contents, devices)}")
    best = fitting[0][0]
    own = [(device, plans) for device, plans in fitting if device is best]
    if best.is_native:
        return own + [
            (device, plans) for device, plans in fitting if device.kind == "cpu" and device is not best
        ]
    return own + [(device, plans) for device, plans in fitting if device.is_native]


def _by_name(contents: Contents) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    for plan in contents.plans:
        targets.setdefault(plan.target, []).append(plan)
    return targets


def _fitting(contents: Contents, devices: Sequence[Device]) -> list[Choice]:
    targets, widths = _by_name(contents).values(), {plan.needs.vector_width for plan in contents.plans}
    fitting = [(device, plans) for device in devices for plans in targets if not _lacks(plans, device)]
    return sorted(fitting, key=lambda choice: _rank(choice[1][0].needs, choice[0], widths))


def _rank(needs: Needs, device: Device, widths: set[int]) -> int:
    """A GPU, the processor, any other device, and last a device with a target that was made for another."""
    is_other_width = needs.vector_width not in (0, device.vector_width) and device.vector_width in widths
    if needs.prefers not in ("any", device.kind):
        return 3
    if device.is_native:
        return int(is_other_width)
    return 3 if is_other_width else 2 * (device.kind != "gpu")


def _reasons(contents: Contents, devices: Sequence[Device]) -> str:
    lines, has_driver = [], not all(device.is_native for device in devices)
    for device in devices:
        for name, plans in _by_name(contents).items():
            if not (has_driver and device.is_native and not plans[0].images):
                lines.append(f"target {name!r} on {device}: {'; '.join(_lacks(plans, device))}")
    text = "".join(f"\n  {line}" for line in lines)
    if not has_driver and not all(plan.images for plan in contents.plans):
        text += f"\nNo OpenCL device was found. {DRIVER_ADVICE}"
    if any(device.has_64_bit_integers for device in devices):
        text += "\nA bundle for --target portable runs anywhere"
    return text


def _lacks(plans: Target, device: Device) -> list[str]:
    return list(dict.fromkeys(lack for plan in plans for lack in _plan_lacks(plan, device)))


def _plan_lacks(plan: Plan, device: Device) -> Iterator[str]:
    if not plan.images:
        yield from ["needs an OpenCL driver"] if device.is_native else unmet(plan.needs, device)
    elif not device.is_native:
        yield "is machine code for a CPU"
    elif not image_for(plan, device):
        least = plan.images[-1]
        if least.architecture != device.architecture:
            yield f"is machine code for {least.architecture!r}, and the processor is {device.architecture}"
        else:
            yield f"needs {sorted(set(least.features) - device.features)}, which the processor lacks"


def image_for(plan: Plan, device: Device) -> Image | None:
    own = (image for image in plan.images if image.architecture == device.architecture)
    return next((image for image in own if device.features.issuperset(image.features)), None)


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
