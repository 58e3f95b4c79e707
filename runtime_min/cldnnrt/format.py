"""What a bundle holds, as plain data. The compiler writes these types and the runtime replays them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Literal

import numpy as np

MAGIC = "cldnn-bundle"
FORMAT_VERSION = 2
# The state that random numbers come from: a u64 seed, which the runtime sets, and a u64 that counts the runs.
GENERATOR = "\\random"
# How the names of the states begin in which `Carried` tensors lie. Their bytes are not cleared.
CARRIED = "\\carried"
RUNS = 1 << 30  # after which their numbers start again
JOURNAL_ALIGNMENT = 16
_NUMBERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64")
DTYPES = {"bool": np.dtype(bool)} | {name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in _NUMBERS}
STORED_TYPES = DTYPES | {"bf16": DTYPES["u16"]}


@dataclass(frozen=True)
class Place:
    """A position in device memory: `offset` bytes into an arena block, weights or a state."""

    space: Literal["arena", "weight", "packed", "state"]
    index: int  # into Plan.blocks, the bundle's blobs, Plan.packed or Plan.states
    offset: int = 0


@dataclass(frozen=True)
class Block:
    """A range of the arena that is in use from launch `first_step` up to, not including, `end_step`."""

    name: str
    offset: int
    size: int
    first_step: int
    end_step: int


@dataclass(frozen=True)
class State:
    """Memory of one model instance that lasts between runs. Plans share states of equal name and size."""

    name: str
    size: int
    initial: int | None = None  # a blob; zeros without one


@dataclass(frozen=True)
class Formatted:
    """A port's tensor in its declared format, where that is not the logical order."""

    block: int
    launch: int  # converts to or from the logical order; not needed when the caller holds device memory


@dataclass(frozen=True)
class Length:
    """Of format 1: an output's real size along `axis`, which is one i64 at the start of `block`."""

    axis: int
    block: int


@dataclass(frozen=True)
class Port:
    """An input or output. Its elements lie in logical row-major order at the start of `block`."""

    shape: tuple[int, ...]
    data_type: str  # a key of DTYPES
    format: str
    block: int
    formatted: Formatted | None = None
    length: Length | None = None
    # Of format 1: per axis, the dimension along which it is padded or trimmed, or "".
    padded_dims: tuple[str, ...] = ()
    pad_value: float = 0.0
    # Per axis, the extent that gives its actual size, or None. `shape` is then the largest, and the elements
    # lie without gaps. Extents count the plan's `ranges`, and then the i64 in its `found_extents`.
    extents: tuple[int | None, ...] = ()
    # Of a native plan's input: launches only read it, and only its actual elements, so it may lie anywhere.
    # Of its output: the sizes of the inputs give its own, and launches only write its actual elements.
    in_place: bool = False

    def shape_at(self, extents: Sequence[int]) -> tuple[int, ...]:
        """An axis whose extent is not among these has its largest size."""
        slots = zip(self.shape, self.extents or [None] * len(self.shape), strict=True)
        return tuple(most if at is None or at >= len(extents) else extents[at] for most, at in slots)


@dataclass(frozen=True)
class Range:
    """A size that the shapes of the inputs and of the state give, from `low` to `high`."""

    name: str
    low: int
    high: int
    typical: int  # that the kernels are tuned for
    # Set where it is the sum of `plus` and of these earlier ranges.
    terms: tuple[int, ...] | None = None
    plus: int = 0


@dataclass(frozen=True)
class StateSize:
    """A size of carried tensors, which the runtime keeps. Only the last three fields differ among plans."""

    name: str
    low: int
    high: int
    initial: int | None = None  # without one, it is what the first run's inputs make it
    fixed: int = 0  # what it must be for this plan, if it has no `extent`
    extent: int | None = None  # the range that it is
    next: int | None = None  # the extent that it is after a run; without one, it stays


@dataclass(frozen=True)
class Journal:
    """What runs have replaced in a carried tensor. Its marks follow that tensor, and its elements them."""

    entries: int
    width: int  # the elements of each
    sequences: int = 0  # whose lengths come before the marks

    @property
    def words(self) -> int:
        return 2 * (self.sequences + self.entries)


