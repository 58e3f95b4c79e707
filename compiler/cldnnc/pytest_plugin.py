"""A pytest plugin: the `bundle_golden` fixture compares a bundle's outputs with a stored .npz file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import cldnnrt
    from cldnnc.bundle import Bundle

__all__ = ["BundleGolden"]

_UPDATE_FLAG = "--update-bundle-goldens"
FilePath = str | os.PathLike[str]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("cldnnc").addoption(
        _UPDATE_FLAG, action="store_true", help="write the files that `bundle_golden` compares with"
    )


class BundleGolden:
    def __init__(self, folder: Path, default_file: Path, update: bool) -> None:
        self._folder, self._default_file, self._update = folder, default_file, update
        self._calls = 0

    def __call__(
        self,
        bundle: Bundle | cldnnrt.Model | FilePath | bytes,
        inputs: Mapping[str, Any] | FilePath,
        expected: FilePath | None = None,
        *,
        rtol: float | Mapping[str, float] = 1e-4,
        atol: float | Mapping[str, float] = 1e-5,
    ) -> dict[str, Any]:
        """Runs the bundle and fails the test unless the outputs match the file. Returns the outputs.

        Args:
            bundle: a path, bytes, a `Bundle` or a `Model`. Relative paths start at the test file's folder.
            inputs: arrays by name, or the path of an .npz file.
            expected: the path of the stored outputs, by default `goldens/MODULE/TEST.npz`.
            rtol, atol: for all floating-point outputs, or by name, and then the others must be exact.
        """
        __tracebackhide__ = True
        # Imported here, since pytest loads this module for every suite on the machine.
        from cldnnc.tools.differences import differences
        from cldnnrt import arrays

        outputs, path = self._run(bundle, inputs), self._file(expected)
        if not path.is_file():
            faults = [f"there is no such file; {_UPDATE_FLAG} writes it"]
        else:
            faults = differences(outputs, arrays.read([str(path)], list(outputs)), rtol, atol)
        if faults and self._update:  # a file that still matches stays, so that an update makes a small diff
            path.parent.mkdir(parents=True, exist_ok=True)
            arrays.write(path, outputs)
        elif faults:
            pytest.fail("\n".join([f"the outputs do not match {path}:", *faults]))
        return outputs

    def _run(self, bundle: Any, inputs: Mapping[str, Any] | FilePath) -> dict[str, Any]:
        import cldnnrt
        from cldnnrt import arrays

        if isinstance(bundle, cldnnrt.Model):
            if not isinstance(inputs, Mapping):
                inputs = arrays.read([str(self._folder / inputs)], list(bundle.inputs))
            return bundle.run(inputs)
        if isinstance(bundle, str | os.PathLike):
            bundle = self._folder / bundle
        with cldnnrt.load(bundle.to_bytes() if hasattr(bundle, "to_bytes") else bundle) as model:
            return self._run(model, inputs)

    def _file(self, expected: FilePath | None) -> Path:
        if expected is not None:
            return self._folder / expected
        self._calls += 1
        number = f".{self._calls}" if self._calls > 1 else ""
        return self._default_file.with_name(f"{self._default_file.name}{number}.npz")


@pytest.fixture
def bundle_golden(request: pytest.FixtureRequest) -> BundleGolden:
    """Call it with a bundle and its inputs, to compare the outputs with a stored .npz file."""
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    name = re.sub(r"[^\w.,=\[\]-]", lambda match: f"%{ord(match[0]):02x}", test)
    folder = request.path.parent
    return BundleGolden(
        folder, folder / "goldens" / request.path.stem / name, request.config.getoption(_UPDATE_FLAG)
    )
