"""Modules and exported programs, against eager PyTorch."""

import shlex

import numpy as np
import pytest

import cldnnc
import cldnnrt
from cldnnc import CompileError
from tests.support.commands import cldnnc as command

pytestmark = pytest.mark.slow


def test_a_module_keeps_its_names_and_takes_ranges(torch, nets, tmp_path):
    module, image = nets.Classifier().eval(), torch.rand(1, 3, 8, 8)
    shapes = {"Image": ("1..3", 3, "4..16", 8), "relu": (5,)}
    bundle = cldnnc.compile(module, example_inputs=(image, torch.rand(5)), shapes=shapes)
    for batch, height in ((1, 4), (3, 15)):
        names = nets.agrees(bundle, module, Image=torch.rand(batch, 3, height, 8), relu=torch.rand(5))
    assert names == ["scores", "again", "relu_out"]
    assert image.numpy().tobytes()[:16] not in bundle.to_bytes()
    bundle.save(tmp_path / "m.pkg")
    profile = command("bench", tmp_path / "m.pkg", "--profile", "--runs", "1", "--json").out
    assert '"stem.0/conv2d"' in profile and '"head/linear"' in profile


def test_nested_and_plain_arguments(torch, nets, caplog):
    a, b, bias = torch.randn(3, 4)
    before = b.clone()
    example = {"extra": {"bias": bias.numpy()}, "scale": 3, "pair": (a, b)}
    with cldnnrt.load(cldnnc.compile(nets.Nested().eval(), example_inputs=example)) as model:
        found = model.run({"pair_0": a.numpy(), "pair_1": b.numpy(), "extra_bias": bias.numpy()})
    np.testing.assert_allclose(found["output_0"], a * 3 + bias, atol=1e-6)
    np.testing.assert_array_equal(found["output_1"], b.relu())
    assert torch.equal(b, before)
    assert "Nested writes to 'pair_1', but" in caplog.text


def test_a_tiny_epsilon_is_kept(torch, nets):
    module = nets.Calls(lambda x: x / (x.norm(dim=1, keepdim=True) + 1e-8) + (x + 1e-9).log())
    nets.agrees(cldnnc.compile(module, example_inputs=torch.rand(2, 4) + 1), module, x=torch.zeros(2, 4))


