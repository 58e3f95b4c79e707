"""Primitives that hold a program of their own: another topology, or a kernel."""

import math
import operator
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from cldnnc.common.log import log
from cldnnc.frontends.lowering.branches import choose, fail_if_taken
from cldnnc.frontends.lowering.reductions import fold_axes
from cldnnc.frontends.lowering.views import reshape
from cldnnc.frontends.problems import Problems
from cldnnc.frontends.sizing import LimitError
from cldnnc.frontends.topology.fields import AnyCase, Count, DataType, OneOrMore, Positive, Sizes
from cldnnc.frontends.topology.network import Network
from cldnnc.frontends.topology.operands import comparable
from cldnnc.frontends.topology.primitive import AlreadyReportedError, Primitive, TopologyBuilder
from cldnnc.frontends.topology.primitives.shapes import cropped
from cldnnc.frontends.topology.topology import Topology
from cldnnc.ir import functions as fn
from cldnnc.ir import ops
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Expr, ShapeError, Tensor
from cldnnc.ir.sizes import is_fixed, largest


class Condition(Primitive):
    """Tests the part of x at `offsets` that has the shape of `compare`: `greater` asks whether x is greater.
    The result is that of `topology_true` on x if the test holds for every element, else that of
    `topology_false`.

    A branch reads x through one `input_layout`, or as in clDNN by the condition's id. It has one output, of
    the same type and number of axes as the other's; the sizes may differ. Only the branch that is taken runs,
    and only its `mutable_data` changes. If one branch does not fit the shape of x, the compile warns, and a
    run that takes it raises `InputError`.
    """

    type: Literal["condition"] = "condition"
    function: AnyCase[Literal["equal", "greater", "less"]]
    offsets: tuple[Count, ...] | None = None
    topology_true: Topology
    topology_false: Topology

    def lower(self, builder: TopologyBuilder, x: Tensor, compare: Tensor) -> Tensor:
        if compare.size == 1:
            compare = reshape(builder, compare, [1] * x.rank)
        window = cropped(builder, x, self.offsets, compare.sizes)
        holds = reshape(builder, fold_axes(builder, "min", range(x.rank), self._test, window, compare), ())
        known, misfits, results = len(builder.problems.found), Problems(""), []

        def lower(key: str) -> list[Tensor] | None:
            own = Problems("")
            results.append(result := self._branch(builder, key, x, own))
            misfits.found |= own.found
            if len(results) == 2 and (not any(results) or len(builder.problems.found) > known):
                builder.problems.found |= misfits.found  # both have had their say
                raise AlreadyReportedError
            if own.found:
                fail_if_taken(builder, key, own.lines()[0])
            return [result] if result else None

        (result,) = choose(
            builder, holds[()], partial(lower, "topology_true"), partial(lower, "topology_false")
        )
        for line in misfits.lines():
            log.warning("a run will fail if it takes the branch with %s", line)
        return result

    def _test(self, value: Expr, other: Expr) -> Expr:
        value, other = comparable(value, other)
        return {"equal": fn.equal, "greater": Expr.__gt__, "less": Expr.__lt__}[self.function](value, other)

    def _branch(self, builder: TopologyBuilder, key: str, x: Tensor, misfits: Problems) -> Tensor | None:
        topology: Topology = getattr(self, key)
        outside = dict.fromkeys((self.id, self.inputs[0]), x)
        with builder.inside(f"{self.id}/{key}/", x):
            network = Network(topology.primitives, builder.problems, builder.prefix, outside)
            tensors = network.lower(builder, outside, misfits=misfits)
        if sum(item.type == "input_layout" for item in network.primitives) > 1:
            raise ShapeError(f"{key} has more than one input_layout")
        outputs = network.unconsumed if topology.outputs is None else topology.outputs
        if len(network.primitives) < len(topology.primitives):
            return None
        if len(outputs) != 1:
            raise ShapeError(f"{key} must have one output, but has {list(outputs)}")
        if fault := network.name_fault(outputs[0]):
            raise ShapeError(f"in {key} the output {fault}")
        return None if misfits.found else tensors.get(outputs[0])


