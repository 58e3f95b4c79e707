import os
import subprocess
import sys

import pytest

from tests.runtime.c_runtime import CRuntime


@pytest.fixture(scope="session")
def c(tmp_path_factory):
    return CRuntime(tmp_path_factory.mktemp("c"))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Each test has an empty program cache."""
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter in a scratch folder. An environment variable set to None is removed."""

    def run(*arguments, **environment):
        merged = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, env=merged, capture_output=True, text=True, timeout=120)

    return run
