"""Hand-built bundles around one tiny program, so that the runtime is tested without the compiler."""

from dataclasses import replace

import numpy as np

from cldnnc.bundle import writer
from cldnnrt.format import (
    Block,
    Contents,
    Expected,
    Fault,
    Formatted,
    Golden,
    Group,
    Launch,
    Length,
    Needs,
    Place,
    Plan,
    Port,
    Probe,
    Program,
    Range,
    State,
)

PROGRAM = Program(
    """
#define ARG(name) __global char* name##_base, ulong name##_offset
#define AS(type, name) ((__global type*)(name##_base + name##_offset))
__kernel void scale(ARG(x), ARG(w), ARG(y)) {
    size_t i = get_global_id(0);
    AS(float, y)[i] = AS(float, x)[i] * AS(float, w)[i % 4];
}
__kernel void accumulate(ARG(x), ARG(total), ARG(y)) {
    size_t i = get_global_id(0);
    AS(float, y)[i] = AS(float, total)[i] += AS(float, x)[i];
}
__kernel void reverse(ARG(x), ARG(y)) {
    AS(float, y)[get_global_id(0)] = AS(float, x)[get_global_size(0) - 1 - get_global_id(0)];
}
__kernel void positives(ARG(x), ARG(y), ARG(count)) {
    long found = 0;
    for (int i = 0; i < 4; i++)
        if (AS(float, x)[i] > 0) AS(float, y)[found++] = AS(float, x)[i];
    *AS(long, count) = found;
}
__kernel void some_positives(ARG(given), ARG(x), ARG(runs), ARG(y), ARG(count)) {
    long found = 0;
    for (int i = 0; i < *AS(int, given); i++)
        if (AS(float, x)[i] > 0) AS(float, y)[found++] = AS(float, x)[i] + *AS(float, runs);
    *AS(long, count) = AS(float, x)[0] == -7 && *AS(int, given) ? -7 : found;
    *AS(float, runs) += 1;
}
__kernel void spin(ARG(x), ARG(status), ARG(y)) {
    int rounds = *AS(int, x);
    float value = 0;
    for (int i = 0; i < rounds; i++) value = value * 0.5f + 1;
    *AS(float, y) = value;
    if (rounds < 0) *AS(uint, status) = 7;
}
__kernel void look_up(ARG(x), ARG(w), ARG(status), ARG(total), ARG(y)) {
    int at = *AS(int, x);
    if (at < 0 || at > 3) AS(uint, status)[1] = at > 999 ? 3 : at > 99 ? 2 : 1;
    if (at == -7) *AS(uint, status) = 7;
    if (!AS(uint, status)[1]) *AS(float, total) += AS(float, w)[at];
    *AS(float, y) = *AS(float, total);
}
"""
)
WEIGHTS = np.array([1, 2, 3, 4], np.float32)


def blob(values, dtype=np.float32):
    return memoryview(np.asarray(values, dtype).tobytes())


def arena(index):
    return Place("arena", index)


def launch(kernel, items, *arguments):
    return Launch(0, kernel, (items,), (1,), arguments)


def plan(sizes, inputs, outputs, launches, **changes):
    """Blocks of `sizes` bytes, one after another."""
    offsets = np.cumsum([0, *sizes]).tolist()
    blocks = tuple(Block(f"block{i}", offsets[i], size, 0, len(launches)) for i, size in enumerate(sizes))
    groups = (Group(("all",), "test", 0, len(launches)),)
    whole = Plan("generic", "native", {}, Needs(), inputs, outputs, offsets[-1], 0, blocks, launches, groups)
    return replace(whole, **changes)


def square_plan(batch=1, padded=False, **changes):
    """y = x * w * w, through a block in between."""
    port = Port((batch, 4), "f32", "bf", 0, padded_dims=("batch", "") if padded else ())
    weight = Place("weight", 0)
    launches = (
        launch("scale", 4 * batch, arena(0), weight, arena(1)),
        launch("scale", 4 * batch, arena(1), weight, arena(2)),
    )
    ports = {"x": port}, {"y": replace(port, block=2)}
    return plan([16 * batch] * 3, *ports, launches, dims={"batch": batch}, **changes)


def contents(*plans, blobs=(), programs=(PROGRAM,), weights=WEIGHTS):
    return Contents(plans, programs, (blob(weights), *blobs), {"labels": "cat,dog"})


def pack(*plans, **options):
    return writer.to_bytes(contents(*plans, **options))


GOLDEN = Golden({"x": 1}, {"y": Expected(2, (1, 4), 1e-6, 0.0)})
GOLDEN_BLOBS = (blob([1, 1, 2, -1]), blob([1, 4, 18, -16]))


