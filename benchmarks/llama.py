"""Llama-style decoders with seeded weights, in PyTorch and as onnxruntime-genai's builder writes them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

BLOCK, EPSILON = 32, 1e-5


class Shape(NamedTuple):
    layers: int
    hidden: int
    inner: int
    heads: int
    shared_heads: int
    vocabulary: int
    head: int = 64


SHAPES = {
    "llama-1b": Shape(16, 2048, 8192, 32, 8, 128256),
    "smollm2-135m": Shape(30, 576, 1536, 9, 3, 49152),
}


def seeded_weights(shape: Shape, length: int, device: str) -> dict[str, torch.Tensor]:
    """In f16. Matrices are `[outputs, inputs]`, and the embedding is the last of them too."""
    generator = torch.Generator(device).manual_seed(0)

    def normal(*sizes: int) -> torch.Tensor:
        return torch.randn(sizes, generator=generator, device=device)

    hidden, inner, queries = shape.hidden, shape.inner, shape.heads * shape.head
    matrices = {
        "qkv": (queries + 2 * shape.shared_heads * shape.head, hidden),
        "out": (hidden, queries),
        "gate": (inner, hidden),
        "up": (inner, hidden),
        "down": (hidden, inner),
    }
    angles = torch.outer(torch.arange(length), 1e5 ** -(torch.arange(0, shape.head, 2) / shape.head)).to(
        device
    )
    weights = {"embedding": normal(shape.vocabulary, hidden) / hidden**0.5}
    weights |= {"cos": angles.cos(), "sin": angles.sin(), "norm": 1 + normal(hidden) / 10}
    for layer in range(shape.layers):
        weights |= {f"{name}{layer}": normal(*size) / size[1] ** 0.5 for name, size in matrices.items()}
        weights |= {f"{name}{layer}": 1 + normal(hidden) / 10 for name in ("first_norm", "second_norm")}
    return {name: tensor.half() for name, tensor in weights.items()}


def is_matrix(name: str, tensor: torch.Tensor) -> bool:
    return tensor.ndim == 2 and name not in ("cos", "sin")


def quantised(matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes from 0 to 15 in blocks, and their scales."""
    blocks = matrix.float().reshape(len(matrix), -1, BLOCK)
    scales = (blocks.abs().amax(-1, keepdim=True) / 7).half()
    return ((blocks / scales).round() + 8).to(torch.uint8), scales