class _OutputLayout(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, title="OutputLayout")

    data_type: DataType = "f32"
    format: AnyCase[Literal["bfyx", "bfzyx", "bfwzyx"]] | None = None
    shape: Sizes


def _argument(value: Any) -> Any:
    return f"input{value}" if isinstance(value, int) else value


Argument = Annotated[
    AnyCase[Annotated[str, Field(pattern=r"^(output|input[0-9]{1,5})$")]], BeforeValidator(_argument)
]
WorkSize = Annotated[OneOrMore[Positive], Field(max_length=3)]


class CustomGpuPrimitive(Primitive):
    """Runs the OpenCL kernel `entry_point` of `source`, which is text or a list of lines. `output_layout`
    declares the result: `{"data_type": "f32", "shape": [1, 8]}`.

    The kernel takes `__global` pointers to plain row-major tensors in their declared types, with bf16 as
    `ushort`. `arguments` gives their order, as `"input0"`, `"input1"`, ... and `"output"`; by default the
    inputs come first.
    `global_size` defaults to the result's number of elements, and `local_size` to the kernel's
    `reqd_work_group_size`, or else the driver's choice. The kernel keeps its attributes.
    The kernel must write every element of the result and nothing else. The numpy reference cannot run it.

    For `cpu-*` targets the kernel is built to machine code as OpenCL C 1.2, and work-groups are of one unless
    a size is given. If it cannot be, the compile takes `generic` instead, which needs an OpenCL driver, and
    says why. That is so if the kernel, or a function that it calls:

    - has a barrier, `__local` memory, `asm`, recursion or arithmetic in `half`;
    - includes a file, or has a build option other than `-D`, `-U`, `-I`, `-w`, `-Werror`, `-g` and `-cl-*`;
    - calls `printf`, an image function, `upsample`, `mad_sat`, `tgamma`, `lgamma`, `remainder`, `remquo`,
      `rootn`, `nextafter`, `nan`, `logb`, `ilogb`, `maxmag`, `minmag`, or `sinpi` and its kin.

    There, the `native_` and `half_` functions are as exact as the plain ones, and fast math changes nothing.
    """

    type: Literal["custom_gpu_primitive"] = "custom_gpu_primitive"
    source: OneOrMore[str]
    entry_point: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    output_layout: _OutputLayout
    arguments: tuple[Argument, ...] | None = None
    build_options: str = ""
    global_size: WorkSize = ()
    local_size: WorkSize = ()

    def lower(self, builder: TopologyBuilder, *inputs: Tensor) -> Tensor:
        sizes, source = builder.positive_sizes(self.output_layout.shape), "\n".join(self.source)
        if not is_fixed(sizes) or not all(tensor.is_fixed for tensor in inputs):
            raise LimitError("the shapes of a custom kernel's inputs and result must be fixed")
        shape = largest(sizes)
        if self.entry_point not in source:
            raise ShapeError(f"its source has no kernel {self.entry_point!r}")
        grid, group = self.global_size or (math.prod(shape),), self.local_size
        if group and (len(group) != len(grid) or any(map(operator.mod, grid, group))):
            raise ShapeError(f"the local size {list(group)} does not divide the global size {list(grid)}")
        operands, types = tuple(map(ops.Operand.of, inputs)), tuple(tensor.dtype for tensor in inputs)
        order = self._argument_numbers(len(inputs))
        kernel = ops.Custom(
            shape, operands, types, source, self.entry_point, order, self.build_options, grid, group
        )
        return builder.emit(kernel, DType[self.output_layout.data_type])

    def _argument_numbers(self, count: int) -> tuple[int, ...]:
        if self.arguments is None:
            return (*range(count), -1)
        numbers = tuple(
            -1 if name == "output" else int(name.removeprefix("input")) for name in self.arguments
        )
        if -1 not in numbers or max(numbers) >= count:
            raise ShapeError(
                f"the arguments {list(self.arguments)} must name the output, and only its {count} input(s)"
            )
        return numbers
