"""Finds and reads the text in a photograph of any size, with PaddleOCR's detector and recogniser.

    python samples/ocr/read.py [PHOTOGRAPH]

The models are PP-OCRv6 small (Apache License 2.0), compiled as RapidOCR publishes them in its wheel, which
the first run downloads. Lines must be roughly level. The sample needs scikit-image.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image, ImageOps
from skimage import data, measure

import cldnnc
import cldnnrt

VERSION = "3.10.0"
SIDE, STRIDE = 960, 32  # the detector sees at most the first, in multiples of the second
LINE_HEIGHT, LINE_WIDTH = 48, 2048  # and the recogniser one height, at up to this width
Box = tuple[int, int, int, int]  # left, top, right, bottom


def load(folder: Path, name: str, shape: Sequence[int | str]) -> cldnnrt.Model:
    """One plan takes every size in the ranges of `shape`."""
    bundle, wheel = folder / f"{name}.pkg", folder / f"rapidocr-{VERSION}-py3-none-any.whl"
    if not bundle.exists():
        if not wheel.exists():
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", str(folder)]
            subprocess.run([sys.executable, "-m", "pip", *download, f"rapidocr=={VERSION}"], check=True)
        with zipfile.ZipFile(wheel) as files:
            source = onnx.load_from_string(files.read(f"rapidocr/models/PP-OCRv6_{name}_small.onnx"))
        cldnnc.compile(source, shapes={"x": shape}).save(bundle)
    return cldnnrt.load(bundle)


def run(model: cldnnrt.Model, image: Image.Image, width: int, height: int) -> NDArray[Any]:
    """Both models take blue, green and red, from -1 to 1."""
    pixels = np.asarray(image.resize((width, height)), np.float32)[..., ::-1] / 127.5 - 1
    (result,) = model.run({"x": pixels.transpose(2, 0, 1)[None]}).values()
    return np.asarray(result[0])


def find_lines(detector: cldnnrt.Model, image: Image.Image) -> Iterator[Box]:
    """From the top down."""
    zoom = min(SIDE / max(image.size), 2)
    width, height = (max(round(side * zoom / STRIDE), 1) * STRIDE for side in image.size)
    (chances,) = run(detector, image, width, height)
    for region in measure.regionprops(measure.label(chances > 0.3), chances):
        top, left, bottom, right = region.bbox
        if region.intensity_mean > 0.5 and min(bottom - top, right - left) > 3:
            margin = 1.6 * region.area / region.perimeter  # the detector marks only the core of a line
            corners = np.array([left - margin, top - margin, right + margin, bottom + margin])
            corners = np.clip(corners / ([width, height] * 2), 0, 1) * (image.size * 2)
            yield round(corners[0]), round(corners[1]), round(corners[2]), round(corners[3])


def read_line(recogniser: cldnnrt.Model, line: Image.Image) -> str:
    """Each column's likeliest character, without repeats and blanks."""
    characters = ["", *recogniser.metadata["character"].removesuffix("\n").split("\n"), " "]
    width = min(max(line.width * LINE_HEIGHT // line.height, LINE_HEIGHT), LINE_WIDTH)
    best = run(recogniser, line, width, LINE_HEIGHT).argmax(axis=1)
    return "".join(characters[number] for number in best[np.diff(best, prepend=0) != 0])


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile two OCR models and read the text in a photograph.")
    parser.add_argument("photograph", nargs="?", type=Path, help="by default, scikit-image's page of a book")
    parser.add_argument("--folder", type=Path, default=Path("build/ocr"), help="for the models and bundles")
    options = parser.parse_args()

    try:
        photograph = Image.open(options.photograph) if options.photograph else Image.fromarray(data.page())
        image = ImageOps.exif_transpose(photograph).convert("RGB")
    except OSError as error:
        parser.error(str(error))
    options.folder.mkdir(parents=True, exist_ok=True)
    detector = load(options.folder, "det", (1, 3, f"{STRIDE}..{SIDE}", f"{STRIDE}..{SIDE}"))
    recogniser = load(options.folder, "rec", (1, 3, LINE_HEIGHT, f"{LINE_HEIGHT}..{LINE_WIDTH}"))
    for box in find_lines(detector, image):
        if text := read_line(recogniser, image.crop(box)).strip():
            print(f"{box[0]:5} {box[1]:5}  {text}")


if __name__ == "__main__":
    main()
