"""Transcribes a recording with Whisper, taking the likeliest token at each step.

    python samples/whisper/transcribe.py SPEECH.wav [--language en]

The model is Xenova's ONNX export of openai/whisper-tiny (Apache License 2.0), compiled as it is published.
The first run downloads it. The sample needs `pip install '.[whisper]'`.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from scipy import signal
from tokenizers import Tokenizer

import cldnnc
import cldnnrt

REPOSITORY = "Xenova/whisper-tiny"
RATE, WINDOW, HOP, BANDS = 16000, 400, 160, 80
FRAMES = 3000  # in the 30 seconds that the encoder hears at once
LAYERS, WIDTH, HEADS, CONTEXT = 4, 384, 6, 448
CROSS = [f"{layer}.encoder.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
PAST = [f"past_key_values.{own}" for name in CROSS for own in (name, name.replace("encoder", "decoder"))]
Floats = NDArray[np.float32]


def read_sound(path: Path) -> Floats:
    """As one channel at Whisper's rate."""
    with path.open("rb") as file:
        channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    sound: Floats = signal.resample_poly(channels.mean(axis=1), RATE, rate)
    return sound


def pieces(sound: Floats) -> Iterator[Floats]:
    """Each fits the encoder. A long recording is cut at the quietest tenth of a second near that limit."""
    most, span, searched = FRAMES * HOP, RATE // 10, 5 * RATE
    while len(sound) > most:
        power = np.square(sound[most - searched : most]).reshape(-1, span).sum(axis=1)
        cut = most - searched + int(power.argmin()) * span + span // 2
        yield sound[:cut]
        sound = sound[cut:]
    if len(sound):
        yield sound


def mel_filters() -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic from there."""
    per_log = 27 / np.log(6.4)
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) * per_log, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) / per_log))
    bins = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = (edges[band : band + 3] for band in range(BANDS))
    return np.array([np.interp(bins, at, [0, 2 / (at[2] - at[0]), 0]) for at in corners])


def spectrogram(sound: Floats) -> Floats:
    padded = np.pad(np.pad(sound, (0, FRAMES * HOP - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", WINDOW))) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    scaled: Floats = ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)
    return scaled


def load(folder: Path, name: str, file: str, **options: Any) -> cldnnrt.Model:
    bundle = folder / f"whisper-{name}.pkg"
    if not bundle.exists():
        print(f"Building {bundle}, once.", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        cldnnc.compile(hf_hub_download(REPOSITORY, f"onnx/{file}.onnx"), **options).save(bundle)
    return cldnnrt.load(bundle)


class Whisper:
    def __init__(self, folder: Path) -> None:
        self.settings = json.loads(Path(hf_hub_download(REPOSITORY, "generation_config.json")).read_text())
        self.encoder = load(
            folder,
            "encoder",
            "encoder_model",
            shapes={"input_features": (1, BANDS, FRAMES)},
            outputs=["last_hidden_state"],
        )
        # The decoder's file has two branches. Of the first, only the keys and values of the sound are needed.
        unread = np.zeros((1, HEADS, 1, WIDTH // HEADS), np.float32)
        self.projection = load(
            folder,
            "projection",
            "decoder_model_merged",
            constants={"use_cache_branch": False, "input_ids": [[0]], **dict.fromkeys(PAST, unread)},
            shapes={"encoder_hidden_states": (1, FRAMES // 2, WIDTH)},
            outputs=[f"present.{name}" for name in CROSS],
        )
        # The second adds a token to its own cache, and leaves those of the sound as they were set.
        self.decoder = load(
            folder,
            "decoder",
            "decoder_model_merged",
            constants={
                "use_cache_branch": True,
                "encoder_hidden_states": np.zeros((1, 1, WIDTH), np.float32),
            },
            dims={
                "batch_size": 1,
                "decoder_sequence_length": 1,
                "past_decoder_sequence_length": f"0..{CONTEXT - 1}",
                "encoder_sequence_length_out": FRAMES // 2,
            },
            state={"present.*": "past_key_values.*"},
            outputs=["logits"],
        )

    def tokens(self, sound: Floats, language: str | None) -> Iterator[int]:
        """Of one piece. Without a language, the model's likeliest is taken."""
        encoded = self.encoder.run({"input_features": spectrogram(sound)[None]})["last_hidden_state"]
        cross = self.projection.run({"encoder_hidden_states": encoded})
        self.decoder.reset()
        self.decoder.set_state({f"past_key_values.{name}": cross[f"present.{name}"] for name in CROSS})

        settings, languages = self.settings, self.settings["lang_to_id"]
        logits = self._step(settings["decoder_start_token_id"])
        spoken = languages[f"<|{language}|>"] if language else max(languages.values(), key=logits.item)
        prompt = [spoken, settings["task_to_id"]["transcribe"], settings["no_timestamps_token_id"]]
        for token in prompt:
            logits = self._step(token)
        logits[settings["begin_suppress_tokens"]] = -np.inf
        for _ in range(CONTEXT - 1 - len(prompt)):
            logits[settings["suppress_tokens"]] = -np.inf
            if (token := int(logits.argmax())) == settings["eos_token_id"]:
                return
            yield token
            logits = self._step(token)

    def _step(self, token: int) -> Floats:
        logits: Floats = self.decoder.run({"input_ids": np.array([[token]])})["logits"][0, -1]
        return logits


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile Whisper and transcribe a recording.")
    parser.add_argument("recording", type=Path, help="a .wav file, of any rate and channels")
    parser.add_argument("--language", help="such as en or de; found from the sound without it")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="where bundles are kept")
    options = parser.parse_args()
    try:
        sound = read_sound(options.recording)
    except (OSError, soundfile.LibsndfileError) as error:
        parser.error(f"cannot read {options.recording}: {getattr(error, 'error_string', error)}")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    whisper = Whisper(options.folder)
    if options.language and f"<|{options.language}|>" not in whisper.settings["lang_to_id"]:
        parser.error(f"Whisper knows no language {options.language!r}; give a code such as en or de")
    for piece in pieces(sound):
        print(tokenizer.decode(list(whisper.tokens(piece, options.language))).strip(), flush=True)


if __name__ == "__main__":
    main()
