"""The builds that the quick suite leaves out. Tests marked `slow` or `thorough` get them all."""

import pytest

from cldnnc.backend.native import images
from cldnnrt.native.processor import processor

# Folders whose subject is machine code, or the choice among a plan's images.
_ABOUT_IMAGES = ("tests/backend/native/", "tests/runtime/")
_every_instruction_set = images._instruction_sets
# Undone after each test.
settings = pytest.MonkeyPatch()


def take(item):
    if item.config.getoption("--thorough") or any(map(item.get_closest_marker, ("slow", "thorough"))):
        return
    if not item.nodeid.startswith(_ABOUT_IMAGES):
        settings.setattr(images, "_instruction_sets", _without_older_processors)


def _without_older_processors(target, targets):
    """Their code takes as long again to build, and would not run here."""
    sets, here = _every_instruction_set(target, targets), target.instruction_sets_for(processor())
    return sets[: sets.index(here[0]) + 1] if here and here[0] in sets else sets
