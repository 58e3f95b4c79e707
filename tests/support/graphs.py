"""Compiles a lowered graph, runs it in a poisoned arena, and compares it with the numpy reference."""

from dataclasses import replace

import numpy as np

import cldnnrt
from cldnnc import reference
from cldnnc.api.machine_code import with_machine_code
from cldnnc.backend.options import Options
from cldnnc.backend.pipeline import build_plan, lay_out
from cldnnc.backend.plan.pool import Pool
from cldnnc.backend.plan.ports import interface
from cldnnc.backend.targets import find_target, target_for
from cldnnc.bundle import debug, writer
from cldnnc.ir.verify import verify
from cldnnrt import container
from cldnnrt.format import Contents
from cldnnrt.native.processor import processor

TOLERANCES = {"native": 1e-5, "tf32": 2e-3, "f16": 4e-3, "bf16": 1e-2}


def planned(graph, target, options):
    """A bundle's contents, without machine code."""
    pool = Pool()
    plan = build_plan(lay_out(graph, find_target(target), options), interface(graph, {}), pool)
    return Contents((plan,), tuple(pool.programs), tuple(pool.blobs), graph.metadata)


def for_this_processor(target):
    """A CPU's target with its own tilings, built only for the best instruction set that runs here."""
    here = processor()
    sets = target.instruction_sets_for(here) or target_for(here).instruction_sets_for(here)
    return replace(target, instruction_sets=sets[:1])


def _checked(**options):
    return Options(after_pass=lambda _, result: verify(result), **options)


def compiled(graph, target, **options):
    target = find_target(target)
    targets = [for_this_processor(target) if target.instruction_sets else target]
    return writer.to_bytes(with_machine_code(lambda own: planned(graph, *own, _checked(**options)), targets))


def contents_of(graph, target, **options):
    """As a runtime reads them, for tests that run nothing."""
    return container.Container(writer.to_bytes(planned(graph, target, _checked(**options)))).contents


def plan_of(graph, target, **options):
    return contents_of(graph, target, **options).plans[0]


def run(graph, target, inputs, **options):
    with cldnnrt.load(compiled(graph, target, **options)) as model:
        return debug.run_poisoned(model, inputs)


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)

    def draw(tensor):
        values = (
            rng.standard_normal(tensor.shape) if tensor.dtype.is_float else rng.integers(0, 4, tensor.shape)
        )
        return np.asarray(values).astype(tensor.dtype.numpy)

    return {name: draw(tensor) for name, tensor in graph.inputs.items()}


def relative_error(actual, expected):
    wanted = expected.astype(np.float64)
    return np.linalg.norm(actual - wanted) / max(np.linalg.norm(wanted), 1e-30)


def check(graph, target, inputs=None, tolerance=None, **options):
    """Returns the plan that ran."""
    inputs = random_inputs(graph) if inputs is None else inputs
    expected = reference.run(graph, inputs)
    with cldnnrt.load(compiled(graph, target, **options)) as model:
        actual, plan = debug.run_poisoned(model, inputs), debug.current_plan(model)
    for name, wanted in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            usual = TOLERANCES["f16" if wanted.dtype == np.float16 else options.get("precision", "native")]
            error, templates = relative_error(actual[name], wanted), [x.template for x in plan.launches]
            assert error <= (tolerance or usual), f"{name}: relative error {error:.2g} with {templates}"
        else:
            np.testing.assert_array_equal(actual[name], wanted, name)
    return plan
