"""The packages, installed into clean environments outside the checkout. Needs a package index."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl
import pytest

from cldnnc import compile as compile_model
from tests.support.commands import DIGITS, ROOT

pytestmark = pytest.mark.slow

PARTS = ("compiler", "runtime_min", "templates", "pyproject.toml", "README.md", "LICENSE", ".gitignore")
HAS_POCL_WHEEL = any(importlib.metadata.distributions(name="pocl-binary-distribution"))


def succeed(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["CLDNN_DEVICE"] = "cpu"
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        succeed(sys.executable, "-m", "venv", folder, cwd=folder)
        (self.packages,) = folder.glob("lib/python*/site-packages")

    def run(self, program, *arguments):
        return succeed(self.folder / "bin" / program, *arguments, cwd=self.folder)

    def install(self, name, source):
        self.run("pip", "uninstall", "--yes", name)
        self.run("pip", "install", "--no-compile", source)
        assert not list(self.packages.glob("pocl*"))

    def add_a_driver(self, name):
        """The one that this suite runs on: the wheel, or what set-up put in its place."""
        if HAS_POCL_WHEEL:
            self.run("pip", "install", "--no-compile", f"{name}[cpu]")  # the installed one, so only its extra
        for entry in (Path(pyopencl.__file__).parent / ".libs").glob("conda-*.icd"):
            shutil.copy(entry, self.packages / "pyopencl" / ".libs")

    def assert_reads_the_digits(self, *command):
        self.run(*command, "-i", DIGITS / "inputs.npz", "-o", "out.npz")
        assert np.load(self.folder / "out.npz")["probabilities"].argmax(1).tolist() == list(range(10))
        (self.folder / "out.npz").unlink()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A git repository of the working files, with a wheel and an sdist in dist/."""
    folder = tmp_path_factory.mktemp("project")
    for name in PARTS:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Add the project")):
        succeed(*git, *arguments, cwd=folder)
    succeed(sys.executable, "-m", "build", "--sdist", "--wheel", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("compiler"))


@pytest.mark.parametrize("kind", ["whl", "tar.gz", "git"])
def test_the_compiler_works_once_installed(project, environment, kind):
    source = f"git+{project.as_uri()}" if kind == "git" else next(project.glob(f"dist/*.{kind}")).as_uri()
    environment.install("cldnnc", source)
    environment.run("cldnnc", "compile", DIGITS / "topo.json", "-o", "m.pkg", "--golden", "random")
    assert "(cpu, native)" in environment.run("cldnnc", "verify", "m.pkg")
    environment.run("python", "-m", "cldnnc", "inspect", "m.pkg", "--html", "m.html")
    environment.assert_reads_the_digits("cldnnc", "run", "m.pkg")
    for pattern in ("cldnnc/py.typed", "cldnnrt/py.typed", "cldnnc-*.dist-info/licenses/LICENSE"):
        assert list(environment.packages.glob(pattern))
    assert not any((environment.packages / name).exists() for name in ("compiler", "templates", "tests"))


def test_the_runtime_works_alone(project, tmp_path, on_a_cpu_driver):
    alone = Environment(tmp_path)
    alone.install("cldnnrt", (project / "runtime_min").as_uri())
    assert not any(
        (alone.packages / name).exists() for name in ("cldnnc", "jinja2", "onnx", "pydantic", "ziglang")
    )
    for pattern in ("cldnnrt/py.typed", "cldnnrt-*.dist-info/licenses/LICENSE"):
        assert list(alone.packages.glob(pattern))
    for target in ("portable", "generic"):
        compile_model(DIGITS / "topo.json", target).save(tmp_path / f"{target}.pkg")
    alone.assert_reads_the_digits("python", "-m", "cldnnrt", "portable.pkg", "--self-test")
    alone.add_a_driver("cldnnrt")
    alone.assert_reads_the_digits("python", "-m", "cldnnrt", "generic.pkg", "--self-test")
