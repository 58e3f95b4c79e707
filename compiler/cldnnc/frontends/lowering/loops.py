"""Loops. The body is lowered once, as a region, or again if the sizes that it carries change."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cldnnc.frontends.builder import Builder, Point
from cldnnc.frontends.lowering import variables, views
from cldnnc.frontends.regions import Region
from cldnnc.frontends.sizing import LONGEST, LimitError
from cldnnc.ir import functions as fn
from cldnnc.ir import sizes as sz
from cldnnc.ir.control import counted_down
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Scalar, ShapeError, Subscript, Tensor, cast
from cldnnc.ir.extents import offset
from cldnnc.ir.index import with_axis
from cldnnc.ir.sizes import Dim, Size

Axis = tuple[int, int]  # the number of a carried tensor, and one of its axes

_MOST_LOWERINGS = 8


class Iteration(NamedTuple):
    """What a body gives."""

    carried: Sequence[Tensor]
    rows: Sequence[Tensor] = ()  # to be stacked
    going: Expr | None = None  # whether to go on, unless that is always so
    # By a carried tensor's number, if it is the old one with another joined on: that other, and the axis.
    appended: Mapping[int, tuple[Tensor, int]] = {}


Body = Callable[[Size | Expr, Sequence[Tensor]], Iteration]  # from its number and what is carried


class _Bound(NamedTuple):
    """On a carried size that changes."""

    most: int
    growth: int | None = None  # in each iteration, if `most` was worked out from that
    is_chosen: bool = False  # by the user


def repeat(
    builder: Builder,
    count: Size | Expr | None,
    initial: Sequence[Tensor],
    body: Body,
    starts: Expr | None = None,
    backwards: Container[int] = (),
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carried tensors and the stacks, after at most `count` iterations, or none unless it `starts`.

    The stacks whose numbers are in `backwards` fill from their ends. Nothing may end such a loop early.
    """
    if isinstance(count, int | Dim):
        count = sz.maximum(count, 0) if sz.highest(count) < LONGEST else cast(count, DType.i64)
    bounds: dict[Axis, _Bound] = {}
    for _ in range(_MOST_LOWERINGS):
        mark = builder.mark()
        loop = _Loop(builder, count, starts, initial, bounds)
        with builder.region(loop.counter, iteration=cast(loop.number, DType.i64)) as region:
            done = body(loop.number, loop.carried)
            if not (wider := loop.wider_bounds(done.carried)):
                loop.carry(region, done)
                stacks = [loop.stack(region, x, done, at in backwards) for at, x in enumerate(done.rows)]
                loop.advance(region, done.going)
                break
        builder.take_back(mark)
        bounds |= wider
    else:
        raise LimitError("the sizes that it carries from one iteration to the next do not settle")
    return loop.last_carried(done), loop.filled(stacks, done)


def entry_at(builder: Builder, source: Tensor, axis: int, position: Size) -> Tensor:
    """The slice at a position that is sure to be there, without that axis."""
    axis = views.checked_axis(axis, source.rank)
    sizes = (*source.sizes[:axis], *source.sizes[axis + 1 :])
    return builder.gather(source, sizes, lambda at: (*at[:axis], position, *at[axis:]))


