"""Builds the C runtime, and runs its programs on the OpenCL driver that Python uses."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl
import pytest

from cldnnrt import devices

SOURCE = Path(__file__).resolve().parents[2] / "runtime_min" / "c"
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


class CRuntime:
    def __init__(self, folder):
        self.folder = folder
        if not shutil.which("cmake") or not shutil.which("cc"):
            unavailable("it needs cmake and a C compiler")
        configured = call("cmake", "-S", SOURCE, "-B", folder)
        if "Could NOT find" in configured.stderr:
            unavailable(f"it needs ocl-icd-opencl-dev, libmsgpack-dev and zlib1g-dev: {configured.stderr}")
        assert configured.returncode == 0, configured.stderr
        self.warnings = succeed("cmake", "--build", folder).stderr
        self.environment = {}
        # The system's loader does not know the driver that pip installs beside pyopencl.
        wheel_drivers = list((Path(pyopencl.__file__).parent / ".libs").glob("libpocl*.so"))
        if wheel_drivers and "OCL_ICD_VENDORS" not in os.environ and devices.best().kind == "cpu":
            self.environment["OCL_ICD_VENDORS"] = str(wheel_drivers[0])

    def example(self, *arguments, **environment):
        return call(self.folder / "cldnn-run", *arguments, **self.environment, **environment)

    def run(self, bundle, inputs, names, *, sanitized=False, **environment):
        """The raw outputs of the example program, for each of `names`."""
        arguments = []
        for number, (name, array) in enumerate(inputs.items()):
            path = self.folder / f"input{number}"
            path.write_bytes(array.tobytes())
            arguments += ["-i", f"{name}={path}", "--shape", f"{name}={'x'.join(map(str, np.shape(array)))}"]
        paths = {name: self.folder / f"output{number}" for number, name in enumerate(names)}
        for name, path in paths.items():
            arguments += ["-o", f"{name}={path}"]
        program = partial(self.sanitized, "example") if sanitized else self.example
        result = program(bundle, *arguments, **environment)
        assert result.returncode == 0, result.stderr
        return {name: path.read_bytes() for name, path in paths.items()}

    def build_sanitized(self):
        """The harness, and the example again, with the library under sanitizers."""
        probe = self.folder / "probe.c"
        probe.write_text("int main(void) { return 0; }\n")
        if call("cc", *SANITIZERS, probe, "-o", self.folder / "probe").returncode:
            unavailable("the C compiler has no AddressSanitizer")
        cache = dict(
            line.partition("=")[::2] for line in (self.folder / "CMakeCache.txt").read_text().splitlines()
        )
        includes = (SOURCE / "include", cache["MSGPACK_INCLUDE_DIR:PATH"], cache["OpenCL_INCLUDE_DIR:PATH"])
        flags = [
            "-g",
            *SANITIZERS,
            "-DclGetDeviceInfo=pretended_device_info",
            "-DclGetPlatformInfo=pretended_platform_info",
            *(f"-I{path}" for path in includes),
        ]
        libraries = [
            cache["MSGPACK_SHARED:FILEPATH"],
            cache["OpenCL_LIBRARY:FILEPATH"],
            "-lz",
            "-lm",
            "-pthread",
        ]
        here, library = Path(__file__).parent, self.folder / "sanitized.o"
        succeed("cc", *flags, "-r", "-nostdlib", *SOURCE.glob("src/*.c"), here / "pretend.c", "-o", library)
        for name, main in (("harness", here / "harness.c"), ("example", SOURCE / "example" / "run.c")):
            succeed("cc", *flags, main, library, *libraries, "-o", self.folder / f"sanitized-{name}")

    def sanitized(self, program, *arguments, **environment):
        # Drivers leak, and NVIDIA's needs the shadow gap. An allocation over the limit is an error.
        options = "detect_leaks=0:protect_shadow_gap=0:max_allocation_size_mb=256"
        path = self.folder / f"sanitized-{program}"
        return call(path, *arguments, **self.environment, ASAN_OPTIONS=options, **environment)
