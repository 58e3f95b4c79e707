"""The C library as another project meets it: built, installed, found and linked."""

import re
import sys

import pytest

from tests.runtime import bundles, c_bundles
from tests.runtime.c_runtime import SOURCE, build, call, require, succeed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks into ELF files")

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
MAIN = """
#include <cldnnrt.h>
#include <stdio.h>

int tree_count, zone_free; /* the library has internal functions of these names */

int main(int count, char **words) {
    float x[4] = {1, 1, 1, 2}, y[4];
    cldnn_options options = CLDNN_OPTIONS_INIT;
    cldnn_tensor input = {"x", CLDNN_F32, 2, {1, 4}, x, sizeof x};
    cldnn_tensor output = {"y", CLDNN_F32, 0, {0}, y, sizeof y};
    cldnn_model *model;
    if (cldnn_load(words[count - 1], &options, &model) || cldnn_run(model, &input, 1, &output, 1)) return 1;
    printf("%g %g", y[1], y[3]);
    cldnn_free(model);
    return 0;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(outside C)
find_package(cldnnrt 0.1 REQUIRED)
add_executable(main main.c)
target_link_libraries(main PRIVATE cldnnrt::cldnnrt)
"""


@pytest.fixture(scope="module", params=["shared", "static"])
def installed(request, c, tmp_path_factory):
    """The folder of the library, in an installation that has been moved."""
    root, built = tmp_path_factory.mktemp(request.param), c.folder
    if request.param == "static":
        build(built := root / "build", "-DBUILD_SHARED_LIBS=OFF")
    succeed("cmake", "--install", built, "--prefix", root / "first")
    return next((root / "first").rename(root / "moved").rglob("libcldnnrt.*")).parent


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "main.c").write_text(MAIN)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "model.pkg").write_bytes(c_bundles.native(bundles.pack(bundles.square_plan())))
    return tmp_path


def test_cmake_finds_the_package(installed, outside):
    succeed("cmake", "-S", outside, "-B", outside / "build", f"-DCMAKE_PREFIX_PATH={installed.parent}")
    succeed("cmake", "--build", outside / "build")
    assert succeed(outside / "build" / "main", outside / "model.pkg").stdout == "4 32"


@pytest.mark.parametrize("compiler", [["cc", "-std=c99"], ["c++", "-x", "c++"]], ids=["c", "c++"])
def test_pkg_config_gives_the_flags(installed, outside, compiler):
    require("pkg-config", compiler[0])
    flags = call("pkg-config", "--cflags", "--libs", "cldnnrt", PKG_CONFIG_PATH=str(installed / "pkgconfig"))
    linking = [*flags.stdout.split(), f"-Wl,-rpath,{installed}"]
    succeed(*compiler, *STRICT, outside / "main.c", *linking, "-o", outside / "main")
    assert succeed(outside / "main", outside / "model.pkg").stdout == "4 32"


def test_only_the_headers_functions_are_exported(installed):
    shared = installed / "libcldnnrt.so"
    library = ["--dynamic", shared] if shared.exists() else [installed / "libcldnnrt.a"]
    listing = succeed("nm", "--extern-only", "--defined-only", *library).stdout
    names = {line.split()[2] for line in listing.splitlines() if len(line.split()) == 3}
    assert names == set(re.findall(r"(?m)^CLDNN_API .*?(\w+)\(", (SOURCE / "include/cldnnrt.h").read_text()))


@pytest.mark.parametrize("name", ["libcldnnrt.so", "cldnn-run"])
def test_only_the_c_library_is_needed(c, name):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", succeed("readelf", "--dynamic", c.folder / name).stdout)
    assert needed and all(re.match(r"(lib(c|m|dl|pthread)|ld-[\w-]+)\.", each) for each in needed), needed


def test_the_library_is_small_and_builds_without_warnings(c, tmp_path):
    succeed("strip", "-x", "-o", tmp_path / "stripped", c.folder / "libcldnnrt.so")
    assert (tmp_path / "stripped").stat().st_size < 100_000
    assert "warning" not in c.warnings


@pytest.mark.usefixtures("checked")  # for the headers
def test_the_own_declarations_of_opencl_are_those_of_khronos(tmp_path):
    own = (SOURCE / "src/opencl/api.h").read_text()
    constants = re.findall(r"(?m)^#define (CL_\w+) ([-(\d].*)", own)
    functions = own[own.index("#define CL_ANSWER") : own.index("#define CL_MEMBER")]
    assert len(constants) > 30
    (tmp_path / "check.c").write_text(
        "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>\n"
        + "".join(f'_Static_assert({name} == {value}, "");\n' for name, value in constants)
        + f"{functions}#define CHECK(result, name, ...) result (*name)(__VA_ARGS__) = cl##name;\n"
        + "CL_FUNCTIONS(CHECK)\n"
    )
    succeed("cc", *STRICT, "-fsyntax-only", tmp_path / "check.c")
