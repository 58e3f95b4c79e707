from pathlib import Path

import pytest

DEFAULT_CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"


def pytest_addoption(parser):
    parser.addoption("--cases", type=Path, default=DEFAULT_CASES, help="folder of test cases from outside")


@pytest.fixture(scope="session")
def cases(request):
    folder = request.config.getoption("--cases")
    if not folder.is_dir():
        pytest.skip(f"no outside test cases in {folder}; name their folder with --cases")
    return folder
