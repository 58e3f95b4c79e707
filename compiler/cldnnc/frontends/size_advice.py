"""Flags that set all the sizes that a model leaves open, tried before they are suggested."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from cldnnc.errors import CompileError
from cldnnc.frontends.source import Advice, Range, Source, Specialization
from cldnnc.frontends.state.dimensions import derived_dimensions
from cldnnc.frontends.state.links import Links

# An image's side and any other length, likeliest first.
_GUESSES: tuple[tuple[int, int | Range], ...] = (
    (224, Range(1, 128, 64)), (256, 128), (640, 512), (512, 16000), (32, 1),
)  # fmt: skip
_MAX_LENGTH = 1000
_LENGTH_NAME = re.compile(r"seq|len|time|token|frame|sample|step", re.IGNORECASE)


def with_open_sizes(
    model: Source, advice: Advice, lower: Callable[[Specialization, Links], object]
) -> Advice:
    """`advice` with flags for whatever it leaves open. If no guess compiles, the likeliest stands."""
    guesses = [_guessed(model, advice, *guess) for guess in _GUESSES]
    last = None
    for guess in {own.flags: own for own in guesses}.values():
        for own in _with_max_length(guess):
            try:
                lower(own.spec, own.links)
            except CompileError as error:
                cause = str(error)
                if "--max-length" not in cause:
                    break
            else:
                return replace(own, is_tried=True)
        if cause == last:  # so it is not the sizes
            break
        last = cause
    return guesses[0]


def _with_max_length(advice: Advice) -> Iterator[Advice]:
    yield advice
    if not advice.spec.max_lengths:
        spec = replace(advice.spec, max_lengths={"*": _MAX_LENGTH})
        yield replace(advice, spec=spec, flags=(*advice.flags, "--max-length", str(_MAX_LENGTH)))


def _guessed(model: Source, advice: Advice, side: int, length: int | Range) -> Advice:
    spec, flags = advice.spec.with_implied_dims(model.input_shapes), list(advice.flags)
    dims, shapes = dict(spec.dims), dict(spec.shapes)
    derived = derived_dimensions(model, advice.links) if advice.links else []
    for name, declared in model.input_shapes.items():
        if name in spec.shapes or name in spec.constants:
            continue
        shape = (None, 3, None, None) if declared is None else declared
        sizes: list[int | Range] = []
        for axis, size in enumerate(shape):
            label = size if isinstance(size, str) else ""
            if isinstance(size, int):
                sizes.append(size)
            elif "batch" in label.lower() or (
                axis == 0 and len(shape) > 1 and not _LENGTH_NAME.search(label)
            ):
                sizes.append(dims.get(label, 1))
            elif len(shape) < 4 or _LENGTH_NAME.search(label):
                sizes.append(dims.get(label, length))
            else:
                is_channels = "chan" in label.lower() or (axis == 1 and shape[-1] not in (1, 3, 4))
                sizes.append(dims.get(label, 3 if is_channels else side))
            if label and label not in dims and label not in derived:
                dims[label] = sizes[-1]
                flags += ["--dim", f"{label}={sizes[-1]}"]
        if None in shape:
            shapes[name] = tuple(sizes)
            flags += ["--shape", f"{name}={'x'.join(map(str, sizes))}"]
    return replace(advice, spec=replace(spec, dims=dims, shapes=shapes), flags=tuple(flags))
