"""What a kernel choice may know and do, and the form in which it offers its variants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cldnnc.codegen.code import Code, Kernel
from cldnnc.ir.dtypes import DType
from cldnnc.ir.expr import Tensor
from cldnnc.ir.graph import Node
from cldnnc.layouts.storage import Storage
from cldnnc.options import Options, Parameters
from cldnnc.targets import Target


@dataclass(frozen=True)
class Site:
    target: Target
    options: Options
    storage: Storage
    wide: frozenset[Tensor] = frozenset()  # must not be rounded to f16
    # The nodes whose kernels will share launches, and so have one work-group per compute unit.
    persistent: frozenset[Node] = frozenset()

    def code(self) -> Code:
        return Code(self.storage, self.target, divides_exactly=self.options.precision == "native")

    def scratch(self, name: str, shape: Sequence[int], dtype: DType) -> Tensor:
        """Arena memory that lives from the first launch that uses it to the last."""
        return Tensor(name, tuple(shape), dtype)


@dataclass(frozen=True)
class Candidate:
    """One way to run a node. Nothing is rendered or packed until it is built."""

    template: str
    parameters: Parameters
    seconds: float  # an estimate, for comparing the candidates of one node
    build: Callable[[], list[Kernel]]
