"""Inputs that take frames as a camera gives them: `image:u8,nhwc,bgr,scale=1/255,mean=0.5,std=0.5`.

The model sees `(frame * scale - mean) / std`, with `mean` and `std` in the model's order of channels.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cldnnc.errors import CompileError
from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.source import DeclaredShape, Shapes, Source, Specialization
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Tensor
from cldnnc.ir.graph import Graph
from cldnnc.ir.sizes import Sizes

_EXAMPLE = "u8,nhwc,bgr,scale=1/255,mean=0.485,0.456,0.406,std=0.229,0.224,0.225"
_CHANNEL_COUNTS = (1, 3, 4)
_NUMBERS = [dtype for dtype in DType if dtype not in (DType.bool, DType.bf16)]
_WORDS: dict[str, tuple[str, Any]] = {
    **{word: ("dtype", dtype) for dtype in _NUMBERS for word in (dtype.name, dtype.numpy.name)},
    **{word: ("channels_last", word.endswith("c")) for word in ("nhwc", "hwc", "nchw", "chw")},
    **{word: ("swapped", word == "bgr") for word in ("bgr", "rgb")},
}


@dataclass(frozen=True)
class Conversion:
    """What the frame is like. None is whatever the model has."""

    dtype: DType | None = None
    channels_last: bool | None = None
    swapped: bool = False
    scale: tuple[float, ...] = (1.0,)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


def parse(spec: str, inputs: Collection[str]) -> tuple[str, Conversion]:
    """The input's name, which may hold colons itself, and its conversion."""
    name = max((name for name in inputs if spec.startswith(f"{name}:")), key=len, default=None)
    if name is None:
        raise CompileError(
            f"--input {spec!r} must be NAME:OPTIONS, as in image:{_EXAMPLE}; the inputs are {list(inputs)}"
        )
    settings: dict[str, Any] = {}
    # A comma ends an option only before a letter, so that it can also separate numbers.
    for option in re.split(r",\s*(?=[a-z])", spec[len(name) + 1 :].lower()):
        word, equals, numbers = (part.strip() for part in option.partition("="))
        try:
            if equals and word in ("scale", "mean", "std"):
                key, value = word, _numbers(numbers)
            else:
                key, value = _WORDS[option.strip()]
        except (KeyError, ValueError, ZeroDivisionError):
            raise CompileError(
                f"--input {spec!r}: cannot read {option!r}; options look like {_EXAMPLE}"
            ) from None
        if settings.setdefault(key, value) != value:
            raise CompileError(f"--input {spec!r}: {option!r} contradicts an earlier option")
    if 0 in settings.get("std", ()):
        raise CompileError(f"--input {spec!r}: std cannot be 0")
    return name, Conversion(**settings)


def _numbers(text: str) -> tuple[float, ...]:
    """One slash makes a fraction; more of them separate numbers."""
    numbers = []
    for item in re.split(r"\s*[,;:]\s*|\s+", text.strip("[]() ")):
        parts = [float(part) for part in item.split("/")]
        numbers += [parts[0] / parts[1]] if len(parts) == 2 else parts
    if not all(map(math.isfinite, numbers)):
        raise ValueError(text)
    return tuple(numbers)


def with_conversions(source: Source, specs: Sequence[str]) -> Source:
    conversions: dict[str, Conversion] = {}
    for spec in specs:
        name, conversion = parse(spec, source.input_shapes)
        if conversions.setdefault(name, conversion) != conversion:
            raise CompileError(f"--input is given twice for {name!r}")
    return _Converted(source, conversions) if conversions else source


@dataclass(frozen=True)
class _Converted:
    source: Source
    conversions: Mapping[str, Conversion]

    @property
    def input_shapes(self) -> Mapping[str, DeclaredShape | None]:
        return self.source.input_shapes

    @property
    def output_shapes(self) -> Mapping[str, DeclaredShape | None]:
        return self.source.output_shapes

    @property
    def tensor_names(self) -> Collection[str]:
        return self.source.tensor_names

    @property
    def defaulted_inputs(self) -> Collection[str]:
        return self.source.defaulted_inputs

    def lower(self, spec: Specialization) -> Graph:
        shapes = _in_model_order(spec.shapes, self.conversions, self.input_shapes)
        graph = self.source.lower(replace(spec, shapes=shapes))
        for name, conversion in self.conversions.items():
            if name in spec.constants:
                raise CompileError(f"--input converts {name!r}, which --const makes a constant; drop one")
            if name in graph.inputs:
                try:
                    graph = _convert(graph, name, conversion)
                except ValueError as error:
                    raise CompileError(f"--input for {name!r}: {error}") from None
        return graph


