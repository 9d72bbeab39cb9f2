"""python transcribe.py FOLDER FILE.wav: print what is said, and when. Needs slimtensor and tokenizers, and no torch."""

import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from slimtensor import hf


def read_wav(path: str, rate: int) -> Any:
    """One channel of floats at this rate."""
    with wave.open(path) as file:
        channels, width, own_rate = file.getnchannels(), file.getsampwidth(), file.getframerate()
        data = np.frombuffer(file.readframes(file.getnframes()), np.uint8)
    data = data[: len(data) - len(data) % (width * channels)].reshape(-1, width)
    words = np.zeros((len(data), 4), np.uint8)
    words[:, 4 - width :] = data ^ 128 if width == 1 else data  # only 8-bit samples have no sign
    samples = (words.view("<i4") / 2**31).reshape(-1, channels).mean(1)
    count = round(len(samples) * rate / own_rate)
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples) if count and own_rate != rate else samples


def main(folder: Path, path: str) -> None:
    whisper, tokenizer = hf.Generator(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on
    end_of_text = tokenizer.token_to_id("<|endoftext|>")  # the timestamps come after it
    rate = int(whisper.metadata["sampling_rate"])
    try:
        samples = read_wav(path, rate)
    except (OSError, EOFError, wave.Error) as error:
        sys.exit(f"Cannot read {path} as a WAV file of integer samples: {error}")
    for start, end, ids in whisper.transcribe(samples):
        text = tokenizer.decode([token for token in ids if token < end_of_text]).strip()
        print(f"[{start:7.2f} to {end:7.2f}]  {text}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2]) if len(sys.argv) == 3 else sys.exit(__doc__)
