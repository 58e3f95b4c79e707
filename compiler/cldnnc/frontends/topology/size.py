"""Refuses a topology that is too large, by counting it before the slow work of parsing or checking it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from cldnnc.common import limits

TOO_MANY_PRIMITIVES = f"it has more than the limit of {limits.MAX_PRIMITIVES:,} primitives"
TOO_MANY_BYTES = (
    f"it is larger than the limit of {limits.MAX_TOPOLOGY_BYTES >> 20} MiB; "
    "keep weights in a .safetensors file"
)

_HEAD_BYTES = 1 << 23  # a flood shows this early, which saves passes over the rest
_LIST_START = re.compile(r'"primitives"\s*:\s*\[\s*')
_COMMA = re.compile(r"\s*,\s*")
_VALUES = re.compile(rb'"values"\s*:[^"]*')  # up to the next key
BRANCH_KEYS = ("topology_true", "topology_false")


def file_fault(content: bytes) -> str | None:
    """Parsed, an item as short as `[],` takes twenty times its bytes, so the file's size is not enough."""
    if len(content) > limits.MAX_TOPOLOGY_BYTES:
        return TOO_MANY_BYTES
    text = content.replace(b"\0", b"")  # zeros are UTF-16's padding
    head = text[:_HEAD_BYTES]
    for part in (head, text) if len(head) < len(text) else (head,):
        if part.count(b'"type":') > limits.MAX_PRIMITIVES:  # no other object has that key
            return TOO_MANY_PRIMITIVES
        items = _count_items(part)
        if items > limits.MAX_TOPOLOGY_ITEMS:
            most = limits.MAX_TOPOLOGY_ITEMS
            return f"{TOO_MANY_PRIMITIVES}, or of {most:,} keys and list items besides 'values'"
        if part is head and items > limits.MAX_PRIMITIVES and _starts_long_list(head):
            return TOO_MANY_PRIMITIVES
    return None


def _starts_long_list(head: bytes) -> bool:
    """Whether the start of a file already lists too many primitives, whatever these look like."""
    text, decoder = head.decode("latin-1"), json.JSONDecoder()
    gap = _LIST_START.search(text)
    with suppress(ValueError, RecursionError):  # the head ends here, or the parser will say what is wrong
        for _ in range(limits.MAX_PRIMITIVES + 1):
            if gap is None:
                return False
            gap = _COMMA.match(text, decoder.raw_decode(text, gap.end())[1])
        return True
    return False


def _count_items(content: bytes) -> int:
    def between(start: int, stop: int) -> int:
        return content.count(b",", start, stop) + content.count(b"[", start, stop)

    values = islice(_VALUES.finditer(content), limits.MAX_PRIMITIVES)
    return between(0, len(content)) - sum(between(*match.span()) for match in values)


def primitives_fault(primitives: Sequence[Any]) -> str | None:
    """Follows the branches of conditions, a level at a time. Nothing has been validated yet."""
    level, count = [primitives], 0
    for _ in range(limits.MAX_BRANCH_DEPTH + 1):
        count += sum(map(len, level))
        if count > limits.MAX_PRIMITIVES:
            return TOO_MANY_PRIMITIVES
        level = [branch for items in level for item in items for branch in _branches(item)]
    return f"conditions are nested deeper than the limit of {limits.MAX_BRANCH_DEPTH}" if level else None


def _branches(primitive: Any) -> Iterator[Sequence[Any]]:
    for key in BRANCH_KEYS:
        branch = _member(primitive, key)
        if branch is not None and isinstance(primitives := _member(branch, "primitives"), list | tuple):
            yield primitives


def _member(item: Any, key: str) -> Any:
    """A JSON object and a pydantic model have the same keys."""
    return item.get(key) if isinstance(item, Mapping) else getattr(item, key, None)
