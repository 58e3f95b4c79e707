"""A small transformer as exporters write it, over the dimensions `b` and `n`."""

import numpy as np
import onnx

VOCABULARY = 50


def transformer(layers=2, width=16, masked=True, causal=False, gain=1.0):
    """From "ids" and "mask" to "y": the mean over the real tokens, or without a mask each token's state."""
    rng, weights, body = np.random.default_rng(0), {}, []

    def stored(name, *shape, scale=1.0):
        weights[name] = (rng.standard_normal(shape) * scale).astype(np.float32)
        return name

    def dense(name, x, inputs=width, outputs=width):
        matrix = stored(f"{name}_w", inputs, outputs, scale=gain * inputs**-0.5)
        body.append(f"[{name}] {name}_p = MatMul({x}, {matrix})")
        body.append(f"{name}_out = Add({name}_p, {stored(f'{name}_b', outputs, scale=0.1)})")
        return f"{name}_out"

    def normed(name, x, update):
        body.append(f"{name}_sum = Add({x}, {update}) {name} = LayerNormalization({name}_sum, ones)")
        return name

    weights["ones"] = np.ones(width, np.float32)
    body.append(f"""
        words = Gather({stored("words_w", VOCABULARY, width)}, ids) n = Shape<start = 1>(ids)
        places = Slice({stored("places_w", 128, width)}, zero, n) x = Add(words, places)""")
    if masked:
        body.append("""
            weight = Cast<to = 1>(mask) hidden = Sub(unit, weight) low = Mul(hidden, lowest)
            bias = Unsqueeze(low, middle)""")
    elif causal:
        body.append("square = Concat<axis = 0>(n, n) low = Expand(lowest, square) bias = Trilu(low, first)")
    else:
        body.append("bias = Sub(unit, unit)")
    x = "x"
    for n in range(layers):
        for part, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
            projected = dense(f"{part}{n}", x)
            body.append(
                f"{part}s{n} = Reshape({projected}, heads) {part}{n} = Transpose<perm = {order}>({part}s{n})"
            )
        body.append(f"""
            s{n} = MatMul(q{n}, k{n}) t{n} = Mul(s{n}, scale) u{n} = Add(t{n}, bias) p{n} = Softmax(u{n})
            m{n} = MatMul(p{n}, v{n}) r{n} = Transpose<perm = [0, 2, 1, 3]>(m{n})
            c{n} = Reshape(r{n}, joined)""")
        x = normed(f"attended{n}", x, dense(f"mix{n}", f"c{n}"))
        body.append(f"a{n} = Relu({dense(f'up{n}', x, width, 2 * width)})")
        x = normed(f"state{n}", x, dense(f"down{n}", f"a{n}", 2 * width, width))
    pooling = f"""
        share = Unsqueeze(weight, last) kept = Mul({x}, share) total = ReduceSum(kept, one)
        count = ReduceSum(share, one) y = Div(total, count)"""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        g (int64[b, n] ids{", int64[b, n] mask" * masked}) => (float[b, ?, {width}] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] last = {{2}}, int64[2] middle = {{1, 2}},
         int64 first = {{1}}, int64[4] heads = {{0, 0, 2, -1}}, int64[3] joined = {{0, 0, -1}},
         float unit = {{1}}, float lowest = {{-3.4e38}}, float scale = {{{(width / 2) ** -0.5}}}>
        {{ {" ".join(body)} {pooling if masked else f"y = Identity({x})"} }}""")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    return model
