"""`backend` runs a test on the numpy reference, on each target and without optimisation.

The quick suite keeps the reference, and for the first case of each test the first target.
"""

import pytest

from tests.frontends.topology.harness import Backend


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        targets = metafunc.config.getoption("--targets").split(",")
        metafunc.parametrize("backend", ["reference", *targets, "O0"], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("backend", "reference") != "reference":
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)


@pytest.fixture
def backend(request):
    return Backend(request.param)
