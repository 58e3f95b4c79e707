"""The work of compilers that the quick suite leaves out. Tests marked `slow` or `thorough` get it all."""

from dataclasses import replace

import pytest

from cldnnc.backend.native import images
from cldnnrt.native.processor import processor
from cldnnrt.opencl.programs import Programs
from tests.support import pocl_header

# The tests whose subject a shortcut would change.
_ABOUT_IMAGES = ("tests/backend/native/test_custom.py", "tests/runtime/")
_ABOUT_DRIVERS = ("tests/runtime/",)
_ABOUT_KERNELS = ("tests/backend/kernels/",)
# The tests whose subject comes before the back end.
_ABOUT_GRAPHS = ("tests/frontends/", "tests/passes/", "tests/goldens/")
_ABOUT_REGIONS = "tests/frontends/onnx/test_control_flow.py"
_every_instruction_set, _build = images._instruction_sets, Programs._build
# Undone after each test.
settings = pytest.MonkeyPatch()


def take(item):
    if item.config.getoption("--thorough") or any(map(item.get_closest_marker, ("slow", "thorough"))):
        settings.setattr(Programs, "_build", _thorough_build)
        return
    if not item.nodeid.startswith(_ABOUT_IMAGES):
        settings.setattr(images, "_instruction_sets", _without_older_processors)
    if not item.nodeid.startswith(_ABOUT_DRIVERS):
        settings.setattr(Programs, "_build", _quick_build(optimises=item.nodeid.startswith(_ABOUT_KERNELS)))


def postpone_repeats_on_a_driver(items):
    """Marks as slow the `generic` runs of tests about graphs, which `auto` runs too.

    A runtime has its own paths for loops and branches, so each test of those keeps one case.
    """
    seen = set()
    for item in items:
        if item.get_closest_marker("repeat_on_a_driver") and item.nodeid.startswith(_ABOUT_GRAPHS):
            if item.function in seen or not item.nodeid.startswith(_ABOUT_REGIONS):
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


def _without_older_processors(target, targets):
    """Their code takes as long again to build, and would not run here."""
    sets, here = _every_instruction_set(target, targets), target.instruction_sets_for(processor())
    return sets[: sets.index(here[0]) + 1] if here and here[0] in sets else sets


def _thorough_build(programs, program):
    """PoCL 3's optimiser miscompiles some stand-ins for PTX, which no user's bundle has."""
    return (_quick_build(optimises=False) if _has_stand_ins(program) else _build)(programs, program)


def _has_stand_ins(program):
    return "#define STAND_IN" in program.source


def _quick_build(optimises):
    def build(programs, program):
        is_custom = program.source.startswith("#line")
        if is_custom or not (programs.is_pocl and pocl_header.is_used_by(programs._device)):
            return _build(programs, program)
        quick = pocl_header.trimmed(program)
        if not optimises or _has_stand_ins(program):
            # Not in POCL_EXTRA_BUILD_FLAGS, whose first value PoCL keeps for the rest of the process.
            quick = replace(quick, options=f"{quick.options} -cl-opt-disable")
        return _build(programs, quick)

    return build
