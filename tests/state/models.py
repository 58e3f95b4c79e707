"""Small models with state, and ONNX Runtime running them with the state passed by hand."""

import numpy as np
import onnxruntime

import cldnnc
import cldnnrt
from tests.frontends.onnx.models import assert_same, ints, normal, parse

VOCABULARY, HEADS, SHARED, DEPTH = 40, 4, 2, 16
CACHE = {"present.*": "past.*"}
DIMS = {"batch": 1, "tokens": "1..6", "past": "0..15"}

_LAYER = """
    q{n} = MatMul(x{n}, wq{n})  q4{n} = Reshape(q{n}, heads)  qt{n} = Transpose<perm=[0,2,1,3]>(q4{n})
    k{n} = MatMul(x{n}, wk{n})  k4{n} = Reshape(k{n}, heads)  kt{n} = Transpose<perm=[0,2,1,3]>(k4{n})
    v{n} = MatMul(x{n}, wv{n})  v4{n} = Reshape(v{n}, heads)  vt{n} = Transpose<perm=[0,2,1,3]>(v4{n})
    kr{n} = Tanh(kt{n})
    "present.{n}.key" = Concat<axis=2>("past.{n}.key", kr{n})
    "present.{n}.value" = Concat<axis=-2>("past.{n}.value", vt{n})
    ku{n} = Unsqueeze("present.{n}.key", two)  ke{n} = Expand(ku{n}, group)  ks{n} = Reshape(ke{n}, all)
    vu{n} = Unsqueeze("present.{n}.value", two)  ve{n} = Expand(vu{n}, group)  vs{n} = Reshape(ve{n}, all)
    kc{n} = Transpose<perm=[0,1,3,2]>(ks{n})
    s{n} = MatMul(qt{n}, kc{n})  b{n} = Add(s{n}, bias)  p{n} = Softmax(b{n})  a{n} = MatMul(p{n}, vs{n})
    at{n} = Transpose<perm=[0,2,1,3]>(a{n})  af{n} = Reshape(at{n}, flat)
    o{n} = MatMul(af{n}, wo{n})  x{next} = Add(x{n}, o{n})
"""


def decoder(layers=2, total="total", present="total", seed=0):
    """As PyTorch exports one: grouped heads that are repeated, and a causal mask joined with the user's."""
    caches = [f"{n}.{kind}" for n in range(layers) for kind in ("key", "value")]
    pasts = "".join(f', float[batch, {SHARED}, past, {DEPTH}] "past.{name}"' for name in caches)
    presents = "".join(f', float[batch, {SHARED}, "{present}", {DEPTH}] "present.{name}"' for name in caches)
    width, weights = HEADS * DEPTH, {}
    for n in range(layers):
        for at, (name, columns) in enumerate(zip("qkvo", (HEADS, SHARED, SHARED, HEADS), strict=True)):
            weights[f"w{name}{n}"] = normal(width, columns * DEPTH, seed=seed + 4 * n + at) / 10
    return parse(
        f"""decoder (int64[batch, tokens] ids, int64[batch, "{total}"] mask {pasts})
            => (float[batch, tokens, {VOCABULARY}] logits {presents}) {{
            x0 = Gather(table, ids)
            old = Shape<start=2, end=3>("past.0.key")  new = Shape<start=1, end=2>(ids)  end = Add(old, new)
            batch = Shape<end=1>(ids)  all = Concat<axis=0>(batch, head_count, end, depth)
            first = Squeeze(old)  last = Squeeze(end)
            keys = Range(zero, last, one)  rows = Range(first, last, one)  column = Unsqueeze(rows, axis1)
            seen = LessOrEqual(keys, column)
            flags = Cast<to=9>(mask)  wide = Unsqueeze(flags, middle)  allowed = And(seen, wide)
            bias = Where(allowed, nothing, never)
            {"".join(_LAYER.format(n=n, next=n + 1) for n in range(layers))}
            square = Mul(x{layers}, x{layers})  mean = ReduceMean(square, inner)  root = Sqrt(mean)
            normed = Div(x{layers}, root)  logits = MatMul(normed, head)
        }}""",
        table=normal(VOCABULARY, width), head=normal(width, VOCABULARY) / 8, heads=ints(0, 0, -1, DEPTH),
        flat=ints(0, 0, width), two=ints(2), group=ints(1, 1, HEADS // SHARED, 1, 1), head_count=ints(HEADS),
        depth=ints(DEPTH), zero=np.int64(0), one=np.int64(1), axis1=ints(1), middle=ints(1, 2),
        inner=ints(-1), nothing=np.float32(0), never=np.float32(-1e4), **weights,
    )  # fmt: skip


def tokens(count, past, batch=1):
    ids = np.random.default_rng([count, past]).integers(0, VOCABULARY, (batch, count))
    return {"ids": ids, "mask": np.ones((batch, past + count), np.int64)}


def empty_cache(layers=2, batch=1):
    names = (f"past.{n}.{kind}" for n in range(layers) for kind in ("key", "value"))
    return {name: np.zeros((batch, SHARED, 0, DEPTH), np.float32) for name in names}


def stream():
    """Two states that a run overwrites, a window that fills up, and a table that is only read."""
    return parse(
        """stream (float[batch, frames, 4] x, float[batch, 4] h, int64[1] count, float[batch, held, 4] window,
                   float[rows, 4] table, int64[1] pick)
               => (float[batch, 4] y, int64[1] n, float[batch, 4] new_h, int64[1] new_count,
                   float[batch, ?, 4] new_window) {
            joined = Concat<axis=1>(window, x)  new_window = Slice(joined, start, end, one)
            total = ReduceSum<keepdims=0>(joined, one)  mixed = MatMul(h, w)  sum = Add(mixed, total)
            new_h = Tanh(sum)  row = Gather(table, pick)  y = Add(new_h, row)
            new_count = Add(count, one)  n = Mul(new_count, new_count)
        }""",
        w=normal(4, 4), start=ints(-5), end=ints(1 << 40), one=ints(1),
    )  # fmt: skip


STREAM = {
    "state": {"new_*": "*", "table": "table"},
    "dims": {"batch": "1..3", "frames": "1..4", "held": "0..5", "rows": "1..7"},
}


def loaded(model, target="auto", **options):
    return cldnnrt.load(cldnnc.compile(model, target, **options))


class ByHand:
    """`feeds` gives the output that an input takes."""

    def __init__(self, model, state, feeds=lambda name: name.replace("past", "present")):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.state, self._feeds = dict(state), feeds

    def run(self, inputs):
        names = [output.name for output in self._session.get_outputs()]
        results = dict(zip(names, self._session.run(None, inputs | self.state), strict=True))
        self.state = {name: results.pop(self._feeds(name), old) for name, old in self.state.items()}
        return results

    def check(self, model, inputs, tolerance=2e-5):
        assert_same(model.run(inputs), self.run(inputs), tolerance)
        assert_same(model.get_state(), self.state, tolerance)
