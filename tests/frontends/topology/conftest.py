"""`backend` runs a test on the numpy reference, on each target and without optimisation; and
with every axis of the inputs that allows it as a range.

The quick suite keeps the reference, and for the first case of each test the first target.
"""

import pytest

from tests.frontends.topology.harness import Backend


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        targets = metafunc.config.getoption("--targets").split(",")
        metafunc.parametrize(
            "backend",
            ["reference", "reference with ranges", *targets, "O0", f"{targets[0]} with ranges"],
            indirect=True,
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if hasattr(item, "callspec") and not item.callspec.params.get("backend", "reference").startswith(
            "reference"
        ):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


@pytest.fixture
def backend(request):
    return Backend(request.param)
