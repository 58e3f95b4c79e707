"""Tiny graphs, with sizes that do not fill their tiles, which between them use every template.

oclgrind --data-races python -m tests.backend.kernels.oclgrind_samples [ranges] TARGET [SAMPLE]...
oclgrind --data-races python -m tests.backend.kernels.oclgrind_samples random TARGET SEED...
"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cldnnc.frontends.lowering import linear, recurrence, reductions, views, windows
from cldnnc.frontends.state.carrying import with_state
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType
from cldnnc.ir.layout import FORMATS
from tests.fuzz import judge
from tests.fuzz.generator import generate
from tests.support.blocks import seeded_blocks
from tests.support.gpu import pinned, runnable, takes_newest
from tests.support.graphs import check, run
from tests.support.layers import Net
from tests.support.ranges import check_sizes
from tests.support.selection import custom, random_boxes, scatter, suppression

_MOST_RANDOM_ELEMENTS = 1500


def maps(net):
    x = net.image(2, 5, 3, 8, dtype=DType.f16)
    net.declare_format(x, FORMATS["b_fs_yx_fsv16"])
    joined = views.concat(net, [net.relu(x), views.pad(net, x, (0, 1, 0, 0), (0, 2, 0, 0), "reflect")], 1)
    places = net.image(7, name="places", dtype=DType.i64)
    return net.checked(views.take(net, joined, places, 2), places, 0, 3)


def folds(net):
    x = net.image(3, 1403)
    total = reductions.reduce(net, x, "sum", [0, 1], True)
    return net.add(net.layer_norm(views.narrow(net, x, 1, range(203))), total)


def windows_and_columns(net):
    x = windows.local_response_norm(net, net.pool(net.image(1, 9, 5, 16), "max", 3, 2, 1), [1], 3, 1, 1, 0.75)
    return reductions.softmax(net, x, [1])


def scan(net):
    return reductions.cumulative(net, net.image(2, 600), "add", 1)


def top_k(net):
    return reductions.top_positions(net, net.image(2, 101), 1, 23, True)


def few_of_many(net):
    return reductions.top_positions(net, net.image(2, 101, dtype=DType.i64), 1, 30, False)


def large_windows(net):
    x = net.conv(net.pool(net.image(1, 4, 5, 11), "max", 7, 1, 3), 4, (1, 9), groups=4)
    return net.conv(net.conv(x, 1), 1, (2, 9), 2)


def deep_window(net):
    return net.conv(net.image(1, 4, 3, 2, 9), 4, (3, 2, 3), groups=4)


def joined_lines(net):
    return net.conv(net.image(1, 1, net.sizing.range("n", 1, 19, 11)), 96)


def copied_lines(net):
    x = net.image(net.sizing.range("n", 1, 5, 3), 19)
    return views.concat(net, [x, x], 1)


def patched_rows(net):
    """Its input "past" is state."""
    return scatter(net, net.image(9, 24, name="past"), 4, None)


def few_updates(net):
    return scatter(net, net.image(3, 2), 9, None)


def many_updates(net):
    return scatter(net, net.image(3, 1), 1030, "add")


def overlaps(net):
    return suppression(net, 2, 70, 20, 0.9)


def convolution(net):
    x = net.conv(net.image(1, 3, 5, 6), 17, 3)
    return net.relu(net.add(net.conv(x, 17, (1, 3)), x))


def square_convolution(net):
    return net.conv(net.bounded_image(1, 24, 9, 7), 17, 3)


def rectified(net):
    return net.conv(net.relu(net.conv(net.image(1, 2, 4, 5), 72)), 19)


def depthwise(net):
    return net.conv(net.conv(net.conv(net.image(1, 2, 5, 7), 8), 8, 3, groups=8), 2)


def separable(net):
    return net.conv(net.conv(net.conv(net.image(1, 3, 5, 11), 18), 18, 3, groups=18), 2)


def narrow_groups(net):
    x = net.conv(net.conv(net.image(1, 2, 3, 7), 16, 2), 16, 3, groups=4)
    return net.conv(net.conv(net.conv(x, 10), 10, 3, groups=10), 2)


def dilated(net):
    return net.conv(net.conv(net.image(1, 2, 7, 7), 16), 8, 3, pad=5, dilation=5)


def dense(net):
    return net.dense(net.image(5, 72), 19)


def narrowed(net):
    return net.dense(dense(net), 3)


def attention(net):
    scores = linear.matmul(net, net.image(1, 19, 16), net.image(1, 16, 21, name="key"))
    return linear.matmul(net, reductions.softmax(net, scores, [2]), net.image(1, 21, 8, name="value"))


def one_query(net):
    scores = linear.matmul(net, net.image(1, 1, 24), net.image(1, 24, 21, name="key"))
    return linear.matmul(net, reductions.softmax(net, scores, [2]), net.image(1, 21, 8, name="value"))


def normed_row(net):
    weights, _ = seeded_blocks(net.rng, 200, 83, has_zeros=True)
    return net.dense(linear.block_matmul(net, net.layer_norm(net.image(1, 200)), weights, 83), 51)


def wide_rows(net):
    return net.dense(net.image(3, 258), 259)


def recurrent(net):
    cell = recurrence.lstm_cell(net, recurrence.Projection(net.weights(76, 19)), [fn.sigmoid] * 3)
    initial = [net.image(2, 19, name=name) for name in ("hidden", "memory")]
    return recurrence.recur(net, net.image(3, 2, 76), cell, initial, False)[0]


def blocks(net):
    x, (weights, _) = net.image(7, 40), seeded_blocks(net.rng, 40, 19, 8, 16, has_zeros=True)
    return linear.block_matmul(net, x, weights, 19)


def rounded_blocks(net):
    """Of signs, which rounding leaves as they are."""
    x = net.image(net.sizing.range("m", 1, 9, 5), 40)
    x = net.elementwise(lambda value: fn.where(value < 0, -1.0, 1.0), x)
    weights = (seeded_blocks(net.rng, 40, 19, bits, has_zeros=bits == 4)[0] for bits in (4, 8))
    return net.add(*(linear.block_matmul(net, x, each, 19, True) for each in weights))


def byte_products(net):
    """Widened and with zero points, and with the excess of both operands split off."""
    x, zero = net.image(1, 3, 3, 3, dtype=DType.u8), net.constant(np.array(9, np.uint8))
    filters = net.constant(net.rng.integers(0, 256, (19, 3, 3, 3), np.uint8))
    window = windows.Window(3, before=1, after=1)
    small = net.rng.integers(-60, 60, (608, 19), np.int8)
    small[300:308, 3] = 127
    sums = linear.matmul(
        net, net.image(3, 608, name="rows", dtype=DType.u8), net.constant(small), (None, None)
    )
    image = windows.convolution(net, x, filters, [window] * 2, 1, (zero, zero))
    return views.concat(net, [views.reshape(net, each, (-1,)) for each in (image, sums)], 0)


def byte_residual(net):
    x = net.image(70, 16, dtype=DType.u8)
    sums = linear.matmul(net, x, net.constant(net.rng.integers(-60, 60, (16, 16), np.int8)), (None, None))
    gains = net.constant(np.float32(2.0 ** -net.rng.integers(2, 5, 16)))
    return net.elementwise(lambda s, g, r: fn.cast(fn.apply("rint", s * g + r), DType.u8), sums, gains, x)


def decoding_step(net):
    keys = net.image(2, net.sizing.range("n", 1, 51, 9), 8, name="key")
    scores = linear.matmul(net, net.image(2, net.sizing.range("m", 1, 2, 1), 8), linear.transposed(net, keys))
    return linear.matmul(net, reductions.softmax(net, scores, [2]), keys)


def varying_images(net, channels):
    return net.bounded_image(
        *map(net.sizing.range, "bchw", (0, channels, 1, 1), (2, channels, 5, 7), (1, channels, 3, 4))
    )


def varying_convolution(net):
    return net.conv(varying_images(net, 24), 17, 3)


def varying_depthwise(net):
    return net.conv(net.conv(net.conv(varying_images(net, 2), 8), 8, 3, groups=8), 2)


def varying_windows(net):
    x = net.image(1, 4, net.sizing.range("h", 1, 5, 3), net.sizing.range("w", 1, 11, 9))
    return net.conv(net.pool(x, "average", 5, 1, 2), 4, (1, 9), groups=4)


def varying_attention(net):
    queries, keys = net.sizing.range("m", 1, 19, 9), net.sizing.range("n", 0, 21, 9)
    scores = linear.matmul(net, net.image(1, queries, 16), net.image(1, 16, keys, name="key"))
    return linear.matmul(net, reductions.softmax(net, scores, [2]), net.image(1, keys, 8, name="value"))


def varying_sums(net):
    depth = net.sizing.range("n", 0, 72, 9)
    return linear.matmul(
        net, net.image(net.sizing.range("m", 1, 9, 5), depth), net.image(depth, 19, name="w")
    )


def varying_sort(net):
    length = net.sizing.range("n", 0, 101, 9)
    return reductions.top_positions(net, net.image(net.sizing.range("m", 1, 2, 2), length), 1, length, True)


def varying_updates(net):
    return scatter(net, net.image(3, 1), net.sizing.range("n", 0, 1030, 9), "add")


class Sample(NamedTuple):
    layer: object
    template: str = ""  # the tuned one to take, where the cheapest may be another
    precision: str = "native"
    persistent: bool = False  # in one work-group, since Oclgrind takes those that wait for others as racing

    def settings(self, name):
        """The arguments of `check` for a target's name."""
        net, target = Net(), runnable(name)
        graph, options = (
            net.done(self.layer(net)),
            {"precision": self.precision, "persistent": self.persistent},
        )
        target = replace(target, compute_units=1) if self.persistent else target
        if "past" in graph.inputs:
            (graph,) = with_state([graph], {"past": "y0"}, ["y0"])
        if self.template == "attention":
            options["where"] = takes_newest(target)
        return graph, target, pinned(graph, target, self.template, **options) if self.template else options


