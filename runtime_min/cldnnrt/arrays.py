"""Named arrays in .npz and .npy files, as the command lines take and give them."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .files import replacing

_UNREADABLE = (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)


def read(specifications: Sequence[str], names: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
    """Reads each FILE.npz or NAME=FILE.npy. A bare FILE.npy will do when `names` holds just one."""
    arrays: dict[str, NDArray[Any]] = {}
    for specification in specifications:
        name, path = split(specification)
        found = _load(path)
        if isinstance(found, np.ndarray):
            if not name and len(names) != 1:
                raise InputError(f"say which input {path!r} is for, as NAME={path}")
            found = {name or names[0]: found}
        elif name:
            raise InputError(f"{path!r} names its own arrays; give it without {name + '='!r}")
        if repeated := sorted(arrays.keys() & found.keys()):
            raise InputError(f"input {repeated[0]!r} is given twice")
        arrays |= found
    return arrays


def read_one(path: str) -> NDArray[Any]:
    if not isinstance(found := _load(path), np.ndarray):
        raise InputError(f"{path!r} holds named arrays; give a .npy file")
    return found


def split(specification: str) -> tuple[str, str]:
    """The name, if any, and the path. Either may hold `=`, so the file that exists decides."""
    cuts = [at for at, letter in enumerate(specification[:-1]) if letter == "="]
    named = [(specification[:at], specification[at + 1 :]) for at in cuts]
    for name, path in [("", specification), *named]:
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
            return name, path
    return named[0] if named else ("", specification)


def _load(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    try:
        with Path(path).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            members = dict(loaded)
            if not all(isinstance(member, np.ndarray) for member in members.values()):
                raise ValueError  # another kind of zip file, such as PyTorch's
            return members
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror or error}") from None
    except _UNREADABLE:
        raise InputError(f"{path!r} is not a whole .npz or .npy file of numeric arrays") from None


def write(path: str | os.PathLike[str], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Saves atomically as .npz, or a single array as .npy if the path ends so."""
    single = Path(path).suffix.lower() == ".npy"
    if single and len(arrays) != 1:
        raise InputError(f"a .npy file holds one array, and the outputs are {list(arrays)}; name a .npz file")
    with replacing(path) as file:
        if single:
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
            return
        with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot take a name such as "file"
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)


def summary(arrays: Mapping[str, NDArray[Any]]) -> str:
    """Each array's name, type and shape, and its first and last values."""
    return "\n".join(
        f"{name!r}: {array.dtype} {array.shape}\n{np.array2string(array, threshold=20, precision=5)}"
        for name, array in arrays.items()
    )
