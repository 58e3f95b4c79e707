"""Makes .venv with the project and the given extras.

    python3 scripts/set_up.py [EXTRA]...

With `cpu`, which the tests need for the `generic` target, it also finds an OpenCL driver on which a kernel
builds. PoCL's wheel comes first. It cannot build for a processor that is newer than its LLVM, and exists
only for x86-64 Linux, so conda-forge's PoCL and then Debian's are tried after it.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
DRIVER_FAILED = 3

PROBE = f"""
import sys, cldnnc, cldnnrt
primitives = [
    {{"id": "x", "type": "input_layout", "data_type": "f32", "shape": [1, 2]}},
    {{"id": "y", "type": "activation", "inputs": ["x"], "function": "relu"}},
]
bundle = cldnnc.compile({{"version": 1, "primitives": primitives}}, target="generic")
try:
    with cldnnrt.load(bundle.to_bytes()) as model:
        if model.run({{"x": [[-1.0, 2.0]]}})["y"].tolist() != [[0.0, 2.0]]:
            raise cldnnrt.DeviceError(f"{{model.device}} gave a wrong answer")
        print(f"A kernel builds and runs on {{model.device}}.")
except cldnnrt.DeviceError as error:
    print(error, file=sys.stderr)
    sys.exit({DRIVER_FAILED})
"""

ADVICE = """The tests need an OpenCL driver, and none here can build a kernel. Install one, and try again:
  - your GPU vendor's driver, or
  - PoCL from your system's packages (`sudo apt install pocl-opencl-icd`), or
  - micromamba or conda, with which this script installs a current PoCL into .venv."""


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


def pip(*arguments: str) -> bool:
    return succeeds(PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def install(extras: list[str]) -> None:
    """Does nothing if these extras have been installed for this pyproject.toml and folder."""
    if not (VENV / "bin" / "pip").exists() and not succeeds(sys.executable, "-m", "venv", VENV):
        sys.exit("Cannot make a virtual environment. On Debian and Ubuntu, install python3-venv.")
    state = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamps = {extra: VENV / f".installed-{extra}-{state}" for extra in ("", *extras)}
    if missing := [extra for extra, stamp in stamps.items() if not stamp.exists()]:
        suffix = f"[{','.join(filter(None, missing))}]" if any(missing) else ""
        print(f"Installing cldnnc{suffix} into {VENV.name}", flush=True)
        if not pip("install", "--editable", f".{suffix}"):
            sys.exit("pip could not install the project; its message is above.")
        for stamp in stamps.values():
            stamp.touch()


def kernel_builds() -> bool:
    status = subprocess.run([PYTHON, "-c", PROBE], cwd=VENV, check=False).returncode
    if status == 1:
        sys.exit("The project itself fails, whatever the driver; the error is above.")
    return status == 0


def without_the_wheel() -> bool:
    print("Trying the system's own drivers", flush=True)
    return pip("uninstall", "--yes", "pocl-binary-distribution")


def from_conda_forge() -> bool:
    manager = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if manager is None:
        return False
    print("Installing PoCL from conda-forge", flush=True)
    prefix = VENV / "pocl"
    channel = ("--override-channels", "--channel", "conda-forge")
    if not succeeds(manager, "create", "--yes", "--quiet", "--prefix", prefix, *channel, "pocl-cpu"):
        return False
    # pyopencl's wheel has a loader of its own, which also looks beside itself.
    for folder in (VENV / "vendors", *VENV.glob("lib/python*/site-packages/pyopencl/.libs")):
        folder.mkdir(exist_ok=True)
        for entry in prefix.glob("etc/OpenCL/vendors/pocl*.icd"):
            shutil.copyfile(entry, folder / f"conda-{entry.name}")
    return True


def from_debian() -> bool:
    if not shutil.which("apt-get") or os.geteuid() != 0:
        return False
    print("Installing PoCL from the system's packages", flush=True)
    for entry in VENV.glob("lib/python*/site-packages/pyopencl/.libs/conda-*.icd"):
        entry.unlink()
    shutil.rmtree(VENV / "vendors", ignore_errors=True)
    return succeeds("apt-get", "-qq", "update") and succeeds(
        "apt-get", "-qq", "install", "-y", "pocl-opencl-icd"
    )


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what meets an old Python)
        sys.exit("cldnnc needs Python 3.11 or newer; name one with `make PYTHON=python3.12 ...`.")
    install(extras := sys.argv[1:])
    if "cpu" not in extras:
        return
    fallbacks = (without_the_wheel, from_conda_forge, from_debian)
    if not kernel_builds() and not any(fallback() and kernel_builds() for fallback in fallbacks):
        sys.exit(ADVICE)


if __name__ == "__main__":
    main()
