"""What `forward` stores in a module's plain attributes, which an export takes for constants."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_BOOKKEEPING = vars(torch.nn.Module()).keys() - {"_buffers"}


@contextmanager
def restored(module: Any) -> Iterator[None]:
    """Leaves the user's module as it was, with the contents of its lists and dicts."""
    parts = [] if module is None else [vars(part) for part in module.modules()]
    values = (value for part in parts for name, value in part.items() if name not in _BOOKKEEPING)
    saved: list[tuple[Any, Any]] = [
        (x, x.copy()) for x in (*parts, *values) if type(x) in (dict, list, deque)
    ]
    try:
        yield
    finally:
        for container, contents in saved:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)