@dataclass(frozen=True)
class Carried:
    """An input that stays on the device. It lies in the corner of a row-major tensor of `shape`."""

    shape: tuple[int, ...]
    data_type: str  # the model's
    stored_type: str  # a key of STORED_TYPES
    place: Place
    sizes: tuple[int | None, ...]  # for each axis that varies, its number among the plan's `state_sizes`
    sides: int = 1  # of two such tensors, one after the other, a run reads one and writes the other
    journal: Journal | None = None

    def journal_offsets(self, journal: Journal) -> tuple[int, int]:
        """Of its marks and its elements, in bytes from the tensor."""
        sizes = prod(self.shape) * STORED_TYPES[self.stored_type].itemsize, 4 * journal.words
        tensor, marks = (size + -size % JOURNAL_ALIGNMENT for size in sizes)
        return tensor, tensor + marks

    def shape_at(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(
            most if at is None else sizes[at] for most, at in zip(self.shape, self.sizes, strict=True)
        )


@dataclass(frozen=True)
class Program:
    """OpenCL C source. With `substitutions`, the built binary is edited as text and built again."""

    source: str
    options: str = ""
    substitutions: tuple[tuple[str, str], ...] = ()
    # For tools: a blob with the source as zlib packs it, where no driver needs it.
    deflated: int | None = None
    # What a driver may take in place of the source, if `binary_of` is still the `checksum`.
    binary: bytes | None = field(default=None, repr=False)
    binary_of: int = field(default=0, repr=False)

    @property
    def checksum(self) -> int:
        return zlib.crc32((self.source + self.options).encode())


@dataclass(frozen=True)
class Launch:
    """One kernel call. Each argument fills two parameters: a buffer and a `ulong` byte offset into it."""

    program: int
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]  # empty leaves it to the driver
    arguments: tuple[Place, ...]
    template: str = ""
    parameters: dict[str, int | str] = field(default_factory=dict)
    # The kernel shares its work evenly among any number of work-groups of one, up to this.
    most_groups: int = 0
    source_range: tuple[int, int] | None = None  # for tools: the kernel's own characters in the program
    cycles: int = 0  # roughly, on one core, from which a native plan's threads are dealt; 0 if unknown
    # Where it is a loop's whole body: it makes as many more passes as its global offset says, up to this.
    most_repeats: int = 0


@dataclass(frozen=True)
class Image:
    """A plan's kernels and their scheduler as machine code, which imports nothing and runs at any address."""

    architecture: str
    features: tuple[str, ...]  # that the processor must have
    blob: int
    entry: int  # offsets into the blob
    windows_entry: int
    kernels: tuple[int, ...]  # for each of the plan's `launches`, then each of its `packing`
    scratch_bytes: int  # for each thread


@dataclass(frozen=True)
class Result:
    """Where a fused group's tensor lies once its launches have run, for bisecting."""

    name: str
    shape: tuple[int, ...]
    data_type: str
    format: str
    block: int
    # The block may hold a larger tensor, a concatenation, with this one at `origin` inside it.
    whole_shape: tuple[int, ...]
    origin: tuple[int, ...]
    # The axes of memory, outermost first, each as `(step, block, multiple, *axes)`. It is `position // step %
    # block` along those logical axes. A `block` of 0 stands for what is needed, rounded up to `multiple`.
    digits: tuple[tuple[int, ...], ...] | None = None


@dataclass(frozen=True)
class Group:
    """Layers fused into one unit of work: launches `first_launch` up to, not including, `end_launch`."""

    layers: tuple[str, ...]
    operation: str
    first_launch: int
    end_launch: int
    result: Result | None = None
    flops: int = 0
    bytes_moved: int = 0
    notes: tuple[str, ...] = ()  # why a likely fusion did not happen
    # Where its sizes vary, the figures above are the largest, and these the FLOP and bytes at the ranges'
    # typical sizes. They are zeros if they depend on data.
    typical_work: tuple[int, int] | None = None


@dataclass(frozen=True)
class Region:
    """A branch or a loop: launches `first_launch` up to, not including, `end_launch`.

    They run only if the i32 at `flag` is positive. Those of a loop then run again while it is
    and no fault has been reported. After a pass, the flag says how many more are certain.
    """

    layer: str
    first_launch: int
    end_launch: int
    first_step: int  # the same among the plan's `steps`
    end_step: int
    flag: Place
    kind: Literal["branch", "loop"]
    passes: int = 0  # set where they are known and few, so that the host need not wait for the flag


@dataclass(frozen=True)
class Needs:
    """What a plan asks of a device."""

    work_group_size: int = 1
    local_memory: int = 0
    extensions: tuple[str, ...] = ()
    # Inclusive range of NVIDIA compute capabilities, as major * 10 + minor, for plans with inline PTX.
    compute_capability: tuple[int, int] | None = None
    # Plans for the other kind of device still run, but only when the bundle has nothing better.
    prefers: Literal["cpu", "gpu", "any"] = "any"
    # The f32 lanes that a CPU's plan is made for. It gives way to one with the processor's own.
    vector_width: int = 0


@dataclass(frozen=True)
class Expected:
    """A golden output. An element passes when |actual - expected| <= atol + rtol * |expected|."""

    blob: int
    shape: tuple[int, ...]
    rtol: float
    atol: float
    # A blob of u32 row-major positions. `blob` then holds only these elements, and no others are compared.
    positions: int | None = None
    # Unless it is 0, at most half of the errors may differ by more than this from the one before.
    jitter: float = 0.0


