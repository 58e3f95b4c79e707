"""The geometry of the inspection page's figures: the fused graph, the arena and the roofline."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from cldnnc.common.arithmetic import ceil_div
from cldnnc.common.text import scaled, shape_text, size_text
from cldnnc.tools.describe import port_shape
from cldnnrt.format import Block, Group, Plan

BOX_WIDTH, BOX_HEIGHT = 150, 34
_COLUMN, _ROW, _MARGIN = BOX_WIDTH + 10, BOX_HEIGHT + 20, 40
PLOT_WIDTH, PLOT_HEIGHT = 560, 280

Tick = tuple[float, str]


@dataclass
class GraphBox:
    layers: Sequence[str]
    kind: str  # an operation, "input" or "output"
    detail: str
    sources: list[GraphBox]
    group: int | None = None
    x: float = 0
    y: float = 0


@dataclass(frozen=True)
class GraphFigure:
    boxes: list[GraphBox]
    edges: list[str]  # SVG paths
    width: float
    height: float


@dataclass(frozen=True)
class ArenaFigure:
    rectangles: list[tuple[Block, float, float, float, float]]  # with x, y, width and height
    bound: float
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass(frozen=True)
class Roofline:
    points: list[tuple[int, float, float, float]]  # a group, x, y and a radius
    roof: str  # points of an SVG polyline
    peak_flops: float
    peak_bytes: float
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def graph_figure(plan: Plan) -> GraphFigure:
    """Each box is one row below the lowest of its sources, and as near under them as it can be."""
    boxes = list(_boxes(plan))
    rows: defaultdict[float, list[GraphBox]] = defaultdict(list)
    for box in boxes:
        box.y = max((source.y + _ROW for source in box.sources), default=10)
        rows[box.y].append(box)
    for _, row in sorted(rows.items()):
        wishes = [fmean([source.x for source in box.sources] or [0]) for box in row]
        edge = -math.inf
        for wish, box in sorted(zip(wishes, row, strict=True), key=lambda pair: pair[0]):
            box.x = edge = max(wish, edge + _COLUMN)
        shift = fmean(wishes) - fmean(box.x for box in row)
        for box in row:
            box.x += shift
    left = min(box.x for box in boxes) - _MARGIN
    for box in boxes:
        box.x = round(box.x - left)
    edges = [_edge(source, box, rows) for box in boxes for source in box.sources]
    return GraphFigure(boxes, edges, max(box.x for box in boxes) + BOX_WIDTH + _MARGIN, max(rows) + _ROW)


def _boxes(plan: Plan) -> Iterator[GraphBox]:
    """A bundle has no edges, so they are recovered from the blocks that the launches share."""
    writers: defaultdict[int, list[GraphBox]] = defaultdict(list)
    for name, port in plan.inputs.items():
        writers[port.block] = [GraphBox([name], "input", port_shape(port, plan), [])]
        yield from writers[port.block]
    for number, group in enumerate(plan.groups):
        read, written = _blocks_of(group, plan)
        result = group.result
        detail = shape_text(result.data_type, result.shape) if result else ""
        box = GraphBox(group.layers, group.operation, detail, [s for at in read for s in writers[at]], number)
        for block in written:
            is_part = result is None or result.shape != result.whole_shape
            writers[block] = [*writers[block], box] if is_part else [box]
        yield box
    for name, port in plan.outputs.items():
        yield GraphBox([name], "output", port_shape(port, plan), writers[port.block])


def _blocks_of(group: Group, plan: Plan) -> tuple[list[int], list[int]]:
    uses: Counter[int] = Counter()
    for launch in plan.steps[group.first_launch : group.end_launch]:
        uses |= Counter(place.index for place in launch.arguments if place.space == "arena")
    born = [block for block in uses if plan.blocks[block].first_step >= group.first_launch]
    written = [group.result.block] if group.result else born
    # Work in place names its block twice.
    return [block for block, count in uses.items() if block not in written or count > 1], written


def _edge(source: GraphBox, target: GraphBox, rows: Mapping[float, Sequence[GraphBox]]) -> str:
    x0, y0, x1, y1 = source.x + BOX_WIDTH / 2, source.y + BOX_HEIGHT, target.x + BOX_WIDTH / 2, target.y
    below = rows[source.y + _ROW] if target.y > source.y + _ROW else ()
    if any(abs(box.x - source.x) < BOX_WIDTH / 2 for box in below):  # go round what is in the way
        x0, x1, y0, y1 = x0 + BOX_WIDTH / 2, x1 + BOX_WIDTH / 2, y0 - BOX_HEIGHT / 2, y1 + BOX_HEIGHT / 2
        return f"M{x0:g},{y0:g} C{x0 + _MARGIN:g},{y0:g} {x1 + _MARGIN:g},{y1:g} {x1:g},{y1:g}"
    bend = y1 - (_ROW - BOX_HEIGHT)
    return f"M{x0:g},{y0:g} V{bend:g} C{x0:g},{y1 - 4:g} {x1:g},{bend + 4:g} {x1:g},{y1:g}"


def arena_figure(plan: Plan) -> ArenaFigure:
    count, size = max(len(plan.steps), 1), max(plan.arena_bytes, 1)
    across, up = PLOT_WIDTH / count, PLOT_HEIGHT / size
    rectangles = [
        (
            block,
            block.first_step * across,
            PLOT_HEIGHT - (block.offset + block.size) * up,
            (block.end_step - block.first_step) * across,
            max(block.size * up, 1),
        )
        for block in plan.blocks
    ]
    x_ticks = [((step + 0.5) * across, str(step)) for step in range(0, count, ceil_div(count, 12))]
    y_ticks = [(PLOT_HEIGHT * (1 - quarter / 4), size_text(size * quarter / 4)) for quarter in range(5)]
    return ArenaFigure(rectangles, PLOT_HEIGHT - plan.arena_lower_bound * up, x_ticks, y_ticks)


def roofline(groups: Sequence[Group], seconds: Sequence[float]) -> Roofline | None:
    """The roof is the highest rate of arithmetic, and of bytes, that any group reached."""
    rates = {
        number: (group.flops / group.bytes_moved, group.flops / spent)
        for number, (group, spent) in enumerate(zip(groups, seconds, strict=True))
        if min(group.flops, group.bytes_moved, spent) > 0
    }
    if not rates:
        return None
    intensities, speeds = zip(*rates.values(), strict=True)
    peak_flops, peak_bytes = max(speeds), max(speed / intensity for intensity, speed in rates.values())
    columns, rows = _decades(intensities), _decades(speeds)

    def place(intensity: float, speed: float) -> tuple[float, float]:
        x = (math.log10(intensity) - columns[0]) / (len(columns) - 1)
        y = (math.log10(speed) - rows[0]) / (len(rows) - 1)
        return round(PLOT_WIDTH * x, 1), round(PLOT_HEIGHT * (1 - y), 1)

    first = max(10.0 ** columns[0], 10.0 ** rows[0] / peak_bytes)
    corners = [
        (first, first * peak_bytes),
        (peak_flops / peak_bytes, peak_flops),
        (10.0 ** columns[-1], peak_flops),
    ]
    longest = max(seconds)
    return Roofline(
        [
            (number, *place(*rate), 2.5 + 5 * math.sqrt(seconds[number] / longest))
            for number, rate in rates.items()
        ],
        " ".join("{},{}".format(*place(*corner)) for corner in corners),
        peak_flops,
        peak_bytes,
        [(place(10.0**power, 1)[0], f"{10.0**power:g}") for power in columns],
        [(place(1, 10.0**power)[1], scaled(10.0**power, "")) for power in rows],
    )


def _decades(values: Sequence[float]) -> range:
    return range(math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 2)