def test_functions_hold_far_from_the_example(torch, nets):
    def functions(x):
        y, whole = x.flip(1), (x * 2**23).long() + 1
        return (
            *(x.abs().log1p(), x.expm1(), torch.nn.functional.logsigmoid(x), x.atan2(y)),
            *(x.logaddexp(y), x.logaddexp2(y), x.logcumsumexp(0), x.logcumsumexp(-1)),
            *(x // 0.1, x % -0.1, x % x.shape[0], x.div(0.3, rounding_mode="trunc"), 7 // (x.abs() + 1)),
            *(whole // -7, whole % 7, whole // x.shape[0], whole % 2.5, (x > 0).byte() // 2),
            *(whole.div(3, rounding_mode=mode) for mode in ("floor", "trunc", None)),
        )

    module = nets.Calls(functions)
    bundle = cldnnc.compile(module, example_inputs=torch.rand(3, 2), shapes={"x": ("1..99", 2)})
    values = torch.tensor([-200, 0, -0.0, 1e-10, -1e-5, 0.5, -1.25, 20, 200])
    x = torch.cartesian_prod(values, values)
    with cldnnrt.load(bundle) as model:
        found = model.run({"x": x.numpy()})
    for (name, own), theirs in zip(found.items(), module(x), strict=True):
        rtol = 1e-5 if theirs.is_floating_point() else 0
        np.testing.assert_allclose(own, theirs.numpy(), rtol, 1e-30, err_msg=name, strict=True)


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float64"])
def test_translations_take_every_float(torch, nets, kind):
    def functions(x):
        x, f = x.to(getattr(torch, kind)), torch.nn.functional
        results = f.scaled_dot_product_attention(x, x, x, x > 0.5), x.log1p(), x.expm1(), f.logsigmoid(x)
        results += x.atan2(-x), x.logaddexp2(-x), x.logcumsumexp(1), x.div(0.5, rounding_mode="trunc")
        return torch.stack([*results, x // 0.5, x % 0.5]).float()

    x = torch.arange(16.0).reshape(1, 1, 4, 4) / 8
    with cldnnrt.load(cldnnc.compile(nets.Calls(functions), example_inputs=x)) as model:
        np.testing.assert_allclose(model.run({"x": x})["output"], functions(x), rtol=0.02, atol=1e-6)


def test_a_module_may_cache_but_not_remember(torch, nets):
    with pytest.raises(CompileError, match="the output 'output' of Remembers depends on earlier calls"):
        cldnnc.compile(nets.Remembers(0.5), example_inputs=torch.zeros(3))
    bundle = cldnnc.compile(module := nets.Remembers(0), example_inputs=torch.zeros(3))
    assert (module.table, module.seen) == (None, [])
    nets.agrees(bundle, module, x=torch.rand(3))


def test_an_encoder_with_padding_gives_what_it_gives_with_gradients(torch):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = torch.nn.TransformerEncoder(layer, 1).eval()
    example = {"src": torch.rand(1, 4, 8), "src_key_padding_mask": torch.arange(4)[None] > 1}
    with cldnnrt.load(cldnnc.compile(module, example_inputs=example)) as model:
        np.testing.assert_allclose(model.run(example)["output"], module(**example).detach(), atol=1e-5)
    assert torch.backends.mha.get_fastpath_enabled()


def test_attention_of_every_form(torch, nets):
    def attend(x):
        """The queries that may see no key are those whose first feature is large."""
        function, allowed = torch.nn.functional.scaled_dot_product_attention, x[..., :1] + x[..., 1:2].mT < 1
        additive = torch.where(allowed, 0.5, -torch.inf)
        return (
            function(x, x, x, allowed),
            function(x[0], x[0], x[0], additive[0], scale=-0.7),
            function(x[:, :, 1:], x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
            function(x.mT, x.mT, x.mT),
        )

    module, shapes = nets.Calls(attend), {"x": (1, 4, "3..9", 8)}
    bundle = cldnnc.compile(module, example_inputs=torch.rand(1, 4, 5, 8) / 2, shapes=shapes)
    nets.agrees(bundle, module, x=torch.rand(1, 4, 7, 8) * 2)


def test_a_saved_program_has_its_own_bounds(torch, nets, tmp_path):
    module, path, out = nets.Classifier().eval(), tmp_path / "m.pt2", tmp_path / "m.pkg"
    dynamic = {"Image": {0: torch.export.Dim("batch", max=4), 2: torch.export.Dim.DYNAMIC}, "relu": None}
    program = torch.export.export(module, (torch.rand(2, 3, 8, 8), torch.rand(5)), dynamic_shapes=dynamic)
    torch.export.save(program, path)
    with pytest.raises(CompileError, match=r"exported for Image_0 in 1\.\.4, so it cannot take 1\.\.9"):
        cldnnc.compile(program, shapes={"Image": ("1..9", 3, 8, 8)})
    message = command("compile", path, "-o", out, status=1).err
    assert "no upper bound for 'Image_2'" in message
    command(*shlex.split(message.splitlines()[-1])[1:])
    for batch in (1, 4):
        nets.agrees(out, module, Image=torch.rand(batch, 3, 11, 8), relu=torch.rand(5))
    assert "passed" in command("verify", out, "--against", path).out
    path.write_bytes(path.read_bytes()[:2000])
    assert "truncated or damaged" in command("compile", path, "-o", out, status=1).err


def test_training_mode_is_refused(torch, nets):
    module, example = nets.Classifier(), (torch.rand(2, 3, 8, 8), torch.rand(5))
    with pytest.raises(CompileError, match="Classifier is in training mode"):
        cldnnc.compile(module, example_inputs=example)
    module.eval().drop.train()
    with pytest.raises(CompileError, match="the submodule 'drop' of Classifier is in training mode"):
        cldnnc.compile(module, example_inputs=example)
    with pytest.raises(CompileError, match=r"in 'drop' \(Dropout\) was traced in training mode"):
        cldnnc.compile(torch.export.export(module, example))


def test_refusals_name_the_place(torch, nets, capfd):
    x = torch.rand(3, 3)

    def refusal(module, example=(x,), **options):
        with pytest.raises(CompileError) as caught:
            cldnnc.compile(module, example_inputs=example, **options)
        assert len(str(caught.value).splitlines()) <= 5
        return str(caught.value)

    plain = nets.Calls(torch.relu)
    assert "needs example_inputs" in refusal(plain, None)
    assert "do not fit Calls.forward(x)" in refusal(plain, (1, 2))
    assert "whose example has [3, 3]" in refusal(plain, shapes={"x": (3,)})
    message = refusal(nets.Calls(lambda x: x if x.sum() > 0 else -x))
    assert "test_compile.py:" in message and "torch.cond" in message
    assert "in 'function' (Calls)" in refusal(nets.Calls(nets.Calls(torch.linalg.eigvalsh)))
    cache = type("KeyCache", (), {})()
    assert '"use_cache": False' in refusal(nets.Calls(lambda x: (x, cache)))
    assert "takes an object of type KeyCache" in refusal(nets.Calls(lambda x: x[0] + 1), ([x, cache],))
    assert "one size" in refusal(torch.nn.Linear(3, 2).eval(), shapes={"input": (3, "1..9")})
    assert "complex tensor" in refusal(nets.Calls(torch.fft.rfft))
    assert "a constant that is no tensor" in refusal(nets.Calls(lambda x: (x + 1, 3)))
    assert "by the mean" in refusal(nets.Calls(lambda x: x.scatter_reduce(0, x.long(), x, "mean")))
    assert "forward changes 'count'" in refusal(counter := nets.Counter()) and counter.count == 0
    assert capfd.readouterr() == ("", "")


def test_an_export_that_disagrees_is_refused(torch, nets):
    module = nets.Calls(lambda x: x + (0.01 if torch.compiler.is_exporting() else 0.0))
    with pytest.raises(CompileError, match="disagrees with PyTorch on the example: the output 'output'"):
        cldnnc.compile(module, example_inputs=torch.rand(4))


@pytest.mark.parametrize(
    "is_other",
    [
        lambda n, m: n == 1,
        lambda n, m: n > 100,
        lambda n, m: n % 4 == 3,
        lambda n, m: n == 1 and m > 1,
        lambda n, m: m == 0,
        lambda n, m: n * m > 2000,
    ],
)
def test_a_range_may_not_cross_a_branch_on_its_size(torch, nets, is_other):
    module = nets.Calls(lambda x: x.sum(1) + (2 if is_other(*x.shape) else 1))
    with pytest.raises(CompileError, match="takes another path"):
        cldnnc.compile(module, example_inputs=torch.rand(4, 5), shapes={"x": ("1..200", "0..99")})


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_takes_a_range_of_steps(torch, nets, kind):
    module = getattr(torch.nn, kind)(4, 8, batch_first=True).eval()
    bundle = cldnnc.compile(module, example_inputs=torch.rand(2, 5, 4), shapes={"input": (2, "1..20", 4)})
    for steps in (1, 13):
        nets.agrees(bundle, module, input=torch.rand(2, steps, 4))
