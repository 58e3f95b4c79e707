"""The compiler's advice about flags as a whole command to paste."""

import shlex
from collections.abc import Sequence

from cldnnc.errors import OpenSizesError


def with_whole_command(error: OpenSizesError, arguments: Sequence[str]) -> str:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    kept: list[str] = []
    for word in arguments[:end]:
        is_value = kept[-1:] == ["--dim"]
        is_dim = is_value or word.startswith("--dim=")
        if is_dim and word.removeprefix("--dim=").rpartition("=")[0] in error.dropped:
            del kept[len(kept) - is_value :]
        else:
            kept.append(word)
    line = shlex.join(["cldnnc", *kept, *error.flags, *arguments[end:]])
    causes, _, _ = str(error).rpartition("\n")
    return f"{causes}\n  {line if line.isprintable() else repr(line)}"