@dataclass
class _Loop:
    builder: Builder
    count: Size | Expr | None
    starts: Expr | None
    initial: Sequence[Tensor]
    bounds: Mapping[Axis, _Bound]
    _holders: dict[Axis, Tensor] = field(default_factory=dict)  # of the sizes that change
    _row_sizes: dict[Tensor, list[Size]] = field(default_factory=dict)  # of each stack

    def __post_init__(self) -> None:
        builder = self.builder
        self._outer = variables.known_symbols(builder)
        self._most = sz.highest(self.count) if isinstance(self.count, int | Dim) else None
        first = self._certain(0, self.starts, is_sure=True)
        # The flag, and the iteration's number where that has a bound. It is then a size like any other.
        self.counter = variables.declare(builder, (2,), DType.i32, lambda at: _pair(at, first, 0))
        self.number: Size | Expr
        if self._most is None:
            self._wide_counter = variables.declare(builder, (), DType.i64, lambda _: 0)
            self.number = self._wide_counter[()]
        else:
            self.number = builder.sizing.held_in(self.counter, 1, 0, max(self._most - 1, 0))
        self.carried = [self._declare(number, x) for number, x in enumerate(self.initial)]

    def wider_bounds(self, carried: Sequence[Tensor]) -> dict[Axis, _Bound]:
        """For the sizes that have no room yet for what the body makes of them."""
        wider = {}
        for number, (old, new) in enumerate(zip(self.carried, carried, strict=True)):
            if (old.rank, old.dtype) != (new.rank, new.dtype):
                raise ShapeError(f"its body turns {old} into {new}; type and number of axes must stay")
            for axis, (before, after) in enumerate(zip(old.sizes, new.sizes, strict=True)):
                bound = self.bounds.get((number, axis))
                if bound is None and not sz.same(before, after):
                    wider[number, axis] = _Bound(max(sz.highest(before), sz.highest(after)))
                elif bound and sz.highest(after) > bound.most and not bound.is_chosen:
                    growth = sz.highest(after - before)
                    if bound.growth is None or growth > bound.growth:
                        first = self.initial[number].shape[axis]
                        wider[number, axis] = self._grown(first, growth, is_steady=bound.growth is None)
        return wider

    def carry(self, region: Region, done: Iteration) -> None:
        builder = self.builder
        for (number, axis), holder in self._holders.items():
            size, bound = done.carried[number].sizes[axis], self.bounds[number, axis]
            if bound.is_chosen:
                builder.sizing.require_within(size, bound.most)
            variables.assign_size(builder, region, holder, sz.minimum(size, bound.most))
        for number, (old, new) in enumerate(zip(self.carried, done.carried, strict=True)):
            part, axis = done.appended.get(number, (None, 0))
            # A kernel may store past a size that varies, which here could hit what is there already.
            if part and isinstance(part.sizes[axis], int) and (number, axis) in self._holders:
                self._append(region, old, part, axis, new)
            else:
                variables.assign(builder, region, old, new)

    def stack(self, region: Region, row: Tensor, done: Iteration, is_backwards: bool) -> Tensor:
        builder, exact = self.builder, self._exact_count(done)
        if exact is None:
            length: Size = builder.sizing.bound(self._most)
            if length != self._most:
                builder.sizing.require_within(self.number + 1, sz.highest(length))
        else:
            length = builder.sizing.limited(exact)
        sizes = [self._row_size(region, size) for size in row.sizes]
        # A self-test cuts loops short, and must not find stale rows then.
        first = None if exact is None else lambda _: 0
        is_known = self._outer >= set(sz.symbols_of(row.sizes))
        stack = variables.declare(
            builder, (length, *(sizes if is_known else row.shape)), row.dtype, first, region
        )
        place: Subscript = cast(length - 1, DType.i32) - self.number if is_backwards else self.number
        variables.assign_each(builder, region, stack, row.sizes, row.__getitem__, lambda at: (place, *at))
        self._row_sizes[stack] = sizes
        return stack

    def advance(self, region: Region, going: Expr | None) -> None:
        builder, counter = self.builder, self.counter
        following = self._iterations_done() + 1

        def element(at: Point) -> Expr:
            if going is None and self._most is not None:
                return counted_down(counter)
            return _pair(at, self._certain(following, going, is_sure=going is None), following)

        variables.assign_each(builder, region, counter, (2,), element)
        if self._most is None:
            variables.assign_each(builder, region, self._wide_counter, (), lambda _: following)

    def last_carried(self, done: Iteration) -> list[Tensor]:
        """A size that grows evenly over a known count is known at the end."""
        count = self._exact_count(done)

        def last(first: Tensor, old: Tensor, new: Tensor) -> Tensor:
            sizes = list(old.sizes)
            for axis, (before, after) in enumerate(zip(old.sizes, new.sizes, strict=True)):
                if count is not None and self._outer >= set(sz.symbols_of([after - before])):
                    whole = first.sizes[axis] + count * (after - before)
                    sizes[axis] = (
                        whole if 0 <= sz.lowest(whole) <= sz.highest(whole) <= old.shape[axis] else before
                    )
            if tuple(sizes) == old.sizes:
                return old
            return self.builder.compute(
                sizes,
                old.dtype,
                lambda at: fn.where(fn.present(at, old.sizes), old[at], fn.cast(0, old.dtype)),
            )

        return list(map(last, self.initial, self.carried, done.carried))

    def filled(self, stacks: Sequence[Tensor], done: Iteration) -> list[Tensor]:
        if not stacks:
            return []
        length = stacks[0].sizes[0]
        if self._exact_count(done) is None:
            length = self.builder.sizing.symbol(self._iterations_done(), 0, sz.highest(length))
        return [
            views.strided_slice(self.builder, x, [views.Cells(0, n) for n in (length, *self._row_sizes[x])])
            for x in stacks
        ]

    def _declare(self, number: int, first: Tensor) -> Tensor:
        sizes = list(first.sizes)
        for axis, size in enumerate(first.sizes):
            if bound := self.bounds.get((number, axis)):
                self._holders[number, axis], sizes[axis] = variables.declare_size(
                    self.builder, size, 0, bound.most
                )
        return variables.declare(self.builder, sizes, first.dtype, first.__getitem__)

    def _certain(self, done: Scalar, going: Expr | None, is_sure: bool) -> Expr:
        """The flag after so many iterations. `is_sure` says that only the count can end the loop."""
        left = fn.cast(LONGEST if self.count is None else cast(self.count, DType.i64) - done, DType.i64)
        flag = fn.cast(fn.clip(left, 0, LONGEST if is_sure else 1), DType.i32)
        return flag if going is None else fn.where(going, flag, 0)

    def _iterations_done(self) -> Expr:
        return self._wide_counter[()] if self._most is None else self.counter[1]

    def _exact_count(self, done: Iteration) -> Size | None:
        is_exact = self.starts is None and done.going is None
        return self.count if is_exact and isinstance(self.count, int | Dim) else None

    def _grown(self, first: int, growth: int, is_steady: bool) -> _Bound:
        natural = first + growth * self._most if is_steady and self._most is not None else None
        most = max(self.builder.sizing.bound(natural), first)
        return _Bound(most, growth, is_chosen=most != natural)

    def _append(self, region: Region, old: Tensor, part: Tensor, axis: int, new: Tensor) -> None:
        """Writes only the new part, so that the time does not grow with the square of the count."""
        sizes = list(map(sz.minimum, with_axis(new.sizes, axis, part.sizes[axis]), old.shape))
        start = offset(old.sizes[axis])
        variables.assign_each(
            self.builder,
            region,
            old,
            sizes,
            part.__getitem__,
            lambda at: with_axis(at, axis, at[axis] + start),
        )

    def _row_size(self, region: Region, size: Size) -> Size:
        """One that the body works out must be the same in every iteration."""
        if self._outer >= set(sz.symbols_of([size])):
            return size
        holder, kept = variables.declare_size(self.builder, 0, 0, sz.highest(size), region)
        is_alike = fn.equal(self.number, 0) | fn.equal(kept, size)
        self.builder.sizing.require(is_alike, "gave results of different shapes to stack")
        variables.assign_size(self.builder, region, holder, size)
        return kept


def _pair(point: Point, first: Scalar, second: Scalar) -> Expr:
    return fn.where(fn.equal(point[0], 0), fn.cast(first, DType.i32), fn.cast(second, DType.i32))