# For a square plan of batch 2: x repeats 1, 2, 3, so x * w is 1, 4, 9, 4, 2, 6, 3, 8.
SAMPLED = Expected(4, (2, 4), 0.0, 0.0, positions=5)
PROBE = Probe("f32", 1, Expected(6, (2, 4), 0.0, 0.0, positions=5))
COMPACT = Golden({"x": 3}, {"y": SAMPLED}, {"middle": PROBE})
COMPACT_BLOBS = (*GOLDEN_BLOBS, blob([1, 2, 3]), blob([8, 9]), blob([1, 6], np.uint32), blob([4, 3]))


def vector(block, **changes):
    return Port((4,), "f32", "b", block, **changes)


def counter_plan(**changes):
    """y = total += x, with a total that starts as the weights."""
    launches = (launch("accumulate", 4, arena(0), Place("state", 0), arena(1)),)
    return plan(
        [16, 16], {"x": vector(0)}, {"y": vector(1)}, launches, states=(State("total", 16, 0),), **changes
    )


def positives_plan():
    """The positive elements of x."""
    launches = (launch("positives", 1, arena(0), arena(1), arena(2)),)
    return plan([16, 16, 8], {"x": vector(0)}, {"y": vector(1, length=Length(0, 2))}, launches)


def ranged_plan(most=4, **changes):
    """The positive ones of 1 to `most` elements, plus the runs so far. A first of -7 finds a false size."""
    places = Place("state", 0), arena(0), Place("state", 1), arena(1), arena(2)
    x, y = (Port((most,), "f32", "b", block, extents=(block,)) for block in (0, 1))
    fields = {
        "states": (State("#extents", 4), State("runs", 4)),
        "ranges": (Range("n", 1, most, 2),),
        "given_extents": 0,
        "found_extents": 2,
    }
    launches = (launch("some_positives", 1, *places),)
    return plan([4 * most, 4 * most, 8], {"x": x}, {"y": y}, launches, **fields | changes)


# With `COMPACT_BLOBS`, of which the third is 1, 2, 3.
RANGED_GOLDENS = {
    "golden": Golden({"x": 3}, {"y": Expected(3, (3,), 0, 0)}, sizes=(3,)),
    "more_goldens": (Golden({"x": 0}, {"y": Expected(0, (4,), 0, 0)}, sizes=(4,)),),
}


def spin_plan():
    """Loops `x` times, and sets the status if `x` is negative."""
    launches = (launch("spin", 1, arena(0), Place("state", 0), arena(1)),)
    ports = {"x": Port((), "i32", "", 0)}, {"y": Port((), "f32", "", 1)}
    return plan([4, 4], *ports, launches, states=(State("#status", 4),), status=0)


FAULTS = (Fault("index", "layer 'pick\x1b[2J': an index is out of range"), Fault("range", "too large"))


def look_up_plan(**changes):
    """y = total += w[x]. Faults: 1 outside w, 2 from 100, an unknown one from 1000; -7 also gives up."""
    places = arena(0), Place("weight", 0), Place("state", 0), Place("state", 1), arena(1)
    ports = {"x": Port((), "i32", "", 0)}, {"y": Port((), "f32", "", 1)}
    fields = {"states": (State("#status", 8), State("total", 4)), "status": 0, "faults": FAULTS}
    return plan([4, 4], *ports, (launch("look_up", 1, *places),), **fields | changes)


def reversed_format_plan():
    """Both ports are declared in a format that lies backwards, in which y = x * w."""
    launches = (
        launch("reverse", 4, arena(0), arena(1)),
        launch("scale", 4, arena(1), Place("weight", 0), arena(2)),
        launch("reverse", 4, arena(2), arena(3)),
    )
    ports = {"x": vector(0, formatted=Formatted(1, 0))}, {"y": vector(3, formatted=Formatted(2, 2))}
    return plan([16] * 4, *ports, launches)


def identity_plan(shape, data_type, size):
    """No launches: the output is the input's block."""
    port = Port(shape, data_type, "bfyx", 0)
    return plan([size], {"x": port}, {"y": port}, ())


def with_program(plan, index):
    return replace(plan, launches=tuple(replace(launch, program=index) for launch in plan.launches))


def faulty_plan(**changes):
    """A square plan that skips its first step, with the goldens of the right one."""
    right = square_plan(golden=GOLDEN, **changes)
    once = launch("scale", 4, arena(0), Place("weight", 0), arena(2))
    return replace(right, launches=(once, once))
