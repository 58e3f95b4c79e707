import os
import struct
import subprocess
import sys

import pytest

from tests.runtime.c_runtime import CRuntime


@pytest.fixture(scope="session")
def c(tmp_path_factory):
    return CRuntime(tmp_path_factory.mktemp("c"))


@pytest.fixture(scope="session")
def checked(c):
    """The C runtime, with its programs under sanitizers too."""
    c.build_sanitized()
    return c


@pytest.fixture
def save(tmp_path):
    def write(data):
        (tmp_path / "model.pkg").write_bytes(data)
        return tmp_path / "model.pkg"

    return write


@pytest.fixture
def statuses(checked, save):
    def load_each(many, command="load_each"):
        packed = b"".join(struct.pack("I", len(data)) + data for data in many)
        result = checked.sanitized("harness", command, save(packed))
        assert result.returncode == 0, result.stderr
        return [int(line) for line in result.stdout.split()]

    return load_each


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
