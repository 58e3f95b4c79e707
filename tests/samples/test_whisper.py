"""The Whisper sample against transformers, on speech that espeak-ng makes."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "samples" / "whisper" / "transcribe.py"
SPEECH = {
    "en": "The quick brown fox jumps over the lazy dog. Then it goes home and sleeps until the morning.",
    "de": "Guten Morgen. Heute ist das Wetter sehr schön, und wir gehen in den Park.",
}


@pytest.fixture(scope="module")
def sample():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not shutil.which("espeak-ng"):
        pytest.skip("the recordings need espeak-ng")
    folder = tmp_path_factory.mktemp("whisper")
    for voice, text in SPEECH.items():
        subprocess.run(
            ["espeak-ng", "-v", voice, "-s", "140", "-w", folder / f"{voice}.wav", text], check=True
        )
    return folder


@pytest.mark.parametrize(("voice", "language"), [("en", None), ("de", None), ("de", "de")])
def test_the_greedy_tokens_are_those_of_transformers(sample, folder, voice, language):
    import transformers

    sound, name = sample["read_sound"](folder / f"{voice}.wav"), "openai/whisper-tiny"
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(sound, sampling_rate=16000, return_tensors="pt").input_features
    np.testing.assert_allclose(sample["spectrogram"](sound), features[0], atol=1e-3)
    peer = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    expected = peer.generate(features, language=language, task="transcribe")[0].tolist()
    tokens = list(sample["Whisper"](folder).tokens(sound, language))
    assert len(tokens) > 10
    assert tokens == [token for token in expected if token < peer.generation_config.eos_token_id]


def test_the_command_takes_a_long_recording_in_stereo(sample, folder):
    import soundfile
    from scipy import signal

    speech = signal.resample_poly(sample["read_sound"](folder / "en.wav"), 3, 1)
    sound = np.concatenate([speech, np.zeros(25 * 48000), speech]) / 2
    soundfile.write(folder / "long.wav", np.stack([0 * sound, sound], 1), 48000, "PCM_24")
    command = [sys.executable, SCRIPT, "--folder", folder]
    lines = subprocess.run([*command, folder / "long.wav"], capture_output=True, text=True, check=True).stdout
    assert ["morning" in line for line in lines.splitlines()] == [True, True]
    refused = subprocess.run([*command, SCRIPT], capture_output=True, text=True, check=False)
    assert refused.returncode == 2 and "cannot read" in refused.stderr