def model_shapes(shapes: Shapes, specs: Sequence[str], inputs: Mapping[str, DeclaredShape | None]) -> Shapes:
    """The `shapes` that were asked for, as the model behind these conversions sees them."""
    return _in_model_order(shapes, dict(parse(spec, inputs) for spec in specs), inputs)


def _in_model_order(
    shapes: Shapes, conversions: Mapping[str, Conversion], inputs: Mapping[str, DeclaredShape | None]
) -> Shapes:
    """A shape may be given in the frame's order, where the number of channels shows that it is."""
    ordered = dict(shapes)
    for name, shape in shapes.items():
        declared, conversion = inputs.get(name), conversions.get(name)
        if conversion and conversion.channels_last and declared and len(shape) == len(declared) >= 3:
            channels = declared[-3]
            if channels in _CHANNEL_COUNTS and shape[-3] != channels == shape[-1]:
                ordered[name] = (*shape[:-3], shape[-1], *shape[-3:-1])
    return ordered


def _channel_axis(shape: Sizes) -> int:
    """Channels come before height and width, unless the sizes show that they come last."""
    if len(shape) < 3 or (shape[-3] not in _CHANNEL_COUNTS and shape[-1] in _CHANNEL_COUNTS):
        return len(shape) - 1
    return 1 if len(shape) > 3 and shape[-3] not in _CHANNEL_COUNTS else len(shape) - 3


def _frame_order(seen: Tensor, conversion: Conversion) -> list[int]:
    """The model's axes in the order in which the frame has them."""
    order, channel = list(range(seen.rank)), _channel_axis(seen.sizes)
    if conversion.channels_last is not None:
        if seen.rank < 3:
            raise ValueError(f"an input of shape {list(seen.sizes)} is not an image")
        if conversion.channels_last != (channel == seen.rank - 1):
            order.insert(seen.rank - 1 if conversion.channels_last else seen.rank - 3, order.pop(channel))
    return order


def _convert(graph: Graph, name: str, conversion: Conversion) -> Graph:
    seen, builder = graph.inputs[name], Builder()
    order, axis = _frame_order(seen, conversion), _channel_axis(seen.sizes)
    channels = seen.sizes[axis] if seen.rank else 1
    if conversion.swapped and channels != 3:
        raise ValueError(f"bgr needs 3 channels, but the input of shape {list(seen.sizes)} has {channels}")
    for key in ("scale", "mean", "std"):
        if (count := len(getattr(conversion, key))) not in (1, channels):
            raise ValueError(f"{key} has {count} values, but the input has {channels} channels")
    plain = Conversion(conversion.dtype, conversion.channels_last, conversion.swapped)
    if conversion != plain and not seen.dtype.is_float:
        raise ValueError(f"scale, mean and std need a floating-point input, not {seen.dtype.name}")

    def element(point: Point) -> Expr:
        def of_channel(values: tuple[float, ...]) -> Expr | float:
            return builder.constant(values, seen.dtype.widened)[point[axis]] if len(values) > 1 else values[0]

        place = [2 - point[at] if at == axis and conversion.swapped else point[at] for at in order]
        value = fn.cast(frame[tuple(place)], seen.dtype.widened)
        if conversion == plain:
            return value
        inverse = tuple(1 / std for std in conversion.std)
        return (value * of_channel(conversion.scale) - of_channel(conversion.mean)) * of_channel(inverse)

    with builder.layer(name):
        frame = builder.input(name, [seen.sizes[at] for at in order], conversion.dtype or seen.dtype)
        converted = builder.compute(seen.sizes, seen.dtype, element)
    nodes = [replace(node, output=seen) for node in builder.finish({name: converted}).nodes]
    return replace(graph, inputs={**graph.inputs, name: frame}, nodes=(*nodes, *graph.nodes))
