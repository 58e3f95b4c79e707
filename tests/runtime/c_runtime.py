"""Builds the C runtime, and runs its programs on the OpenCL driver that Python uses."""

import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl
import pytest

from cldnnrt import devices

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1] / "runtime_min" / "c"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def unavailable(reason):
    (pytest.fail if os.environ.get("CLDNN_REQUIRE_C") == "1" else pytest.skip)(f"no C runtime: {reason}")


def call(*command, **environment):
    words = [str(word) for word in command]
    merged = os.environ | environment
    return subprocess.run(words, env=merged, capture_output=True, text=True, errors="replace", timeout=600)


def succeed(*command):
    result = call(*command)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        unavailable(f"it needs {' and '.join(missing)}")


def build(folder, *options):
    """Returns the compiler's warnings."""
    succeed("cmake", "-S", SOURCE, "-B", folder, *options)
    return succeed("cmake", "--build", folder).stderr


def posix_sources():
    return [path for path in sorted(SOURCE.glob("src/**/*.c")) if not path.stem.endswith("_windows")]


def run_example(program, folder, bundle, inputs, names, *flags):
    """The raw outputs of `program`, which calls cldnn-run, for each of `names`."""
    arguments = []
    for number, (name, array) in enumerate(inputs.items()):
        path = folder / f"input{number}"
        path.write_bytes(array.tobytes())
        arguments += ["-i", f"{name}={path}", "--shape", f"{name}={'x'.join(map(str, np.shape(array)))}"]
    paths = {name: folder / f"output{number}" for number, name in enumerate(names)}
    for name, path in paths.items():
        path.unlink(missing_ok=True)
        arguments += ["-o", f"{name}={path}"]
    result = program(bundle, *arguments, *flags)
    assert result.returncode == 0, result.stderr
    return {name: path.read_bytes() for name, path in paths.items()}


class CRuntime:
    def __init__(self, folder):
        self.folder = folder
        require("cmake", "cc")
        self.warnings = build(folder)
        self.environment = {}
        # The system's loader does not know the driver that pip installs beside pyopencl.
        wheel_drivers = list((Path(pyopencl.__file__).parent / ".libs").glob("libpocl*.so"))
        if wheel_drivers and "OCL_ICD_VENDORS" not in os.environ and devices.best().kind == "cpu":
            self.environment["OCL_ICD_VENDORS"] = str(wheel_drivers[0])

    def example(self, *arguments, **environment):
        return call(self.folder / "cldnn-run", *arguments, **self.environment | environment)

    def run(self, bundle, inputs, names, *flags, sanitized=False, **environment):
        program = partial(self.sanitized, "example") if sanitized else self.example
        return run_example(partial(program, **environment), self.folder, bundle, inputs, names, *flags)

    def build_sanitized(self):
        """The harness, and the example again, with the library under sanitizers."""
        probe = self.folder / "probe.c"
        probe.write_text("#include <CL/cl_icd.h>\nint main(void) { return 0; }\n")
        if call("cc", *SANITIZERS, probe, "-o", self.folder / "probe").returncode:
            unavailable("it needs AddressSanitizer and ocl-icd-opencl-dev")
        flags = ["-g", *SANITIZERS, f"-I{SOURCE / 'include'}", f"-I{SOURCE / 'src'}"]
        library = self.folder / "sanitized.o"
        succeed("cc", *flags, "-r", "-nostdlib", *posix_sources(), HERE / "pretend.c", "-o", library)
        mains = {
            name: HERE / f"{name}.c" for name in ("harness", "native_harness", "state_harness", "internals")
        }
        for name, main in (mains | {"example": SOURCE / "example" / "run.c"}).items():
            wrapped = re.findall(r"__wrap_(\w+)", main.read_text())
            linking = ["-rdynamic", "-lm", "-ldl", "-pthread", *(f"-Wl,--wrap={each}" for each in wrapped)]
            succeed("cc", *flags, main, library, *linking, "-o", self.folder / f"sanitized-{name}")

    def sanitized(self, program, *arguments, **environment):
        # Drivers leak, and NVIDIA's needs the shadow gap. An allocation over the limit is an error.
        options = "detect_leaks=0:protect_shadow_gap=0:max_allocation_size_mb=256"
        path = self.folder / f"sanitized-{program}"
        return call(path, *arguments, **self.environment | {"ASAN_OPTIONS": options} | environment)
