"""The optimiser: a list of passes, each from a graph to a graph with the same results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from cldnnc.ir.graph import Graph
from cldnnc.options import Options
from cldnnc.passes.arguments import limit_arguments
from cldnnc.passes.attention import form_attention
from cldnnc.passes.constants import fold_constants, precompute_terms
from cldnnc.passes.duplicates import merge_duplicates
from cldnnc.passes.epilogues import fuse_epilogues
from cldnnc.passes.factors import move_factors
from cldnnc.passes.long_rows import chunk_long_softmax
from cldnnc.passes.pads import fold_pads
from cldnnc.passes.precision import store_as_half
from cldnnc.passes.producers import fuse_producers, merge_elementwise, merge_reductions
from cldnnc.passes.scales import fold_scales
from cldnnc.passes.siblings import merge_siblings
from cldnnc.passes.simplify import simplify_arithmetic
from cldnnc.passes.views import inline_views
from cldnnc.targets import Target

Pass = Callable[[Graph], Graph]


def optimise(graph: Graph, target: Target, options: Options) -> Graph:
    passes: list[Pass] = [limit_arguments]
    if options.optimize:
        passes += [
            fold_constants,
            simplify_arithmetic,
            inline_views,
            fold_pads,
            merge_duplicates,
            move_factors,
            fuse_epilogues,
            merge_elementwise,
            fuse_epilogues,
            fuse_producers,
            merge_reductions,
            chunk_long_softmax,
            partial(fold_scales, to_half=options.precision == "f16"),
            precompute_terms,
            merge_siblings,
        ]
        passes += [form_attention] if target.matrix_instruction or target.kind == "cpu" else []
    if options.precision == "f16":
        passes.append(partial(store_as_half, keep=options.keep_f32))
    for step in passes:
        graph = step(graph)
        if options.after_pass:
            options.after_pass(getattr(step, "func", step).__name__, graph)
    return graph
