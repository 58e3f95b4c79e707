"""Ranks sentences by how close they are in meaning to a query, with MiniLM's embeddings.

    python samples/minilm/rank.py "What do pandas eat?" [SENTENCE]...

The model is Xenova's ONNX export of sentence-transformers/all-MiniLM-L6-v2 (Apache License 2.0), compiled as
it is published. The sample needs huggingface_hub and tokenizers.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import cldnnc
import cldnnrt

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, LENGTH = 8, 256  # the most sentences in a run, and tokens in a sentence
SENTENCES = (
    "The train to Lisbon leaves at nine.",
    "Bamboo makes up nearly all of that bear's diet.",
    "A compiler turns a program into machine code.",
    "She fed the cat before going to work.",
    "Interest rates rose again this quarter.",
)


def embed(model: cldnnrt.Model, sentences: Sequence[str]) -> NDArray[np.float32]:
    """One unit vector for each sentence: the mean over its tokens, without the padding."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding()  # to the longest sentence of a batch
    sums = []
    for start in range(0, len(sentences), BATCH):
        batch = tokenizer.encode_batch(list(sentences[start : start + BATCH]))
        inputs = {
            "input_ids": np.array([item.ids for item in batch]),
            "attention_mask": np.array([item.attention_mask for item in batch]),
            "token_type_ids": np.array([item.type_ids for item in batch]),
        }
        tokens = model.run(inputs)["last_hidden_state"]
        sums.append(tokens.sum(axis=1, where=inputs["attention_mask"][..., None] > 0))
    vectors: NDArray[np.float32] = np.concatenate(sums)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile MiniLM and rank sentences against a query.")
    parser.add_argument("query", nargs="?", default="What do pandas eat?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--bundle", type=Path, default=Path("build/minilm.pkg"), help="compiled if missing")
    options = parser.parse_args()

    if not options.bundle.exists():
        source = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        dims = {
            "batch_size": f"1..{BATCH}",
            "sequence_length": f"1..32..{LENGTH}",
        }  # one plan serves them all
        options.bundle.parent.mkdir(parents=True, exist_ok=True)
        cldnnc.compile(source, dims=dims).save(options.bundle)
    vectors = embed(cldnnrt.load(options.bundle), [options.query, *options.sentences])
    for score, sentence in sorted(
        zip(vectors[1:] @ vectors[0], options.sentences, strict=True), reverse=True
    ):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
