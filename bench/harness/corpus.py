"""Real text, photographs and speech, from installed packages. Nothing both calibrates a peer and is measured."""

import re
import sys
import wave
from pathlib import Path

import numpy as np

from bench.harness.cache import installed
from bench.harness.worker import Array

RATE = 16_000  # samples of speech in a second
RECORDINGS = Path("/usr/share/pocketsphinx/test/data")
MEASURED_PHOTOGRAPHS = ["skimage/data/astronaut.png", "skimage/data/coffee.png", "sklearn/datasets/images/china.jpg"]
CALIBRATING_PHOTOGRAPHS = [
    *(f"skimage/data/{name}" for name in ["chelsea.png", "rocket.jpg", "motorcycle_left.png", "camera.png", "ihc.png"]),
    "sklearn/datasets/images/flower.jpg",
]


def paragraphs(calibrating: bool) -> list[str]:
    """Of the Python language reference, which pydoc carries: 256 to measure on, and the others to calibrate with."""
    from pydoc_data.topics import topics

    blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
    prose = sorted({" ".join(block.split()) for block in blocks if re.match("[A-Z][a-z ]", block) and block[-1] == "."})
    shuffled = [prose[index] for index in np.random.default_rng(0).permutation(len(prose))]
    return shuffled[256:] if calibrating else shuffled[:256]


def photograph(size: int, calibrating: bool, random: np.random.Generator) -> Array:
    """A square part of one of scikit-image's or scikit-learn's, as [3, size, size] from 0 to 1."""
    from PIL import Image

    name = str(random.choice(CALIBRATING_PHOTOGRAPHS if calibrating else MEASURED_PHOTOGRAPHS))
    package = "scikit-image" if name.startswith("skimage") else "scikit-learn"
    image = Image.open(installed(package, name)).convert("RGB")
    side = min(image.size) * random.uniform(0.5, 1)
    left, top = (random.uniform(0, whole - side) for whole in image.size)
    pixels = np.asarray(image.resize((size, size), box=(left, top, left + side, top + side)), np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1) / 255)


def utterances(calibrating: bool) -> list[Array]:
    """Five from a LibriVox reading of Sense and Sensibility, 25 seconds in all; or, to calibrate with, other speech."""
    if not RECORDINGS.is_dir():
        sys.exit(f"The speech in {RECORDINGS} is missing. On Debian or Ubuntu: apt install pocketsphinx-testdata")

    def read(path: Path) -> bytes:
        if path.suffix == ".raw":
            return path.read_bytes()
        with wave.open(str(path)) as file:
            return bytes(file.readframes(file.getnframes()))

    patterns = ["cards/*.wav", "*.raw"] if calibrating else ["librivox/*.wav"]
    paths = sorted(path for pattern in patterns for path in RECORDINGS.glob(pattern))
    return [np.frombuffer(read(path), "<i2").astype(np.float32) / 2**15 for path in paths]


def transcript() -> str:
    """What the five utterances say, as CMU Sphinx's test data have it."""
    return " ".join(re.findall("<s> (.*) </s>", (RECORDINGS / "librivox" / "transcription").read_text()))
