"""The result of a compile."""

from __future__ import annotations

import os

from cldnnrt import container
from cldnnrt.format import Contents


class Bundle:
    """A compiled model. `cldnnrt.load` takes the saved file, or the bytes."""

    __module__ = "cldnnc"

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def targets(self) -> list[str]:
        """The targets that it was compiled for, best first."""
        return list(dict.fromkeys(plan.target for plan in self._contents.plans))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file atomically: a failure leaves an existing one as it was."""
        container.write(self._contents, path)

    def to_bytes(self) -> bytes:
        return container.to_bytes(self._contents)
