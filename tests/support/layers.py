"""Small networks of seeded layers, built straight on the IR."""

import math

import numpy as np

from cldnnc.frontends.builder import Builder
from cldnnc.frontends.lowering import linear, reductions, views, windows
from cldnnc.ir import functions as fn
from cldnnc.ir.dtypes import DType


class Net(Builder):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def image(self, *shape, name="x", dtype=DType.f32):
        return self.input(name, shape, dtype)

    def bounded_image(self, *shape):
        """Winograd's transforms take no raw input."""
        return self.elementwise(lambda value: fn.clip(value, -9.0, 9.0), self.image(*shape))

    def weights(self, *shape, scale=1.0):
        return self.constant((self.rng.standard_normal(shape) * scale).astype(np.float32))

    def conv(self, x, features, size=1, stride=1, pad=None, groups=1, dilation=1):
        sizes = size if isinstance(size, tuple) else (size,) * (x.rank - 2)
        pads = [taps // 2 if pad is None else pad for taps in sizes]
        shape = (features, x.shape[1] // groups, *sizes)
        window = [
            windows.Window(n, stride, dilation, edge, edge) for n, edge in zip(sizes, pads, strict=True)
        ]
        y = windows.convolution(
            self, x, self.weights(*shape, scale=math.prod(shape[1:]) ** -0.5), window, groups
        )
        return windows.add_per_feature(self, y, self.weights(features, scale=0.3))

    def batch_norm(self, x):
        shape = (x.shape[1], *(1,) * (x.rank - 2))
        mean, root = self.weights(*shape), self.weights(*shape)
        return self.elementwise(lambda v, m, r: (v - m) / fn.sqrt(r * r + 0.5), x, mean, root)

    def pool(self, x, mode, size, stride=1, pad=0):
        window = [windows.Window(size, stride, 1, pad, pad)] * (x.rank - 2)
        return windows.pool(self, x, mode, window, windows.window_counts(self, x, window))

    def relu(self, x):
        return self.elementwise(lambda value: fn.maximum(value, 0.0), x)

    def gelu(self, x):
        half = self.elementwise(lambda value: fn.apply("erf", value / math.sqrt(2)) + 1.0, x)
        return self.elementwise(lambda value, gate: value * gate * 0.5, x, half)

    def add(self, left, right):
        return self.elementwise(lambda a, b: a + b, left, right)

    def dense(self, x, features):
        y = linear.matmul(self, x, self.weights(x.shape[-1], features, scale=x.shape[-1] ** -0.5))
        return self.add(y, self.weights(features, scale=0.3))

    def layer_norm(self, x):
        _, variance, centred = reductions.moments(self, x, [x.rank - 1])
        y = self.elementwise(lambda v, s: v / fn.sqrt(s + 1e-5), centred, variance, dtype=x.dtype)
        return self.elementwise(lambda v, gain: v * (gain + 1.0), y, self.weights(x.shape[-1], scale=0.1))

    def attention(self, x, heads, mask=None):
        (batch, length, _), width = x.sizes, x.shape[2]

        def split(order):
            return views.permute(
                self, views.reshape(self, self.dense(x, width), (batch, length, heads, width // heads)), order
            )

        scores = linear.matmul(self, split((0, 2, 1, 3)), split((0, 2, 3, 1)))
        scores = self.elementwise(lambda score: score / math.sqrt(width // heads), scores)
        scores = scores if mask is None else self.add(scores, mask)
        mixed = linear.matmul(self, reductions.softmax(self, scores, [3]), split((0, 2, 1, 3)))
        return self.dense(views.reshape(self, views.permute(self, mixed, (0, 2, 1, 3)), x.sizes), width)

    def encoder_layer(self, x, heads, mask=None):
        x = self.layer_norm(self.add(x, self.attention(x, heads, mask)))
        return self.layer_norm(
            self.add(x, self.dense(self.gelu(self.dense(x, 2 * x.shape[-1])), x.shape[-1]))
        )

    def bottleneck(self, x, features, stride=1):
        y = self.relu(self.batch_norm(self.conv(x, features // 4)))
        y = self.relu(self.batch_norm(self.conv(y, features // 4, 3, stride)))
        y = self.batch_norm(self.conv(y, features))
        return self.relu(self.add(y, x if x.sizes == y.sizes else self.conv(x, features, 1, stride)))

    def inception(self, x, features):
        narrow = self.relu(self.conv(x, features))
        branches = [
            self.relu(self.conv(x, features)),
            views.concat(self, [self.conv(narrow, features, (1, 3)), self.conv(narrow, features, (3, 1))], 1),
            self.relu(self.conv(self.pool(x, "average_no_padding", 3, pad=1), features)),
        ]
        return views.concat(self, branches, 1)

    def done(self, *outputs):
        return self.finish({f"y{number}": tensor for number, tensor in enumerate(outputs)})
