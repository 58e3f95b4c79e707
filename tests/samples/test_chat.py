"""The chat sample against transformers."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cldnnrt

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "samples" / "chat" / "chat.py"
CONTEXT, ANSWER = 256, 24
# The second is longer than one run takes.
QUESTIONS = ["What is the capital of France?", "Sum this up: " + "The café by the river opens at nine. " * 14]


@pytest.fixture(scope="module")
def sample():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """The folder, and the lines that a conversation prints until its context is full and beyond."""
    folder = tmp_path_factory.mktemp("chat")
    command = [sys.executable, SCRIPT, "--folder", folder, f"--context={CONTEXT}", f"--answer={ANSWER}"]
    typed = "\n".join([*QUESTIONS, QUESTIONS[1], QUESTIONS[0]])
    return folder, subprocess.run(command, input=typed, capture_output=True, text=True, check=True).stdout


def test_the_terminal_shows_answers_speeds_and_a_full_context(session):
    first, _, full, again, _ = session[1].split("\n> ")
    assert "Paris" in first and "tokens a second" in first
    assert f"The context of {CONTEXT} tokens is full" in full
    assert again.splitlines()[0] == first.removeprefix("> ").splitlines()[0]


def test_each_turn_has_the_greedy_tokens_of_transformers(sample, session):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(sample["REPOSITORY"])
    peer = transformers.AutoModelForCausalLM.from_pretrained(sample["REPOSITORY"], dtype=torch.float32)
    (bundle,) = session[0].glob("*.pkg")
    chat, messages = sample["Chat"](cldnnrt.load(bundle), tokenizer.backend_tokenizer, CONTEXT), []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        generated = peer.generate(**prompt, max_new_tokens=ANSWER, do_sample=False)[0]
        expected = generated[prompt["input_ids"].numel() :].tolist()
        tokens = list(chat.answer(question, lambda logits: int(logits.argmax()), ANSWER))
        assert tokens == [token for token in expected if token != tokenizer.eos_token_id]
        messages.append({"role": "assistant", "content": tokenizer.decode(tokens)})


def test_sampling_keeps_to_the_nucleus(sample):
    logits, generator = np.log(np.float32([0.06, 0.7, 0.01, 0.23])), np.random.default_rng(0)
    draws = [sample["choose"](logits, 1.0, generator) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(draws) / 2000, [0, 0.7 / 0.93, 0, 0.23 / 0.93], atol=0.03)
