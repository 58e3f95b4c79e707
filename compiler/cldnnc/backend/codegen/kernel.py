"""Builds one kernel: accessors generated from expressions, and a tile template that calls them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from cldnnc.backend.codegen.body import INT_MAX, AccessorBody, Value, type_name
from cldnnc.backend.codegen.environment import render, spelling
from cldnnc.backend.layouts.storage import Storage
from cldnnc.backend.options import Parameters
from cldnnc.backend.targets import Target
from cldnnc.common.arithmetic import round_up
from cldnnc.errors import CompileError
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, Load, Tensor, where
from cldnnc.ir.extents import definition
from cldnnc.ir.graph import Node
from cldnnc.ir.index import Index
from cldnnc.ir.rewrite import at
from cldnnc.ir.sizes import Dim, Size, highest, maximum, product, symbols_of, typical

Point = tuple[Index, ...]
# The type and width of each `Result` that an accessor is passed.
Results = Sequence[tuple[DType, int]]

_ALIGNED_BYTES = 16  # accessors rely on this of every pointer


class FaultSlot(Tensor):
    """The u32 of the plan's status through which a kernel reports what is wrong with a run's data.

    Slot n lies n words after slot 0, and holds n. To report, a kernel puts n in slot 0. So its source needs
    no number, and layers can go on sharing kernels.
    """

    def __init__(self, kind: Literal["index", "range"] | None = None, message: str = "") -> None:
        """Without a kind it is slot 0."""
        super().__init__("#fault", (), DType.u32)
        self.kind, self.message = kind, message


@dataclass
class Argument:
    name: str
    tensor: Tensor  # a root
    written: bool = False
    # The element that the kernel is pointed at. Steps that differ only in where they work share a kernel.
    start: int = 0

    @property
    def offset(self) -> int:
        return self.start * self.tensor.dtype.size


@dataclass(frozen=True)
class CustomLaunch:
    """How to build and launch a source that is a whole program, and no tile function."""

    name: str
    options: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """A tile function and how often it runs. Layers that differ only in their tensors have equal sources."""

    template: str
    source: str  # its functions' names begin with KERNEL_
    arguments: tuple[Argument, ...]
    tiles: int
    group_size: int
    local_bytes: int = 0
    parameters: Parameters = field(default_factory=dict)
    # Roots of which each element is read only by the work-item that then writes the same position.
    overwritable: tuple[Tensor, ...] = ()
    private: tuple[Tensor, ...] = ()  # scratch that the template walks by itself
    # Inputs that only accessors read, and at no place past their actual size.
    bounded: tuple[Tensor, ...] = ()
    custom_launch: CustomLaunch | None = None
    registers: int = 0  # the most that a work-item may use, where the driver can be told; 0 for any
    most_groups: int = 0  # where it can spread its tiles evenly over any number of work-groups, up to this
    tile_count: Dim | None = None  # where `tiles` is only the most
    groups: int = 0  # set where a GPU's launch has fewer than `tiles`, and each takes several if need be
    cycles: int = 0  # on one core of a CPU, where the work of its node would mislead
    is_serial: bool = False  # its work grows faster than its output, and is not in vectors
    makes_passes: bool = False  # of its loop: one, and as many more as its launch's global offset says
    fetches_weights: bool = False  # by itself, while it waits for its inputs

    def named(self, name: str) -> str:
        return self.source.replace("KERNEL_", f"{name}_")


@dataclass(frozen=True)
class Accessor:
    """A generated function. Called in a template, with C expressions, it gives the C call."""

    name: str

    def __call__(self, *arguments: object) -> str:
        return str(spelling().call(self.name, arguments))


class Preamble(NamedTuple):
    """How a tile works out its sizes."""

    extents: list[tuple[str, str, str]]  # the type, name and value of each
    statements: list[str]
    reads_lengths: bool  # which an earlier kernel has written


class KernelBuilder:
    """An accessor takes the index variables named in `parameters`, then the values of `results`."""

    def __init__(self, storage: Storage, target: Target, divides_exactly: bool, gate: Size = 1) -> None:
        self._gate = gate
        self._divides_exactly = divides_exactly
        self._storage = storage
        self._target = target
        self._arguments: dict[Tensor, Argument] = {}
        self._accessors: dict[str, str] = {}
        self._written: set[Index] = set()
        self._read: dict[Tensor, set[Index | None]] = {}
        self._private: list[Tensor] = []
        self._may_overflow = False
        self._extents: dict[Dim, str] = {}
        self._keeps_within = False
        self._walked: set[Tensor] = set()  # through pointers

    def keep_within_extents(self) -> None:
        """For a template that stores nothing past an extent. Later accessors stop at the end of an input."""
        self._keeps_within = True

    def size(self, size: Size) -> str:
        """A number, or the variable in which a tile holds a size that varies."""
        if not isinstance(size, Dim):
            return str(size)
        return self._extents.setdefault(size, f"extent{len(self._extents)}")

    def bound(self, size: Size) -> int | str:
        """For templates that leave out the tests which a number makes needless."""
        return self.size(size) if isinstance(size, Dim) else size

    def reader(
        self,
        name: str,
        value: Expr,
        parameters: Sequence[str],
        width: int = 1,
        results: Results = (),
        at_output: bool = False,
    ) -> Accessor:
        """Returns `value`. `at_output` promises a call per stored vector, before it and with its indices."""
        body = self._body(width, results, at_output)
        result = body.vector(value).text
        return self._define(name, body, parameters, results, type_name(value.dtype, width), result)

    def writer(
        self,
        name: str,
        value: Expr,
        tensor: Tensor,
        point: Point,
        parameters: Sequence[str],
        width: int = 1,
        results: Results = (),
    ) -> Accessor:
        """Stores `value` at `point` of `tensor`. A template must not store an element twice."""
        body = self._body(width, results, at_output=True)
        stored = body.vector(value)
        is_bounded = not self._keeps_within and self._storage.root(tensor) in self._storage.gapless
        body.store(tensor, point, stored, is_bounded)
        if tensor.may_overflow:
            counted = body.vector(where(fn.present(point, tensor.sizes), value, 0))
            body.statements.append(spelling().note_peak(counted))
            self._may_overflow = True
        return self._define(name, body, parameters, results)

    def overflow_check(self, name: str) -> Accessor:
        """For a value that a template rounds to f16 by itself."""
        body = self._body(1, [(DType.f32, 1)], False)
        body.statements.append(spelling().note_peak(Value("result0", DType.f32)))
        self._may_overflow = True
        return self._define(name, body, (), [(DType.f32, 1)])

    def epilogue(
        self, name: str, node: Node, point: Point, parameters: Sequence[str], width: int, results: Results
    ) -> Accessor:
        """Stores the node's value at `point` of its output."""
        value = at(node.value, node.op.shape, point)
        return self.writer(name, value, node.output, point, parameters, width, results)

    def pointer(
        self, name: str, element: Expr, parameters: Sequence[str], at_output: bool = False
    ) -> Accessor:
        """Returns the address of a load, for templates that walk memory themselves."""
        assert isinstance(element, Load)
        self._walked.add(self._storage.root(element.tensor))
        body = self._body(1, (), at_output)
        result_type = spelling().pointer_type(element.tensor.dtype, False)
        return self._define(name, body, parameters, (), result_type, body.pointer(element))

    def start(self, name: str, tensor: Tensor) -> Accessor:
        """Returns the address of the first element."""
        return self.pointer(name, tensor[(0,) * tensor.rank], ())

    def buffer(self, root: Tensor) -> str:
        """The name of a pointer through which the template may read and write all of `root`."""
        self._read.setdefault(root, set()).add(None)
        self._private.append(root)
        argument = self._argument(root, written=True)
        assert argument.start == 0
        return argument.name

    def finish(
        self,
        template: str,
        *,
        tiles: Size,
        group_size: int,
        local_bytes: int = 0,
        parameters: Parameters | None = None,
        units: Size | None = None,
        is_serial: bool = False,
        **variables: object,
    ) -> Kernel:
        """Renders `tiles/<template>`, which sees `parameters`, `variables`, the target and `size`.

        A template that shares its tiles among any number of work-groups says into how many `units` at most.
        """
        actual_tiles, tiles = tiles * self._gate, highest(tiles)
        if tiles > INT_MAX:
            written = next(item.tensor.name for item in self._arguments.values() if item.written)
            raise CompileError(f"{written!r} needs {tiles:,} work-groups; the limit is {INT_MAX:,}")
        overflow_slot = self.buffer(FaultSlot("range")) if self._may_overflow else None
        parameters = parameters or {}
        varying = [x for x in (actual_tiles, actual_tiles if units is None else units) if isinstance(x, Dim)]
        measure = (
            [self.size(actual_tiles), self.size(actual_tiles if units is None else units)]
            if varying
            else None
        )
        known = None
        while known != len(self._extents):  # a template may ask for further sizes
            known, preamble = len(self._extents), self._preamble(list(self._extents))
            arguments = tuple(self._arguments.values())
            source = render(
                f"tiles/{template}",
                arguments=arguments,
                accessors=self._accessors.values(),
                group_size=group_size,
                overflow_slot=overflow_slot,
                target=self._target,
                size=self.size,
                preamble=preamble,
                measure=measure,
                gate=self._gate,
                shares_tiles=units is not None,
                **parameters,
                **variables,
            )
        overwritable = tuple(root for root, addresses in self._read.items() if addresses <= self._written)
        kernel = Kernel(template, source, arguments, tiles, group_size, local_bytes, parameters)
        if isinstance(actual_tiles, Dim):
            kernel = replace(kernel, tile_count=actual_tiles, groups=self._fewer_groups(kernel, actual_tiles))
        kernel = replace(kernel, bounded=tuple(filter(self._is_bounded, self._read)))
        return replace(kernel, overwritable=overwritable, private=tuple(self._private), is_serial=is_serial)

    def _is_bounded(self, root: Tensor) -> bool:
        is_read = root in self._storage.inputs and not self._arguments[root].written
        return is_read and root not in self._walked and (root.is_fixed or self._keeps_within)

    def _last_of(self, tensor: Tensor) -> str | None:
        """Counted from where the kernel is pointed. Only an input's first axis varies."""
        root = self._storage.root(tensor)
        if not self._keeps_within or root.is_fixed or root not in self._storage.inputs:
            return None
        return self.size(maximum(product(root.sizes), 1) - 1 - self._arguments[root].start)

    def _fewer_groups(self, kernel: Kernel, tiles: Dim) -> int:
        """Whole waves for a typical run, if most of the largest's work-groups would start only to return."""
        target = self._target
        if target.kind != "gpu" or (kernel.local_bytes and not target.ptx):  # PoCL, with barriers in the loop
            return 0
        by_memory = target.local_memory_per_unit // (kernel.local_bytes + 1024)
        wave = target.compute_units * max(1, min(by_memory, target.threads_per_unit // kernel.group_size))
        groups = round_up(max(typical(tiles), 1), wave)
        return groups if 2 * groups < kernel.tiles else 0

    def _preamble(self, sizes: Sequence[Dim]) -> Preamble:
        body = self._body(1, (), False)
        values = [body.vector(definition(size)) for size in sizes]
        declared = [
            (type_name(value.dtype), self.size(x), value.text) for x, value in zip(sizes, values, strict=True)
        ]
        return Preamble(declared, body.statements, any(not x.is_given for x in symbols_of(sizes)))

    def _argument(self, root: Tensor, written: bool, first_use: int = 0) -> Argument:
        unit = _ALIGNED_BYTES // root.dtype.size
        start = first_use // unit * unit if 0 < first_use < root.size else 0
        argument = self._arguments.setdefault(root, Argument(f"t{len(self._arguments)}", root, start=start))
        argument.written |= written
        return argument

    def _body(self, width: int, results: Results, at_output: bool) -> AccessorBody:
        def locate(tensor: Tensor, indices: Sequence[Index], written: bool) -> tuple[str, Index]:
            root, address = self._storage.root(tensor), self._storage.address(tensor, indices)
            if written:
                self._written.add(address)
            else:
                self._read.setdefault(root, set()).add(address if at_output else None)
            argument = self._argument(root, written, address.constant)
            return argument.name, address - argument.start

        values = [Value(f"result{slot}", *result) for slot, result in enumerate(results)]
        is_gpu, has_ptx = self._target.kind == "gpu", self._target.ptx
        return AccessorBody(
            locate, self.size, width, values, is_gpu, self._divides_exactly, has_ptx, self._last_of
        )

    def _define(
        self,
        name: str,
        body: AccessorBody,
        parameters: Sequence[str],
        results: Results,
        result_type: str = "",
        result: str = "",
    ) -> Accessor:
        declared = [(spelling().index_type(index in body.long_variables), index) for index in parameters]
        declared += [(type_name(*result), f"result{slot}") for slot, result in enumerate(results)]
        self._accessors[name] = spelling().accessor(name, result_type, declared, body.statements, result)
        return Accessor(name)