@dataclass(frozen=True)
class Probe:
    """A tensor that the self-test compares in place of the outputs that a near tie after it could change.

    When a run ends, it lies at the start of `block` in the logical row-major order of its largest shape.
    """

    data_type: str
    block: int
    expected: Expected


@dataclass(frozen=True)
class Golden:
    """Sample inputs and what they must give from the initial state."""

    inputs: dict[str, int]  # blobs in logical order; one that is shorter than its input repeats
    outputs: dict[str, Expected]
    probes: dict[str, Probe] = field(default_factory=dict)
    sizes: tuple[int, ...] = ()  # of the plan's ranges
    # In the self-test each loop goes back at most this often in all, and whatever faults are reported.
    most_repeats: int | None = None
    state: dict[str, int] = field(
        default_factory=dict
    )  # blobs as for inputs; other carried tensors are zeros
    continues: bool = False  # from the state that the golden before it leaves instead


@dataclass(frozen=True)
class Fault:
    """What a kernel can find wrong with a run's data: an index outside its tensor, or an overflow."""

    kind: Literal["index", "range"]
    message: str


@dataclass(frozen=True)
class BlobEntry:
    """Identifies a blob, so that equal weights can be found without reading them."""

    size: int
    sha256: str


@dataclass(frozen=True)
class Plan:
    """The model compiled for one target and one set of input shapes, whose sizes may be ranges."""

    target: str
    precision: str
    dims: dict[str, int]
    needs: Needs
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    arena_bytes: int
    arena_lower_bound: int
    blocks: tuple[Block, ...]
    launches: tuple[Launch, ...]
    groups: tuple[Group, ...]
    states: tuple[State, ...] = ()
    # A state whose first u32 a kernel sets when a bounded wait expires. In a plan with `faults` it has a
    # second, where n stands for `faults[n - 1]`. Kernels leave the model's states alone once that is set.
    status: int | None = None
    faults: tuple[Fault, ...] = ()
    golden: Golden | None = None
    more_goldens: tuple[Golden, ...] = ()
    # Where `launches` holds persistent kernels: the same work as one launch per kernel, for tools.
    stepwise: tuple[Launch, ...] = ()
    # Weights that are made at load, and the launches that make them from blobs. Each writes to one of them.
    packed: tuple[BlobEntry, ...] = ()
    packing: tuple[Launch, ...] = ()
    # Best first. A plan with images is native: it runs from one of them, and never through a driver.
    images: tuple[Image, ...] = ()
    commit: int | None = None  # from this launch on the model's states change, so a run is not stopped
    ranges: tuple[Range, ...] = ()
    given_extents: int | None = None  # a state, to which the runtime writes an i32 for each range
    found_extents: int | None = None  # a block
    regions: tuple[Region, ...] = ()  # in order, each before those within it
    carried: dict[str, Carried] = field(default_factory=dict)
    state_sizes: tuple[StateSize, ...] = ()

    @property
    def goldens(self) -> tuple[Golden, ...]:
        return (self.golden, *self.more_goldens) if self.golden else self.more_goldens

    @property
    def sizes(self) -> dict[str, int | str]:
        """Its dimensions and ranges, which tell it from the target's other plans."""
        own = (each for each in self.ranges if each.terms is None)
        return {**self.dims, **{x.name: f"{x.low}..{x.typical}..{x.high}" for x in own}}

    @property
    def found_count(self) -> int:
        """How many extents its outputs and its state take from `found_extents`."""
        slots = [slot for port in self.outputs.values() for slot in port.extents if slot is not None]
        slots += [each.next for each in self.state_sizes if each.next is not None]
        return max(max(slots, default=-1) + 1 - len(self.ranges), 0)

    @property
    def steps(self) -> tuple[Launch, ...]:
        """The launches that groups and blocks count."""
        return self.stepwise or self.launches

    @property
    def weight_blobs(self) -> set[int]:
        return {at.index for launch in self.launches for at in launch.arguments if at.space == "weight"}

    @property
    def counts_runs(self) -> bool:
        """Whether the run's number follows the given extents. Sides and journals go by it."""
        return any(each.sides > 1 or each.journal for each in self.carried.values())


@dataclass(frozen=True)
class Header:
    format: str
    format_version: int
    metadata: dict[str, str]
    plans: tuple[Plan, ...]
    programs: tuple[Program, ...]
    blobs: tuple[BlobEntry, ...]


@dataclass(frozen=True)
class Contents:
    """A whole bundle. Plans are in order of preference; equal blobs and programs stand once."""

    plans: tuple[Plan, ...]
    programs: tuple[Program, ...]
    blobs: tuple[memoryview, ...]
    metadata: dict[str, str] = field(default_factory=dict)
