"""How many cores the process may use, by its affinity and by its container's quota."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from . import system


def usable_cores(root: Path = Path("/")) -> int:
    return min(system.allowed_cores(), *_quotas(root), 1 << 30)


def _quotas(root: Path) -> Iterator[int]:
    """Of the process's control groups and all above them, in whole cores."""
    for folder in _groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # "max" stands for no quota, and so does -1
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0 < period:
                    yield -(-quota // period)


def _groups(root: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
        paths = {key: path for _, keys, path in (x.split(":", 2) for x in lines) for key in keys.split(",")}
        for line in (root / "proc/self/mountinfo").read_text(errors="replace").splitlines():
            _, _, _, top, place, *_, kind, _, options = line.split(" ")
            is_cpu = kind == "cgroup" and "cpu" in options.split(",")
            if (is_cpu or kind == "cgroup2") and (own := paths.get("cpu" if is_cpu else "")):
                # A container may see its own group as the top, under a path that is the host's.
                path = PurePosixPath(own)
                inside = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
                yield from (root / place.lstrip("/") / part for part in (inside, *inside.parents))
