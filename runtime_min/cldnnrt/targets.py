"""Which of a bundle's targets a device can run, and in what order to try them."""

from collections.abc import Sequence

from .devices import Device
from .errors import DeviceError
from .format import Contents, Needs, Plan

Target = list[Plan]  # the plans compiled for one target, one for each set of input shapes


def choose(contents: Contents, devices: Sequence[Device]) -> tuple[Device, list[Target]]:
    """The first device that the bundle was made for, else the first that can run it, and its targets."""
    targets: dict[str, Target] = {}
    for plan in contents.plans:
        targets.setdefault(plan.target, []).append(plan)
    choices = []
    for device in devices:
        runnable = [plans for plans in targets.values() if not _lacks(device, plans)]
        if runnable:
            choices.append((device, sorted(runnable, key=lambda plans: _is_second_best(device, plans))))
    if not choices:
        listing = "".join(
            f"\n  target {name!r} on {device}: {_lacks(device, plans)}"
            for name, plans in targets.items()
            for device in devices
        )
        raise DeviceError(
            f"no target of this bundle can run here:{listing}\nA bundle for --target generic runs anywhere"
        )
    return min(choices, key=lambda choice: _is_second_best(choice[0], choice[1][0]))


def _is_second_best(device: Device, plans: Target) -> bool:
    return plans[0].needs.prefers not in ("any", device.kind)


def _lacks(device: Device, plans: Target) -> str:
    return "; ".join(dict.fromkeys(lack for plan in plans for lack in _unmet(plan.needs, device)))


def _unmet(needs: Needs, device: Device) -> list[str]:
    unmet = [
        f"needs the extension {name!r}, which the device lacks"
        for name in needs.extensions
        if name not in device.extensions
    ]
    if needs.work_group_size > device.max_work_group_size:
        unmet.append(f"needs work-groups of {needs.work_group_size}, has {device.max_work_group_size}")
    if needs.compute_capability is not None:
        low, high = needs.compute_capability
        has = device.compute_capability
        if has is None or not low <= has <= high:
            actual = "is not on NVIDIA's driver" if has is None else f"has {has / 10}"
            unmet.append(f"needs NVIDIA compute capability {low / 10} to {high / 10}, the device {actual}")
    # NVIDIA reports less local memory than kernels can declare, so there the build decides.
    elif needs.local_memory > device.local_memory:
        unmet.append(f"needs {needs.local_memory} bytes of local memory, has {device.local_memory}")
    return unmet
