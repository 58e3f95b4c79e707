"""The flags to suggest for a model whose inputs and outputs look like a cache or a recurrent state."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cldnnc.errors import CompileError
from cldnnc.frontends.source import Advice, DeclaredShape, Range, Source, Specialization
from cldnnc.frontends.state.dimensions import declared_sums, derived_dimensions, lower_by_hand
from cldnnc.frontends.state.links import Links, find_links

_PATTERNS = (
    "present.*=past_key_values.*", "present*=past*", "present*=past_key_values*", "*present*=*past*",
    "new_*=*", "next_*=*", "updated_*=*", "*_new=*", "*_next=*", "*_updated=*",
    "*_out=*", "*_out*=*_in*", "out_*=in_*", "out_*=*", "*N=*", "*n=*0", "*n=*", "*_n=*_0",
)  # fmt: skip
_STATE_NAME = re.compile(r"past|cache|(?<!hidden_)state|memory|^[hc](_?0|_in)?$", re.IGNORECASE)
_BRANCH = "use_cache_branch"  # of Optimum's merged decoders
_PAST, _TOKENS, _ENCODED = Range(0, 511, 256), Range(1, 128, 64), Range(1, 2048, 1024)
_TOTAL = Range(1, 512, 256)
_HEAD_SIZES = (64, 128, 256, 96, 80, 32, 48, 112, 160, 192, 72, 40, 24, 16, 8, 4)


def state_advice(model: Source, spec: Specialization) -> Advice | None:
    if not (patterns := _likely_patterns(model)):
        return None
    links = find_links(patterns, model)
    if links.keys() & spec.constants.keys():
        return None
    flags = [x for own, fed in patterns.items() for x in ("--state", fed if own == fed else f"{own}={fed}")]
    if _BRANCH in model.input_shapes and _BRANCH not in spec.constants:
        flags += ["--const", f"{_BRANCH}=true"]
        spec = replace(spec, constants={**spec.constants, _BRANCH: np.array(True)})
    given = spec.with_implied_dims(model.input_shapes).dims
    # A length that was fixed has to become a range.
    lengths = dict.fromkeys([*_growing_dimensions(model, links), *derived_dimensions(model, links)])
    stale = tuple(name for name in lengths if isinstance(spec.dims.get(name), int))
    spec = replace(spec, dims={name: size for name, size in given.items() if name not in stale})
    instead = f"drop the sizes given for {' and '.join(map(repr, stale))}, and add" if stale else "add"
    name, output = next(item for item in links.items() if item[0] != item[1])
    reason = (
        f"the output {output!r} looks like the next run's {name!r}. To keep such tensors on the device, "
        f"{instead}"
    )
    return with_state_sizes(model, Advice(spec, links, tuple(flags), stale, reason))


def with_state_sizes(model: Source, advice: Advice) -> Advice:
    spec, links = advice.spec, advice.links
    spec = spec if advice.dropped else spec.with_implied_dims(model.input_shapes)
    added = _open_dimensions(model, spec, links)
    with suppress(CompileError):  # a window's mask, say, does not follow from its length
        known = {**spec.dims, **declared_sums(model, replace(spec, dims={**spec.dims, **added}), links)}
        added |= {name: _TOTAL for name in derived_dimensions(model, links) if name not in known}
    flags = (word for name, size in added.items() for word in ("--dim", f"{name}={size}"))
    return replace(advice, spec=replace(spec, dims={**spec.dims, **added}), flags=(*advice.flags, *flags))


def _likely_patterns(model: Source) -> dict[str, str]:
    inputs, outputs = model.input_shapes, model.output_shapes
    found: dict[str, str] = {}
    fed: dict[str, str] = {}

    def is_likely(name: str, output: str) -> bool:
        is_new = name not in fed and output not in fed.values()
        fits = output in outputs and _may_feed(outputs[output], inputs[name])
        return is_new and fits and bool(_STATE_NAME.search(name))

    for pattern in _PATTERNS if any(map(_STATE_NAME.search, inputs)) else ():
        source, target = pattern.split("=")
        with suppress(CompileError):
            links = find_links({source: target}, model)
            if source not in found and all(is_likely(*link) for link in links.items()):
                # A single pair reads better by its names.
                found |= {source: target} if len(links) > 1 else {out: name for name, out in links.items()}
                fed |= links
    if len(fed) in (0, len(outputs)):
        return {}
    unfed = (re.sub(r"\d+", "*", name) for name in inputs if name not in fed and name.startswith("past"))
    return found | {pattern: pattern for pattern in unfed if not pattern.endswith("length")}


def _may_feed(output: DeclaredShape | None, fed: DeclaredShape | None) -> bool:
    """No flag changes a size that the model declares as a number."""
    if output is None or fed is None:
        return True
    numbers = ({a, b} for a, b in zip(output, fed, strict=False) if isinstance(a, int) and isinstance(b, int))
    return len(output) == len(fed) and all(len(pair) == 1 for pair in numbers)


def _growing_dimensions(model: Source, links: Links) -> Iterator[str]:
    """One that leads another input is a batch, whatever the exporter calls it in the output."""
    batches = {shape[0] for name, shape in model.input_shapes.items() if shape and name not in links}
    for name, output in links.items():
        shape = (model.input_shapes[name] if output != name else None) or ()
        for size, later in zip(shape, model.output_shapes.get(output) or shape, strict=False):
            is_renamed = isinstance(later, str) and later != size and not re.search("dim|batch", str(size))
            is_length = (is_renamed and size not in batches) or "past" in str(size)
            if isinstance(size, str) and "encoder" not in size and is_length:
                yield size


def _open_dimensions(model: Source, spec: Specialization, links: Links) -> dict[str, int | Range]:
    shapes = {x: shape or () for x, shape in model.input_shapes.items() if x not in spec.constants}
    growing, known = set(_growing_dimensions(model, links)), {*spec.dims, *derived_dimensions(model, links)}
    passed = {size for name, shape in shapes.items() if name not in links for size in shape}
    held = {size for name in links for size in shapes[name]}
    found: dict[str, int | Range] = {}
    unknown = []
    for size in dict.fromkeys(size for x, shape in shapes.items() if x not in spec.shapes for size in shape):
        if not isinstance(size, str) or size in known:
            continue
        if size in growing or "encoder" in size:
            found[size] = _PAST if size in growing else _ENCODED
        elif "batch" in size.lower() or (size in passed and size in held):
            found[size] = 1
        elif size in passed:
            # That branch is exported for one token, and may lack a causal mask.
            found[size] = 1 if _BRANCH in model.input_shapes else _TOKENS
        else:
            unknown.append(size)
    # The size of a head is whichever the first layer takes.
    first = dict(list(links.items())[:1])
    for size in _HEAD_SIZES if unknown else ():
        with suppress(CompileError):
            dims = {**spec.dims, **found, **dict.fromkeys(unknown, size)}
            lower_by_hand(model, replace(spec, dims=dims, outputs=list(first.values())), links)
            return found | dict.fromkeys(unknown, size)
    return found