_SIMPLE = list(map(Sample, (maps, folds, windows_and_columns, scan, top_k, few_updates, overlaps)))
SAMPLES = {
    "generic": [
        *_SIMPLE,
        Sample(many_updates),
        Sample(patched_rows),
        Sample(convolution, "fma_tiles"),
        Sample(depthwise, "strips"),
        Sample(normed_row, "gemv"),
    ],
    "cpu-avx2": [
        *_SIMPLE,
        Sample(convolution, "cpu_gemm"),
        Sample(narrowed, "cpu_gemm", "f16"),
        Sample(narrowed, "cpu_gemm", "bf16"),
        Sample(square_convolution, "cpu_winograd"),
        Sample(rectified, "cpu_sparse"),
        Sample(depthwise, "cpu_depthwise"),
        Sample(narrow_groups, "cpu_depthwise"),
        Sample(separable, "cpu_separable"),
        Sample(dilated),
        Sample(large_windows, "cpu_window"),
        Sample(deep_window, "cpu_window"),
        Sample(few_of_many, "cpu_sort"),
        Sample(copied_lines, "cpu_copy"),
        Sample(joined_lines, "cpu_lines"),
        Sample(attention, "cpu_attention"),
        Sample(wide_rows, "cpu_gemv"),
        Sample(recurrent),
        Sample(blocks),
        Sample(rounded_blocks),
        Sample(byte_products),
        Sample(decoding_step, "cpu_few_queries"),
    ],
    "nvidia-sm80": [
        Sample(dense, "tensor_tiles", "f16"),
        Sample(dense, "tensor_warps", "f16"),
        Sample(blocks, "tensor_blocks", "f16"),
        Sample(normed_row, "gemv", "f16"),
        Sample(attention, "attention", "f16"),
        Sample(one_query, "query_attention"),
        Sample(recurrent, precision="f16", persistent=True),
    ],
    "nvidia-sm90": [
        Sample(square_convolution, "tensor_windows", "f16"),
        Sample(byte_residual, "tensor_bands"),
        Sample(attention, "attention", "f16"),
    ],
}
_VARYING = list(map(Sample, (varying_sort, varying_updates, varying_attention)))
SAMPLES_WITH_RANGES = {
    "generic": [*_VARYING, Sample(varying_convolution, "fma_tiles"), Sample(varying_depthwise, "strips")],
    "cpu-avx2": [
        *_VARYING,
        Sample(varying_convolution, "cpu_gemm"),
        Sample(varying_convolution, "cpu_winograd"),
        Sample(varying_depthwise, "cpu_depthwise"),
        Sample(varying_windows, "cpu_window"),
        Sample(copied_lines, "cpu_copy"),
        Sample(joined_lines, "cpu_lines"),
    ],
    "nvidia-sm80": [
        Sample(varying_sums, "tensor_tiles", "f16"),
        Sample(varying_sums, "tensor_warps", "f16"),
        Sample(varying_attention, "attention", "f16"),
    ],
    "nvidia-sm90": [Sample(varying_convolution, "tensor_windows", "f16")],
}


