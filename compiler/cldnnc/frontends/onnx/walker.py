"""Lowers a graph's nodes in order, through subgraphs and functions.

A node that fails is noted and its outputs stay unknown. Nodes that read them are still checked as far as
they can be, so that one message lists everything.
"""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from cldnnc.errors import CompileError
from cldnnc.frontends.builder import Builder, TooManyOperationsError
from cldnnc.frontends.onnx import operators  # noqa: F401  (fills the registry)
from cldnnc.frontends.onnx.continuations import MOST_NESTED, Continuation, has_open_shape
from cldnnc.frontends.onnx.counting import NodeCount
from cldnnc.frontends.onnx.errors import Failure, NotConstantError, UnlikeBranchesError, UnsupportedError
from cldnnc.frontends.onnx.four_bit import FourBit
from cldnnc.frontends.onnx.model import Attribute, Body, OnnxNode
from cldnnc.frontends.onnx.registry import Call, Value
from cldnnc.frontends.onnx.schemas import Signature, signature
from cldnnc.frontends.sizing import LimitError, UnboundedError
from cldnnc.ir.expr import ShapeError, Tensor

Functions = Mapping[tuple[str, str, str], Body]


class _UnknownError(Exception):
    """A value is missing because of a problem that has been noted."""


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)  # None where it is unknown
    attributes: Mapping[str, Attribute] = field(default_factory=dict)  # of the function being expanded
    omitted: frozenset[str] = frozenset()  # that function's inputs which its caller left out
    caller: str = ""
    names_nodes: bool = True  # False inside ONNX's own functions, whose nodes mean nothing to the user
    depth: int = 0
    continuations: int = 0  # that lie around it

    def name_of(self, node: OnnxNode) -> str:
        if not self.names_nodes:
            return self.caller
        return f"{self.caller}/{node.name}" if self.caller else node.name


