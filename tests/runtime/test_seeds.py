"""The seed of a model's random operators, in both runtimes."""

import pickle

import numpy as np
import onnx
import pytest

import cldnnc
import cldnnrt
from tests.frontends.onnx.models import parse
from tests.runtime.c_runtime import SOURCE, call, succeed
from tests.support import commands

MODEL = "g (float[8] x) => (float[8] y) { noise = RandomUniformLike(x) y = Add(x, noise) }"
FEEDS = {"x": np.zeros(8, np.float32)}
LARGE = 2**64 - 3


@pytest.fixture
def bundle(tmp_path, target):
    cldnnc.compile(parse(MODEL), target).save(tmp_path / "noise.pkg")
    return tmp_path / "noise.pkg"


def draws(model, count=1):
    return [model.run(FEEDS)["y"].tobytes() for _ in range(count)]


def test_a_seed_names_a_sequence(bundle):
    model = cldnnrt.load(bundle, seed=LARGE)
    sequence, usual = draws(model, 4), draws(cldnnrt.load(bundle), 4)
    assert len({*sequence, *usual, *draws(cldnnrt.load(bundle, seed=2**32), 4)}) == 12
    for other in (model.clone(), pickle.loads(pickle.dumps(model))):
        assert draws(other, 4) == sequence
    model.reset()
    assert draws(model, 2) == sequence[:2]
    assert model.self_test()
    model.warmup()
    assert draws(model, 2) == sequence[2:]
    model.reseed(0)
    assert draws(model, 2) == usual[:2]
    model.reset()
    assert draws(model) == usual[:1]


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1"])
def test_a_bad_seed(seed):
    with pytest.raises(cldnnrt.Error, match="the seed must be a whole number"):
        cldnnrt.load(b"", seed=seed)


def test_the_commands_take_a_seed(c, bundle, tmp_path, python):
    expected = draws(cldnnrt.load(bundle, seed=LARGE))
    assert [c.run(bundle, FEEDS, ["y"], "--seed", LARGE)["y"]] == expected
    np.savez(tmp_path / "in.npz", **FEEDS)
    flags = [bundle, "-i", tmp_path / "in.npz", "--seed", LARGE, "-o"]
    commands.cldnnc("run", *flags, tmp_path / "a.npy")
    python("-m", "cldnnrt", *flags, tmp_path / "b.npy")
    assert [np.load(tmp_path / name).tobytes() for name in ("a.npy", "b.npy")] == expected * 2


PROGRAM = """
#include <stdio.h>
#include "cldnnrt.h"
int main(int count, char **words) {
    cldnn_model *model;
    float x[8] = {0}, y[8];
    cldnn_tensor in = {"x", CLDNN_F32, 1, {8}, x, sizeof x}, out = {"y", CLDNN_F32, 1, {8}, y, sizeof y};
    if (cldnn_load(words[count - 1], NULL, &model) || cldnn_reseed(model, 7)) return 1;
    for (int run = 0; run < 3; run++) {
        if (run == 1 && cldnn_self_test(model)) return 2;
        if (run == 2 && cldnn_reset(model)) return 3;
        if (cldnn_run(model, &in, 1, &out, 1)) return 4;
        printf("%a\\n", y[5]);
    }
    return 0;
}
"""


def test_reseeding_and_resetting_from_c(c, bundle, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    linking = [f"-L{c.folder}", f"-Wl,-rpath,{c.folder}", "-lcldnnrt", "-lm", "-ldl", "-pthread"]
    succeed("cc", f"-I{SOURCE / 'include'}", tmp_path / "main.c", *linking, "-o", tmp_path / "main")
    model = cldnnrt.load(bundle, seed=7)
    first, second = (float(model.run(FEEDS)["y"][5]) for _ in range(2))
    printed = call(tmp_path / "main", bundle, **c.environment).stdout.split()
    assert list(map(float.fromhex, printed)) == [first, second, first]


def test_verify_compares_with_the_reference(bundle, tmp_path):
    onnx.save(parse(MODEL), tmp_path / "noise.onnx")
    verdict = commands.cldnnc("verify", bundle, "--against", tmp_path / "noise.onnx")
    assert "passed, matching the reference" in verdict.out
