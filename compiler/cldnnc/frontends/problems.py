"""Collects what is wrong with a model, so that one message can say all of it."""

from cldnnc.errors import CompileError

_MOST_PROBLEMS = 100


class Problems:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.found: dict[tuple[str, str, str], dict[str, None]] = {}

    def add(self, subject: str, cause: Exception | str, noun: str = "", name: str = "") -> None:
        """`subject` starts the line, and may be empty. Faults that differ only in `name` share a line."""
        self.found.setdefault((subject, str(cause), noun), {})[name] = None
        if len(self.found) >= _MOST_PROBLEMS:
            self.raise_any()

    def raise_any(self) -> None:
        if self.found:
            raise CompileError(str(self))

    def lines(self) -> list[str]:
        return [_line(*problem, list(names)) for problem, names in self.found.items()]

    def __str__(self) -> str:
        lines = self.lines()
        if len(lines) == 1:
            return f"{self.origin}: {lines[0]}"
        count = f"at least {_MOST_PROBLEMS}" if len(lines) >= _MOST_PROBLEMS else len(lines)
        return "\n  ".join([f"{self.origin} has {count} problems:", *lines])


def _line(subject: str, cause: str, noun: str, names: list[str]) -> str:
    subject = subject if subject.isprintable() else repr(subject)
    if not noun:
        return f"{subject}: {cause}" if subject else cause
    where = f"{len(names)} {noun}s, such as" if len(names) > 1 else f"1 {noun}:" if subject else noun
    return f"{subject}: {cause} ({where} {names[0]!r})" if subject else f"{where} {names[0]!r}: {cause}"