class Walker:
    def __init__(
        self,
        builder: Builder,
        functions: Functions,
        failure: Failure,
        unrolls: bool,
        four_bit: FourBit,
    ) -> None:
        self._builder = builder
        self._functions, self._four_bit = functions, four_bit
        self._failure, self._unrolls = failure, unrolls
        self._count = NodeCount(builder, self._function)
        self.has_loops = False
        self.is_hopeless = False  # whether an operator is refused, however loops are lowered
        self._origins: dict[Tensor, tuple[Call, Sequence[Any]]] = {}

    def lower(self, body: Body, scope: Scope, wanted: Sequence[str]) -> None:
        """Add to `scope.values`, which has the body's inputs, what is needed for `wanted`."""
        later = deque(body.nodes_for(wanted))
        with self._count.lowering(body, len(later), scope.depth):
            for name in dict.fromkeys([*(name for node in later for name in node.reads), *wanted]):
                if name in body.initializers and name not in scope.values.maps[0]:
                    scope.values[name] = self._initializer(body, name)
            while later:
                node = later.popleft()
                if node.title == "If" and scope.continuations < MOST_NESTED:
                    self._lower_if(node, Continuation(node, later, wanted), scope)
                else:
                    self._define(node, self._lower_node(node, scope), scope)

    def _define(self, node: OnnxNode, results: Sequence[Value | None], scope: Scope) -> None:
        for position, name in enumerate(node.outputs):
            value = scope.values[name] = results[position] if position < len(results) else None
            if name and isinstance(value, Tensor) and not scope.depth:
                self._builder.label(value, name)

    def _lower_if(self, node: OnnxNode, continuation: Continuation, scope: Scope) -> None:
        own = scope
        while True:
            mark = self._builder.mark()
            with self._failing_apart() as failure:
                results = self._lower_node(node, own)
            is_unlike = failure.has_unlike_branches or (own is not scope and has_open_shape(results))
            if not is_unlike or not continuation.can_grow:
                break
            self._builder.take_back(mark)
            for other in continuation.grow():
                self._define(other, self._lower_node(other, scope), scope)
            node, own = continuation.as_node(), replace(scope, continuations=scope.continuations + 1)
        self._failure.joined(failure)
        self._define(node, results, scope)

    @contextmanager
    def _failing_apart(self) -> Iterator[Failure]:
        outer, self._failure = self._failure, Failure(self._failure.problems.origin)
        try:
            yield self._failure
        finally:
            self._failure = outer

    def _function(self, node: OnnxNode) -> Body | None:
        return self._functions.get((node.domain, node.operator, node.overload))

    def _initializer(self, body: Body, name: str) -> Tensor | None:
        try:
            tensor = self._builder.constant(body.initializers[name].array)
        except ValueError as error:
            self._note("", error, "weight", name)
            return None
        self._builder.label(tensor, name)
        return self._four_bit.marked(tensor, body.initializers[name].is_four_bit)

    def _lower_node(self, node: OnnxNode, scope: Scope) -> Sequence[Value | None]:
        name = scope.name_of(node)
        if scope.omitted:
            node = replace(node, inputs=tuple("" if item in scope.omitted else item for item in node.inputs))
        try:
            for read in node.inputs:
                if read and read not in scope.values:
                    raise ShapeError(f"nothing in the graph provides its input {read!r}")
            with self._builder.layer(name), np.errstate(all="ignore"):
                return self._dispatch(node, scope)
        except _UnknownError:
            pass
        except TooManyOperationsError as error:
            raise CompileError(f"{error}, reached at the node {name!r}") from None
        except Failure as failure:
            self._failure.joined(failure)
        except ValueError as error:
            self._note(node.title, error, "node", name)
        except (LookupError, ArithmeticError, AttributeError) as error:
            # Models can be invalid in more ways than the lowerings test for.
            inputs = [scope.values.get(read) for read in node.inputs]
            shapes = ", ".join(str(list(value.sizes)) for value in inputs if isinstance(value, Tensor))
            cause = f"it is not valid for inputs of shape {shapes} ({error})"
            self._note(node.title, ShapeError(cause), "node", name)
        return ()

    def _note(self, subject: str, error: Exception | str, noun: str, name: str) -> None:
        failure = self._failure
        failure.problems.add(subject, error, noun, name)
        failure.is_of_shapes &= isinstance(error, ShapeError) and not isinstance(error, LimitError)
        failure.has_unlike_branches |= isinstance(error, UnlikeBranchesError)
        if isinstance(error, NotConstantError):
            failure.not_constant.append(error.tensor)
        elif isinstance(error, UnboundedError):
            failure.not_constant += error.tensors

    def _attempt(
        self, node: OnnxNode, name: str, lower: Callable[[], Sequence[Value]]
    ) -> Sequence[Value] | Failure:
        mark = self._builder.mark()
        self.has_loops |= node.operator != "If"
        with self._failing_apart() as own:
            try:
                return lower()
            except _UnknownError:
                own.is_of_shapes &= bool(own.problems.found)  # else it reads what failed before
            except TooManyOperationsError:
                raise
            except ValueError as error:
                self._note(node.title, error, "node", name)
        self._builder.take_back(mark)
        return own

    def _dispatch(self, node: OnnxNode, scope: Scope) -> Sequence[Value | None]:
        attributes = _resolved(node.attributes, scope)
        inputs = [scope.values[name] if name else None for name in node.inputs]
        if function := self._function(node):
            settings = {**function.defaults, **attributes}
            return self._expand(function, node, inputs, settings, scope, scope.names_nodes)
        try:
            meaning = signature(node.domain, node.operator, scope.opsets.get(node.domain))
        except UnsupportedError:
            self.is_hopeless |= not scope.depth
            raise
        faults = meaning.faults(node, attributes)
        for fault in faults:
            self._note(node.title, fault, "node", scope.name_of(node))
        if faults or any(name and value is None for name, value in zip(node.inputs, inputs, strict=True)):
            for body in node.subgraphs:
                self._subgraph(body, [None] * len(body.inputs), scope)
            return ()
        return self._standard(node, meaning, attributes, inputs, scope)

    def _standard(
        self,
        node: OnnxNode,
        meaning: Signature,
        attributes: Mapping[str, Attribute],
        inputs: Sequence[Value | None],
        scope: Scope,
    ) -> Sequence[Value | None]:
        settings = {**meaning.defaults, **attributes}

        def run(body: Body, arguments: Sequence[Value]) -> list[Value]:
            results = self._subgraph(body, arguments, scope)
            if any(value is None for value in results):
                raise _UnknownError
            self._four_bit.refuse(results, "the results of a loop or branch")
            return [value for value in results if value is not None]

        def lower(values: Sequence[Value | None]) -> Sequence[Value | None]:
            meaning.check_types(values)
            self._four_bit.check(node.operator, values)
            if not meaning.operator:
                function = meaning.function(node, attributes, values)
                return self._expand(function, node, values, settings, scope, names_nodes=False)
            made = meaning.operator.lower(call, *values)
            if isinstance(made, Tensor):
                self._origins.setdefault(made, (call, values))
                self._four_bit.follow(node.operator, values, made)
            results = made if isinstance(made, Sequence) else [made]
            if any(node.outputs[len(results) :]):
                raise UnsupportedError(f"only {len(results)} of its outputs can be computed")
            return results

        layer, plain = scope.name_of(node), {name: item.value for name, item in settings.items()}
        call = Call(
            self._builder,
            layer,
            node.operator,
            meaning.version,
            plain,
            len(node.outputs),
            run,
            self._origins,
            partial(self._attempt, node, layer),
            self._unrolls,
            self._count,
            self._four_bit,
        )
        return lower(inputs)

    def _subgraph(self, body: Body, arguments: Sequence[Value | None], scope: Scope) -> list[Value | None]:
        names = [name for name in body.inputs if name not in body.initializers]
        if not len(names) <= len(arguments) <= len(body.inputs):
            raise ShapeError(f"a subgraph takes {len(names)} inputs, but is given {len(arguments)}")
        values = scope.values.new_child(dict(zip(body.inputs, arguments, strict=False)))
        return self._results(body, replace(scope, values=values, depth=scope.depth + 1))

    def _expand(
        self,
        function: Body,
        node: OnnxNode,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Attribute],
        scope: Scope,
        names_nodes: bool,
    ) -> Sequence[Value | None]:
        if len(inputs) > len(function.inputs) or any(node.outputs[len(function.outputs) :]):
            raise ShapeError("it has more inputs or outputs than its function")
        arguments = zip(function.inputs, node.inputs, inputs, strict=False)
        given = {formal: value for formal, name, value in arguments if name}
        inner = Scope(
            {**scope.opsets, **function.opsets},
            ChainMap(given),
            attributes,
            frozenset(function.inputs) - set(given),
            scope.name_of(node),
            names_nodes,
            scope.depth + 1,
        )
        used = [formal if name else "" for formal, name in zip(function.outputs, node.outputs, strict=False)]
        return self._results(function, inner, used)

    def _results(self, body: Body, scope: Scope, outputs: Sequence[str] | None = None) -> list[Value | None]:
        outputs = body.outputs if outputs is None else outputs
        self.lower(body, scope, outputs)
        for name in outputs:
            if name and name not in scope.values:
                raise ShapeError(f"nothing provides the output {name!r} of its function or subgraph")
        return [scope.values[name] if name else None for name in outputs]


def _resolved(attributes: Mapping[str, Attribute], scope: Scope) -> dict[str, Attribute]:
    """The attributes, with those that refer to the enclosing function's replaced or, if unset, dropped."""
    found = {
        name: scope.attributes.get(item.proto.ref_attr_name) if item.proto.ref_attr_name else item
        for name, item in attributes.items()
    }
    return {name: item for name, item in found.items() if item}
