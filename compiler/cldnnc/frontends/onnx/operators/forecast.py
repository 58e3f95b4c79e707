"""Learns from one iteration of a Loop or Scan what the others would be, so that a sketch can skip them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from cldnnc.common import limits
from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import views
from cldnnc.frontends.onnx.model import Body
from cldnnc.frontends.onnx.operators.elementwise import FUNCTIONS
from cldnnc.frontends.onnx.registry import Value
from cldnnc.ir.dtypes import Array
from cldnnc.ir.expr import Tensor
from cldnnc.ir.index import with_axis
from cldnnc.reference import evaluate_node
from cldnnc.reference.cost import elements

Item = TypeVar("Item")

# Their lowerings read no value.
_PLAIN = frozenset({*FUNCTIONS, "Cast", "Identity"})


def is_sample(builder: Builder, done: int) -> bool:
    """Whether to learn from the last of `done` iterations. The first is unlike the others too often."""
    return builder.tally.may_skip and done > 1 and done.bit_count() == 1  # ever rarer, for linear time


def has_plain_condition(body: Body) -> bool:
    """Whether a Loop's condition is plain arithmetic, and so alike in iterations that differ otherwise."""
    changing = set(body.inputs)
    for node in body.nodes_for(body.outputs):
        if not changing.isdisjoint(node.reads):
            changing.update(node.outputs)
    sources = {name: node.reads for name, node in body.producers.items() if name in changing}
    sources |= {old: [new] for old, new in zip(body.inputs[2:], body.outputs[1:], strict=False)}
    needed = changing & _reachable(body.outputs[:1], sources)
    return all(body.producers[name].title in _PLAIN for name in needed if name in body.producers)


class Iteration:
    """Make one before lowering an iteration, and ask it afterwards."""

    def __init__(self, builder: Builder, carried: Sequence[Value]) -> None:
        self._builder, self._carried = builder, carried
        self._operations, self._nodes = builder.tally.operations, builder.tally.nodes
        self._chosen = builder.tally.chosen
        self._first_node, self._first_read = builder.node_count, len(builder.reads)

    def is_typical(self, own: Sequence[Tensor], results: Sequence[Value]) -> bool:
        """Whether all later iterations would be lowered alike, as they are unless a changing value is read.

        `own` are the tensors that each iteration gets anew, and `results` what this one carries on.
        """
        changes, reads = self._changes(results), self._builder.reads[self._first_read :]
        sources = {node.output: node.inputs for node in self._builder.nodes_from(self._first_node)}
        return (
            len(changes) == sum(new is not old for old, new in zip(self._carried, results, strict=True))
            and self._keep_their_kind(changes)
            and _reachable(reads, sources).isdisjoint((*own, *changes))
        )

    def _changes(self, results: Sequence[Value]) -> dict[Tensor, Tensor]:
        """What follows each carried tensor that changes."""
        return {
            old: new
            for old, new in zip(self._carried, results, strict=True)
            if new is not old and isinstance(old, Tensor) and isinstance(new, Tensor)
        }

    def _keep_their_kind(self, changes: Mapping[Tensor, Tensor]) -> bool:
        """Also false where tensors share or swap places, since one iteration cannot tell those apart."""

        def kind(tensor: Tensor) -> object:
            return tensor.shape, tensor.dtype, self._builder.is_constant(tensor)

        places = Counter(value for value in self._carried if isinstance(value, Tensor))
        return all(
            kind(old) == kind(new) and places[old] == 1 and new not in places for old, new in changes.items()
        )

    def length(self, number: Tensor, going: Tensor, results: Sequence[Value], most: int) -> int | None:
        """How often a Loop runs, up to `most`, if each iteration computes `going` as the one at `number` did.

        The operations behind that condition are run again, which is far quicker than lowering them.
        """
        builder, changes = self._builder, self._changes(results)
        nodes = builder.nodes_from(self._first_node)
        sources = {node.output: node.inputs for node in nodes} | {old: (new,) for old, new in changes.items()}
        needed = _reachable([going], sources)
        if not self._keep_their_kind({old: new for old, new in changes.items() if old in needed}):
            return None
        nodes = [node for node in nodes if node.output in needed]
        if sum(map(elements, nodes)) * most > limits.MAX_EVALUATED_ELEMENTS:
            return None
        values: dict[Tensor, Array] = {}
        for tensor in needed:
            if (value := builder.known_value(tensor)) is None:
                return None
            values[tensor] = value
        done = int(builder.value_of(number)) + 1
        if needed.isdisjoint((number, *changes)):
            return most if values[going].item() else done
        # The reference takes a tensor's own data before any other value.
        variables = {
            old: Tensor(old.name, old.shape, old.dtype) for old in (number, *changes) if old in needed
        }
        nodes = [node.reading(variables) for node in nodes]
        while done < most and values[going].item():
            values |= {
                variable: np.array(done, np.int64) if old is number else values[changes[old]]
                for old, variable in variables.items()
            }
            for node in nodes:
                values[node.output] = evaluate_node(node, values)
            done += 1
        return done

    def skips(self, times: int, is_typical: bool) -> bool:
        """Whether so many more are to be left out. If so, they have been counted."""
        tally = self._builder.tally
        if not times or not (is_typical or tally.may_estimate):
            return False
        operations, nodes = tally.operations - self._operations, tally.nodes - self._nodes
        chosen = tally.chosen - self._chosen
        if not tally.skips(times * max(operations, nodes, 1)):
            return False
        if is_typical:
            tally.add_nodes(times * nodes)
            tally.chosen += times * chosen
        else:
            tally.has_estimated = True
            operations -= chosen  # the others may choose cheaper branches
        tally.add_operations(times * operations)
        return True

    def stand_ins(self, results: Sequence[Value]) -> list[Value]:
        """What the last iteration would carry on."""
        return [
            self._builder.stand_in(new) if new is not old and isinstance(new, Tensor) else new
            for old, new in zip(self._carried, results, strict=True)
        ]


def stack(builder: Builder, parts: Sequence[Tensor], axis: int, skipped: int) -> Tensor:
    """The results of all iterations, of which the last `skipped` are missing from `parts`."""
    joined = views.stack(builder, parts, axis)
    if not skipped:
        return joined
    builder.tally.add_operations(skipped if joined.size else 0)  # each part gets its new axis
    return builder.stand_in(joined, with_axis(joined.shape, axis % joined.rank, len(parts) + skipped))


def _reachable(starts: Sequence[Item], sources: Mapping[Item, Sequence[Item]]) -> set[Item]:
    found, pending = set(), list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += sources.get(item, ())
    return found
