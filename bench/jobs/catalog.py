"""The jobs' models and their files."""

import pickle
from pathlib import Path
from typing import Any

from bench.harness.cache import cached

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5, WHISPER = "google-t5/t5-small", "openai/whisper-tiny"


def made(name: str, maker: str, *arguments: str | Path) -> Path:
    """By a function of conversions.py."""
    return cached(name, f"bench.jobs.conversions:{maker}", *arguments)


def samples(job: str) -> Any:
    return pickle.loads(made(f"{job}.samples.pickle", f"{job}_samples").read_bytes())


def folder(model: str) -> Path:
    return made(Path(model).name, "export", model)


def ctranslate2_folder(model: str) -> Path:
    return made(f"{Path(model).name}.ct2", "ctranslate2_folder", model)


def gguf_file(kind: str) -> Path:
    exact = made("smollm2.F32.gguf", "gguf_file")
    return exact if kind == "F32" else made(f"smollm2.{kind}.gguf", "quantized_gguf_file", exact, kind)


def precision_of(name: str) -> str | None:
    """For slimtensor.load(), from a runtime's name."""
    return None if name.endswith("float32") else name.split()[-1]
