"""`--target portable`: every target over one copy of the weights, which each packs as it loads."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc.backend.native.images import with_images
from cldnnc.bundle import writer
from cldnnc.bundle.sources import program_source
from cldnnc.tools.sources import kernel_source
from cldnnrt import devices, targets
from cldnnrt.container import Container
from cldnnrt.native.processor import processor
from tests.frontends.onnx.models import assert_same, in_onnx_runtime, lowered, normal, parse, relative_error
from tests.runtime.native import bundles
from tests.support import graphs
from tests.support.gpu import pinned, runnable
from tests.support.transformers import transformer


def convolutions():
    text = """g (float[1, 72, 32, 32] x) => (float[1, 45, 16, 16] y) {
        p = Tanh(x) a = Conv<pads = [1, 1, 1, 1]>(p, square)
        n = BatchNormalization(a, gain, shift, shift, gain) b = Relu(n)
        c = Conv<pads = [2, 2, 2, 2], group = 100>(b, each)
        y = Conv<strides = [2, 2]>(c, narrow) }"""
    weights = {"square": normal(100, 72, 3, 3) / 25, "each": normal(100, 1, 5, 5) / 5}
    weights |= {"narrow": normal(45, 100, 1, 1) / 11, "gain": 1 + normal(100) ** 2, "shift": normal(100)}
    return parse(text, **weights), [{"x": normal(1, 72, 32, 32)}], {}


def several_plans():
    text = "g (float[n, 300] x) => (float[n, 250] y) { y = Gemm<transB = 1>(x, w, b) }"
    model = parse(text, w=normal(250, 300) / 17, b=normal(250))
    return model, [{"x": normal(n, 300)} for n in (1, 64)], {"dims": {"n": [1, 64]}}


def short_rows():
    text = "g (float[16, 60] x) => (float[16, 48] y) { y = MatMul(x, w) }"
    return parse(text, w=normal(60, 48) / 8), [{"x": normal(16, 60)}], {}


def eight_bits():
    text = """g (float[20, 500] x) => (float[20, 390] y) {
        w = DequantizeLinear<axis = 1>(codes, scales, zeros) y = MatMul(x, w) }"""
    codes, zeros = (normal(500, 390) * 30).astype(np.int8), (normal(390) * 3).astype(np.int8)
    return (
        parse(text, codes=codes, scales=(1 + normal(390) ** 2) / 1e3, zeros=zeros),
        [{"x": normal(20, 500)}],
        {},
    )


def shared_weights():
    text = """g (int64[9] ids) => (float[9, 260] y) {
        a = Gather(w, ids) b = MatMul(a, w) c = Tanh(b) d = MatMul(c, w)
        t = Transpose(w) y = MatMul(d, t) }"""
    return parse(text, w=normal(260, 260) / 16), [{"ids": np.arange(9) * 31}], {}


def attention():
    feeds = {"ids": np.arange(48).reshape(2, 24), "mask": np.int64(np.arange(48).reshape(2, 24) < 40)}
    return transformer(layers=1, width=128), [feeds], {"dims": {"b": 2, "n": 24}}


def recurrent():
    text = "g (float[3, 2, 90] x) => (float[3, 1, 2, 100] y) { y = LSTM<hidden_size = 100>(x, w, r, b) }"
    model = parse(text, w=normal(1, 400, 90) / 9, r=normal(1, 400, 100) / 10, b=normal(1, 800))
    return model, [{"x": normal(3, 2, 90)}], {}


MODELS = [convolutions, several_plans, eight_bits, shared_weights, attention, recurrent]
QUICK = [(convolutions, "native"), (several_plans, "native"), (eight_bits, "native"), (shared_weights, "f16")]
each_bundle = pytest.mark.parametrize(
    ("make", "precision"),
    [
        pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.slow)
        for pair in product(MODELS, ("native", "f16", "bf16"))
    ],
)


@cache
def portable(make, precision):
    model, _, options = make()
    return Container(
        cldnnc.compile(model, "portable", precision, golden="none", **options).to_bytes()
    ).contents


def only(contents, target):
    """A bundle of that target, whose kernels are built again if this processor cannot run their image."""
    plans = tuple(plan for plan in contents.plans if plan.target == target)
    if plans[0].images and not targets.image_for(plans[0], processor()):
        programs = tuple(
            replace(x, source=program_source(contents, at)) for at, x in enumerate(contents.programs)
        )
        bare = replace(contents, plans=tuple(replace(plan, images=()) for plan in plans), programs=programs)
        own = bundles.HOST.instruction_sets[:1]
        return writer.to_bytes(with_images(bare, [replace(bundles.HOST, name=target, instruction_sets=own)]))
    return writer.to_bytes(replace(contents, plans=plans))


@each_bundle
@pytest.mark.parametrize("target", ["cpu-avx512", "cpu-avx2", "cpu-neon", "generic"])
def test_each_target_gives_what_onnx_runtime_gives(make, precision, target):
    source, all_feeds, _ = make()
    with cldnnrt.load(only(portable(make, precision), target)) as model:
        for feeds in all_feeds:
            error = relative_error(model.run(feeds)["y"], in_onnx_runtime(source, feeds)["y"])
            assert error < {"native": 1e-5, "f16": 3e-3, "bf16": 2.4e-2}[precision]


@each_bundle
def test_the_weights_are_stored_once(make, precision):
    contents = portable(make, precision)
    code = {image.blob for plan in contents.plans for image in plan.images}
    code |= {program.deflated for program in contents.programs}
    stored = sum(blob.nbytes for index, blob in enumerate(contents.blobs) if index not in code)
    assert len({plan.target for plan in contents.plans}) == 6
    is_halved = precision != "native" and make is not eight_bits
    assert stored < (0.55 if is_halved else 1.05) * make()[0].ByteSize()


@pytest.mark.slow
def test_the_models_reach_the_kernels_that_pack_in_ways_of_their_own():
    plans = (plan for make in (convolutions, attention) for plan in portable(make, "native").plans)
    templates = " ".join({launch.template for plan in plans if plan.images for launch in plan.launches})
    assert all(name in templates for name in ("winograd", "depthwise", "attention")), templates


@pytest.mark.parametrize("precision", [pytest.param("tf32", marks=pytest.mark.slow), "f16"])
@pytest.mark.parametrize("make", [pytest.param(convolutions, marks=pytest.mark.slow), short_rows])
def test_weights_that_nvidia_packs_in_two_steps_come_from_the_models_own(make, precision):
    source, (feeds,), _ = make()
    graph, target = lowered(source), runnable("nvidia-sm80")
    options = pinned(graph, target, "tensor_warps", precision=precision, packs_at_load=True, persistent=False)
    assert graphs.check(graph, target, feeds, **options).packing


@pytest.mark.parametrize("mode", [0o644, 0o444])
def test_it_packs_from_a_file(mode, tmp_path):
    source, feeds = bundles.network()
    (path := tmp_path / "model.pkg").write_bytes(bundles.compiled_network("portable"))
    path.chmod(mode)
    assert_same(cldnnrt.load(path, "cpu").run(feeds), in_onnx_runtime(source, feeds), 1e-4)


def test_a_cpu_takes_native_code_by_whichever_name_it_is_asked_for():
    found = devices.list_devices()
    cpus = [(index, device) for index, device in enumerate(found) if device.kind == "cpu"]
    requests = [x for index, device in cpus for x in (index, device.name, device.platform)]
    for request in ("cpu", *requests, *[""] * (len(cpus) == len(found))):
        for load in (lambda bundle, own=request: cldnnrt.load(bundle, own), cldnnrt.Engine(request).load):
            model = load(bundles.dense(1, target="portable"))
            assert (model.target, model.device) == (bundles.HOST.name, processor()), request


def test_native_targets_that_fail_give_way_to_generic(tmp_path, monkeypatch):
    if not any(device.kind == "cpu" and not device.is_native for device in devices.list_devices()):
        pytest.skip("needs a driver for the CPU")
    monkeypatch.setenv("CLDNN_CACHE_DIR", str(tmp_path))
    source, feeds = bundles.network()
    contents = Container(bundles.compiled_network("portable")).contents

    def without_last_launch(plan):
        last = len(plan.launches) - 1
        images = (replace(x, kernels=x.kernels[:last] + x.kernels[last + 1 :]) for x in plan.images)
        return replace(plan, launches=plan.launches[:last], groups=(), images=tuple(images))

    plans = tuple(without_last_launch(plan) if plan.images else plan for plan in contents.plans)
    with pytest.warns(RuntimeWarning, match="(?s)target 'cpu-.* failed on .* wrong answer"):
        model = cldnnrt.load(writer.to_bytes(replace(contents, plans=plans)), "cpu")
    assert model.target == "generic" and model.queue
    assert_same(model.run(feeds), in_onnx_runtime(source, feeds), 1e-4)


def test_the_processor_stands_in_for_a_gpu_that_cannot_be_opened(monkeypatch):
    from cldnnrt.opencl.arena import DriverArena

    def refuse(*_):
        raise cldnnrt.DeviceError("it is in exclusive use")

    gpu = replace(
        processor(), name="G", kind="gpu", handle=object(), max_work_group_size=256, local_memory=1 << 16
    )
    monkeypatch.setattr(devices, "list_devices", lambda: [gpu, processor()])
    monkeypatch.setattr(DriverArena, "on", refuse)
    with pytest.warns(RuntimeWarning, match="exclusive use"):
        assert cldnnrt.load(bundles.dense(1, target="portable"), "").target == bundles.HOST.name
    with pytest.raises(cldnnrt.DeviceError, match="exclusive use"):
        cldnnrt.load(bundles.dense(1, target="portable"), "gpu")


def test_the_tools_read_the_sources_that_only_they_need():
    contents = portable(convolutions, "native")
    for plan in contents.plans:
        for launch in (*plan.launches, *plan.packing):
            assert bool(contents.programs[launch.program].source) != bool(plan.images)
            assert launch.kernel in kernel_source(contents, launch)
