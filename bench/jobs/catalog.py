"""The jobs' models and their files, and the table that each job gets."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.harness.cache import cached
from bench.harness.report import duration, gain, markdown, percent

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


def gains_of(seconds: Mapping[str, float], rivals: Mapping[str, str]) -> dict[str, float]:
    """By peer. rivals has, for each peer, the one of ours that it is compared with."""
    return {peer: seconds[peer] / seconds[ours] for peer, ours in rivals.items() if {peer, ours} <= set(seconds)}


def job_table(
    seconds: Mapping[str, float],
    errors: Mapping[str, float],
    gains: Mapping[str, float],
    measure: str,
    **more: Mapping[str, str],
) -> str:
    rows = [
        [
            name,
            *(cells[name] for cells in more.values()),
            duration(time),
            percent(errors[name]),
            gain(gains[name]) if name in gains else "",
        ]
        for name, time in seconds.items()
    ]
    return markdown(["Runtime", *more, "Time", measure, "slimtensor's gain"], rows)
