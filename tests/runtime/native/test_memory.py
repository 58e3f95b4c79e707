"""What native models share, and that they give all of it back."""

import numpy as np
import pytest

import cldnnrt
from tests.frontends.onnx.models import normal
from tests.runtime.native import bundles

_MEASURES = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def mapped():
    spans = (line.split()[0].split("-") for line in open("/proc/self/maps"))
    return sum(int(end, 16) - int(start, 16) for start, end in spans)
"""


def check(model, seed=0):
    (rows, _), (_, columns) = model.inputs["x"].shape, model.outputs["y"].shape
    x = normal(rows, 64, seed=seed)
    np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(x @ normal(64, columns), 0), atol=1e-4)


@pytest.mark.parametrize("target", [bundles.HOST.name, "portable"])
def test_models_of_an_engine_share_weights_that_outlast_the_first(target):
    bundle, weight_bytes = bundles.dense(1, 16384, target), 4 * 64 * 16384
    with cldnnrt.Engine() as engine:
        first = engine.load(bundle)
        alone, second = engine.device_bytes, engine.load(bundle)
        assert weight_bytes <= alone == engine.device_bytes < 1.1 * weight_bytes
        twin = first.clone()
        assert alone < engine.device_bytes < 1.1 * weight_bytes
        for model in (first, second, twin):
            check(model)
            model.close()
        assert engine.device_bytes == 0


def test_repeated_runs_follow_the_arena_as_it_grows_and_shrinks():
    with cldnnrt.Engine() as engine:
        small = engine.load(bundles.dense(1))
        for seed in range(3):
            check(small, seed)
        with engine.load(bundles.dense(2048)) as large:
            for seed, model in enumerate([small] * 3 + [large] * 3 + [small, large] + [small] * 3):
                check(model, seed)
        for seed in range(3):
            check(small, seed)


def test_repeated_runs_still_convert_refuse_and_return_new_arrays():
    x = normal(1, 64)
    with cldnnrt.load(bundles.dense(1)) as model:
        kept = [model.run({"x": x})["y"] for _ in range(3)]
        for same in (x.astype(np.float64), x.astype(">f4"), x.tolist(), np.repeat(x, 2, 1)[:, ::2]):
            np.testing.assert_array_equal(model.run({"x": same})["y"], kept[0])
        for wrong in ({"x": x[0]}, {"z": x}, {"x": x, "z": x}, [x]):
            check(model), check(model), check(model, 1)
            with pytest.raises(cldnnrt.InputError):
                model.run(wrong)
        np.testing.assert_array_equal(kept[2], kept[0])


def test_idle_models_keep_no_arena_that_has_been_replaced(script):
    script(
        """
        exec(measures)
        engine, models = cldnnrt.Engine(), []
        before = resident()
        for bundle in growing:
            models.append(model := engine.load(bundle, threads=1))
            for _ in range(3):
                model.run({"x": np.ones(model.inputs["x"].shape, np.float32)})
        assert resident() - before < 2 * engine.device_bytes
        """,
        measures=_MEASURES,
        growing=[bundles.dense(rows, 16384) for rows in (1020, 1021, 1022)],
    )


@pytest.mark.parametrize("target", [bundles.HOST.name, "portable"])
def test_loading_and_closing_leaves_no_memory_mapping_or_file_behind(script, tmp_path, target):
    (tmp_path / "model.pkg").write_bytes(bundles.dense(1, 16384, target))
    script(
        """
        exec(measures)

        def cycles(count):
            for number in range(count):
                model = cldnnrt.load("model.pkg", threads=3)
                for each in (model, model, model.clone()):
                    each.run({"x": np.ones((1, 64), np.float32)})
                if number % 2:
                    model.engine.close()
            del model, each
            gc.collect()
            return np.array([resident(), mapped(), len(os.listdir("/proc/self/fd")) << 30])

        before = cycles(10)
        assert ((growth := cycles(50) - before) < 2 << 20).all(), growth
        """,
        measures=_MEASURES,
    )
