"""`torch.compile`'s backend, against eager PyTorch."""

import pytest

pytestmark = pytest.mark.slow


def test_new_shapes_and_new_weights(torch, nets, compiled, monkeypatch):
    module = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)).eval()
    fast, compiles = compiled(module), []
    from cldnnc.api import torch_backend

    real = torch_backend.compile_model
    monkeypatch.setattr(torch_backend, "compile_model", lambda *a, **k: compiles.append(1) or real(*a, **k))

    def check(batch):
        with torch.inference_mode():
            torch.testing.assert_close(fast(x := torch.rand(batch, 4)), module(x))

    for batch in (2, 3, 3):
        check(batch)
    assert len(compiles) == 2
    module[0].weight.data.mul_(2)
    check(3)
    module[1].running_mean.numpy()[0] = 5
    check(3)


def test_a_gradient_is_refused_loudly(torch, compiled):
    module, x = torch.nn.Linear(4, 3).eval(), torch.rand(2, 4)
    result = compiled(module)(x)
    torch.testing.assert_close(result.relu_(), module(x).relu())
    with pytest.raises(RuntimeError, match="inference only"):
        (result.sum() + module.bias.sum()).backward()


def test_writes_and_views_cross_a_graph_break(torch, nets, compiled):
    def function(x, counter):
        row, y = x[1], counter(x)
        torch._dynamo.graph_break()
        row.add_(1)
        return y, x.shape[0] * 2

    fast, x, ours, theirs = compiled(function, dynamic=True), torch.rand(3, 2), nets.Counter(), nets.Counter()
    y = x.clone()
    for _ in range(2):
        torch.testing.assert_close((fast(x, ours), x, ours.count), (function(y, theirs), y, theirs.count))


def test_results_keep_their_strides_and_shared_memory_across_a_graph_break(torch, compiled):
    def function(x):
        whole, turned, wide = x + 1, (x * 2).t(), (x[0] - 1).expand(2, 4)
        left, right = whole.chunk(2, 1)
        torch._dynamo.graph_break()
        left.mul_(right)
        return whole, turned.t().view(-1), wide

    x = torch.rand(3, 4)
    torch.testing.assert_close(compiled(function)(x), function(x), check_stride=True)


def test_a_number_that_changes(torch, compiled):
    fast, x = compiled(lambda x, scale: x * scale), torch.rand(3)
    for scale in (0.5, 1.5, 2.5):
        torch.testing.assert_close(fast(x, scale), x * scale)


def test_training_mode_is_refused(torch, compiled):
    import cldnnc

    with pytest.raises(cldnnc.CompileError, match="training mode"):
        compiled(torch.nn.Dropout())(torch.rand(4))
