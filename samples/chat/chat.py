"""A chat with SmolLM2 in the terminal. One bundle reads the prompts and writes the answers.

    python samples/chat/chat.py [--weights int8] [--temperature 0.6]

The model is HuggingFaceTB/SmolLM2-135M-Instruct (Apache License 2.0). The first run downloads it, exports it
with onnxruntime-genai's builder and compiles it, for which it needs `pip install '.[chat]'`.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import cldnnc
import cldnnrt

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
)
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"  # of a message
CHUNK = 128  # the most tokens in a run
LONGEST = 8192  # the context that the model was trained for
HEAD_SIZE = 64
NUCLEUS = 0.9
Logits = NDArray[np.float32]


def build(bundle: Path, context: int, weights: str) -> None:
    print(f"Building {bundle}, once.", file=sys.stderr)
    bundle.parent.mkdir(parents=True, exist_ok=True)
    (checkpoint,) = {Path(hf_hub_download(REPOSITORY, name)).parent for name in FILES}
    with TemporaryDirectory(dir=bundle.parent) as folder:
        places = ["-i", str(checkpoint), "-o", f"{folder}/onnx", "-c", f"{folder}/cache"]
        command = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            *places,
            "-p",
            "fp32",
            "-e",
            "cpu",
        ]
        export = subprocess.run(command, capture_output=True, text=True, check=False)
        if export.returncode:
            sys.exit(f"{export.stderr}The export failed. It needs: pip install '.[chat]'")
        cldnnc.compile(
            Path(folder, "onnx", "model.onnx"),
            dims={
                "batch_size": 1,
                "kv_cache_dim": HEAD_SIZE,
                "sequence_length": f"1..{min(CHUNK, context)}",
                "past_sequence_length": f"0..{context - 1}",
            },
            state={"present.*": "past_key_values.*"},  # the cache stays on the device, and grows there
            last=["logits"],
            weights=None if weights == "f32" else weights,
            activations=None if weights == "f32" else "int8",
        ).save(bundle)


def choose(logits: Logits, temperature: float, generator: np.random.Generator) -> int:
    """The likeliest token, or a draw from the fewest that together have the share `NUCLEUS`."""
    if temperature == 0:
        return int(logits.argmax())
    order = np.argsort(-logits)
    totals = np.cumsum(np.exp((logits[order] - logits.max()).astype(np.float64) / temperature))
    nucleus = totals[: np.searchsorted(totals, NUCLEUS * totals[-1]) + 1]
    return int(order[np.searchsorted(nucleus, generator.random() * nucleus[-1])])


class ContextFullError(Exception):
    pass


class Chat:
    """A conversation. The model's state holds all of it, so each token is read once."""

    def __init__(self, model: cldnnrt.Model, tokenizer: Tokenizer, context: int) -> None:
        self.model, self.tokenizer, self.context = model, tokenizer, context
        self.reset()

    def reset(self) -> None:
        self.model.reset()
        self.length = 0

    def answer(self, question: str, pick: Callable[[Logits], int], most: int) -> Iterator[int]:
        before = f"{END}\n" if self.length else f"{START}system\n{SYSTEM}{END}\n"
        logits = self._read(
            self.tokenizer.encode(f"{before}{START}user\n{question}{END}\n{START}assistant\n").ids
        )
        for _ in range(most):
            if (token := pick(logits)) == self.tokenizer.token_to_id(END):
                return
            yield token
            logits = self._read([token])

    def _read(self, tokens: Sequence[int]) -> Logits:
        """The logits of the token that follows."""
        if self.length + len(tokens) > self.context:
            raise ContextFullError
        for start in range(0, len(tokens), CHUNK):
            chunk = np.array([tokens[start : start + CHUNK]])
            mask = np.ones((1, self.length + chunk.size), np.int64)
            logits: Logits = self.model.run({"input_ids": chunk, "attention_mask": mask})["logits"][0, -1]
            self.length += chunk.size
        return logits


def show(chat: Chat, tokens: Iterator[int]) -> None:
    """Prints an answer as it comes, and then its speed."""
    stream, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
    notice = ""
    try:
        for token in tokens:
            times.append(time.perf_counter())
            print(stream.step(chat.tokenizer, token) or "", end="", flush=True)  # a letter may span tokens
    except ContextFullError:
        notice = f"The context of {chat.context} tokens is full, so a new conversation starts. Ask again."
    except KeyboardInterrupt:
        notice = "Interrupted, so a new conversation starts."
    facts = [f"{len(times) - 1} tokens"]
    facts += [f"the first after {times[1] - times[0]:.2f} s"] if times[1:] else []
    facts += [f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second"] if times[2:] else []
    print(f"\n[{', '.join(facts)}; context {chat.length} of {chat.context}]")
    if notice:
        print(f"[{notice}]")
        chat.reset()


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with SmolLM2. /reset starts anew, and Ctrl-D ends.")
    parser.add_argument(
        "--weights", choices=("f32", "int8", "int4"), default="f32", help="fewer bits are faster"
    )
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--context", type=int, default=2048, help="the most tokens in a conversation")
    parser.add_argument("--answer", type=int, default=512, help="the most tokens in an answer")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="where bundles are kept")
    options = parser.parse_args()
    if not 2 <= options.context <= LONGEST or not options.temperature >= 0:
        parser.error(f"the context must lie in 2..{LONGEST}, and the temperature cannot be negative")

    bundle = options.folder / f"smollm2-{options.weights}-{options.context}.pkg"
    if not bundle.exists():
        build(bundle, options.context, options.weights)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    chat = Chat(cldnnrt.load(bundle), tokenizer, options.context)
    pick = partial(choose, temperature=options.temperature, generator=np.random.default_rng(options.seed))
    while True:
        try:
            question = input("> ").strip()
        except (EOFError, KeyboardInterrupt):
            print()
            return
        if question == "/reset":
            chat.reset()
        elif question:
            show(chat, chat.answer(question, pick, options.answer))


if __name__ == "__main__":
    main()