def run_a_race():
    """What oclgrind must report, for its silence on the samples to mean something."""
    net, source = Net(), "__kernel void mine(__global float *out) { out[0] = get_global_id(0); }"
    run(net.done(custom(net, source, [net.image(4)], (-1,))), "generic", {"x": np.zeros(4, np.float32)})


def main(samples, name, *only):
    if unknown := set(only) - {sample.layer.__name__ for sample in samples[name]}:
        sys.exit(f"no sample's function is named {sorted(unknown)}")
    for sample in samples[name]:
        if not only or sample.layer.__name__ in only:
            print(sample.layer.__name__, sample.template, file=sys.stderr, flush=True)
            graph, target, options = sample.settings(name)
            target = replace(target, instruction_sets=())  # with no images, a driver builds the source
            if graph.ranges:
                check_sizes(graph, target, _extents(graph.ranges), **options)
            else:
                check(graph, target, random_boxes(2, 70) if sample.layer is overlaps else None, **options)


def _extents(ranges):
    """The largest, at which any access past an extent leaves its tensor too, and the least."""
    return [[x.high for x in ranges], [x.low for x in ranges]]


def run_random_graphs(name, *seeds):
    for seed in seeds:
        print("seed", seed, file=sys.stderr, flush=True)
        case = generate(int(seed), with_ranges=True, most_elements=_MOST_RANDOM_ELEMENTS)
        case.options["persistent"] = False
        judge.check_on_device(case, replace(runnable(name), instruction_sets=()))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["race"]:
            run_a_race()
        case ["random", *arguments]:
            run_random_graphs(*arguments)
        case ["ranges", *arguments]:
            main(SAMPLES_WITH_RANGES, *arguments)
        case arguments:
            main(SAMPLES, *arguments)
