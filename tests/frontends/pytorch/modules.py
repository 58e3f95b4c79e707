"""Tiny modules, each with one thing that an export could get wrong."""

import numpy as np
import torch
from torch import nn

import cldnnrt


def agrees(bundle, module, **inputs):
    """Returns the names of the outputs."""
    with cldnnrt.load(bundle) as model, torch.no_grad():
        found = model.run({name: x.numpy() for name, x in inputs.items()})
        expected = [x for x in torch.utils._pytree.tree_leaves(module(**inputs)) if x is not None]
    for own, theirs in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(own, theirs.numpy(), rtol=1e-4, atol=1e-5, strict=True)
    return list(found)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU())
        self.drop, self.head = nn.Dropout(), nn.Linear(4, 5)
        self.stem[1].running_mean.normal_()

    def forward(self, Image, relu, unused=None):
        features = self.stem(Image).mean((2, 3))
        scores = self.head(self.drop(features)) + relu
        return {"scores": scores, "nothing": None, "again": scores, "relu": relu}


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))
        self.eval()

    def forward(self, x):
        self.count += 1
        return x * self.count


class Remembers(nn.Module):
    """Stores a table and its inputs in plain attributes. With a `weight` of 0, no result depends on that."""

    def __init__(self, weight):
        super().__init__()
        self.weight, self.table, self.seen = weight, None, []
        self.eval()

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(3.0)
        self.seen.append(x)
        return x + self.table + self.weight * sum(self.seen)


class Nested(nn.Module):
    def forward(self, pair, scale, *, extra):
        return pair[0] * scale + extra["bias"], pair[1].relu_()
