"""Says whether custom kernels run natively, and finds the targets for those that cannot."""

from collections.abc import Callable, Sequence

from cldnnc.backend.native.images import with_images
from cldnnc.backend.native.toolchain import NativeError
from cldnnc.backend.targets import TARGETS, Target
from cldnnc.common.log import log
from cldnnrt.format import Contents


def with_machine_code(build: Callable[[Sequence[Target]], Contents], targets: Sequence[Target]) -> Contents:
    contents = build(targets)
    native = [target for target in targets if target.instruction_sets]
    is_custom = any(launch.template == "custom" for plan in contents.plans for launch in plan.launches)
    if not native:
        return contents
    log.debug("building machine code")
    try:
        contents = with_images(contents, targets)
    except NativeError as error:
        if not is_custom:
            raise
        log.warning(
            "a custom kernel cannot run natively, so a CPU runs this model through an OpenCL driver, "
            "with generic in place of %s: %s", ", ".join(target.name for target in native), error,
        )  # fmt: skip
        return build([*dict.fromkeys([*(x for x in targets if x not in native), TARGETS["generic"]])])
    if is_custom:
        log.info("the custom kernels run natively on a CPU, with no driver")
    return contents
