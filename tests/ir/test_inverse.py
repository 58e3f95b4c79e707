"""An inverse, where one is found, leads every element back to the one point that loads it."""

import numpy as np
import pytest

from cldnnc.frontends.lowering import views
from cldnnc.ir.inverse import inverse
from cldnnc.passes.views import inline_views
from tests.fuzz import element_steps
from tests.fuzz.draft import Draft
from tests.support.indices import values_of
from tests.support.layers import Net


def way_back(net, tensor):
    view = inline_views(net.done(tensor)).producers[tensor]
    return inverse(view.value, tensor.shape) if view.is_view and view.inputs[0].name == "x" else None


def test_random_chains_of_views():
    found = 0
    for seed in range(600):
        draft = Draft(seed)
        x = draft.image(*(draft.one_of(1, 2, 3, 4, 6) for _ in range(draft.between(2, 4))))
        draft.values[x] = np.arange(x.size, dtype=np.float32).reshape(x.shape)
        y = views.copy(draft, x)
        for _ in range(draft.between(1, 4)):
            draft.pool_of_tensors = [y]
            steps = [element_steps.reshape, element_steps.permute if y.rank > 1 else element_steps.reshape]
            y = draft.one_of(*steps * 4, element_steps.crop, element_steps.grow)(draft)
        if (point := way_back(draft, y)) is not None:
            found += 1
            assert y.size == x.size
            moved = draft.values[y][tuple(values_of(index, x.shape) for index in point)]
            np.testing.assert_array_equal(moved, draft.values[x], f"seed {seed}")
    assert found > 300


@pytest.mark.parametrize("shapes", [((2, 7, 4, 8), (2, 4, 7, 8)), ((2, 7, 4, 8), (8, 7, 8))])
def test_the_heads_of_attention_have_one(shapes):
    net = Net()
    heads = views.permute(net, views.reshape(net, net.image(2, 7, 32), shapes[0]), (0, 2, 1, 3))
    assert way_back(net, views.reshape(net, heads, shapes[1])) is not None


def test_a_view_of_equal_size_that_repeats_elements_has_none():
    net = Net()
    assert way_back(net, views.tile(net, views.narrow(net, net.image(4, 6), 0, range(2)), (2, 1))) is None