def in_four_bits(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The values that the 4-bit file stands for, in f32."""

    def rounded(matrix: torch.Tensor) -> torch.Tensor:
        codes, scales = quantised(matrix)
        return ((codes.float() - 8) * scales).reshape(matrix.shape)

    return {name: rounded(x) if is_matrix(name, x) else x.float() for name, x in weights.items()}


class Decoder(torch.nn.Module):
    """With a static cache, into which the tokens at `positions` are written."""

    def __init__(self, shape: Shape, weights: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.shape = shape
        for name, tensor in weights.items():
            self.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))
        for name in (f"{kind}{layer}" for kind in ("keys", "values") for layer in range(shape.layers)):
            self.register_buffer(name, self.cos.new_zeros(1, shape.shared_heads, len(self.cos), shape.head))

    def forward(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        shape, x = self.shape, functional.embedding(ids, self.embedding)
        cos, sin = self.cos[positions], self.sin[positions]
        allowed = torch.arange(len(self.cos), device=ids.device) <= positions[:, None]

        def rotated(heads: torch.Tensor) -> torch.Tensor:
            low, high = heads.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

        def normed(rows: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
            return functional.rms_norm(rows, gain.shape, gain, EPSILON)

        for layer in range(shape.layers):
            first, qkv, out, second, gate, up, down, keys, values = (
                getattr(self, f"{name}{layer}")
                for name in (
                    "first_norm",
                    "qkv",
                    "out",
                    "second_norm",
                    "gate",
                    "up",
                    "down",
                    "keys",
                    "values",
                )
            )
            packed = functional.linear(normed(x, first), qkv).unflatten(-1, (-1, shape.head)).transpose(1, 2)
            query, key, value = packed.split([shape.heads, shape.shared_heads, shape.shared_heads], 1)
            keys[:, :, positions], values[:, :, positions] = rotated(key), value
            mixed = functional.scaled_dot_product_attention(
                rotated(query), keys, values, allowed, enable_gqa=True
            )
            x = x + functional.linear(mixed.transpose(1, 2).flatten(2), out)
            rows = normed(x, second)
            inner = functional.silu(functional.linear(rows, gate)) * functional.linear(rows, up)
            x = x + functional.linear(inner, down)
        return functional.linear(normed(x[:, -1:], self.norm), self.embedding)


def write_onnx(shape: Shape, weights: dict[str, torch.Tensor], four_bits: bool, path: Path) -> None:
    nodes, arrays = [], {"one": np.array([1]), "second": np.array(1)}
    for name, tensor in weights.items():
        if four_bits and is_matrix(name, tensor):
            codes, scales = quantised(tensor)
            arrays[name] = (codes[..., ::2] | codes[..., 1::2] << 4).cpu().numpy()
            arrays[f"{name}.scales"] = scales[..., 0].cpu().numpy()
        else:
            is_turned = is_matrix(name, tensor) and name != "embedding"
            arrays[name] = (tensor.T if is_turned else tensor).contiguous().cpu().numpy()

    def add(kind: str, *inputs: str, outputs: tuple[str, ...] = (), domain: str = "", **settings: Any) -> str:
        outputs = outputs or (f"t{len(nodes)}",)
        nodes.append(
            helper.make_node(kind, inputs, outputs, f"{kind}{len(nodes)}", domain=domain, **settings)
        )
        return outputs[0]

    own: dict[str, Any] = {"domain": "com.microsoft"}
    blocks = own | {"bits": 4, "block_size": BLOCK}

    def linear(x: str, name: str) -> str:
        if four_bits:
            columns, depth = weights[name].shape
            return add("MatMulNBits", x, name, f"{name}.scales", K=depth, N=columns, **blocks)
        return add("MatMul", x, add("Transpose", name) if name == "embedding" else name)

    def skip_norm(x: str, change: str, gain: str) -> tuple[str, str]:
        names = (f"{gain}.rows", "", "", f"{gain}.sum")
        add("SkipSimplifiedLayerNormalization", x, change, gain, outputs=names, epsilon=EPSILON, **own)
        return names[3], names[0]

    last = add(
        "Cast", add("Sub", add("ReduceSum", "attention_mask", "one", keepdims=0), "one"), to=TensorProto.INT32
    )
    total = add("Cast", add("Gather", add("Shape", "attention_mask"), "second"), to=TensorProto.INT32)
    if four_bits:
        arrays["flat"] = np.array([shape.vocabulary, -1])
        table = add("Reshape", "embedding", "flat")
        x = add("GatherBlockQuantized", table, "input_ids", "embedding.scales", quantize_axis=1, **blocks)
    else:
        x = add("Gather", "embedding", "input_ids")
    rows, caches = add("SimplifiedLayerNormalization", x, "first_norm0", epsilon=EPSILON), []
    for layer in range(shape.layers):
        caches += (pair := [f"{layer}.key", f"{layer}.value"])
        packed = linear(rows, f"qkv{layer}")
        mixed = add(
            "GroupQueryAttention", packed, "", "", *(f"past_key_values.{x}" for x in pair),
            last, total, "cos", "sin", outputs=(f"mixed{layer}", *(f"present.{x}" for x in pair)),
            num_heads=shape.heads, kv_num_heads=shape.shared_heads, do_rotary=1, **own,
        )  # fmt: skip
        x, rows = skip_norm(x, linear(mixed, f"out{layer}"), f"second_norm{layer}")
        gate = linear(rows, f"gate{layer}")
        inner = add("Mul", add("Mul", gate, add("Sigmoid", gate)), linear(rows, f"up{layer}"))
        gain = f"first_norm{layer + 1}" if layer + 1 < shape.layers else "norm"
        x, rows = skip_norm(x, linear(inner, f"down{layer}"), gain)
    add("Identity", linear(rows, "embedding"), outputs=("logits",))

    def ports(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        sizes = [1, shape.shared_heads, length, shape.head]
        return [helper.make_tensor_value_info(f"{prefix}.{x}", TensorProto.FLOAT16, sizes) for x in caches]

    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, length])
        for name, length in (("input_ids", "sequence_length"), ("attention_mask", "total_sequence_length"))
    ]
    logits = helper.make_tensor_value_info(
        "logits", TensorProto.FLOAT16, [1, "sequence_length", shape.vocabulary]
    )
    inputs += ports("past_key_values", "past_sequence_length")
    graph = helper.make_graph(nodes, "decoder", inputs, [logits, *ports("present", "total_sequence_length")])
    with path.with_suffix(".data").open("wb") as file:
        for name, array in arrays.items():
            if array.nbytes < 1024:
                graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = graph.initializer.add(
                name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL
            )
            for key, value in {
                "location": Path(file.name).name,
                "offset": file.tell(),
                "length": array.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))
            array.tofile(file)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
