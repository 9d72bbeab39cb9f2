"""Exports a model for its task, and compares a generating one with transformers' own steps."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from slimtensor import exporting
from slimtensor._export.differences import difference
from slimtensor._export.eager import restoring
from slimtensor.errors import RunError, SlimTensorError, UnsupportedError
from slimtensor.hf import _programs
from slimtensor.hf._programs import Program
from slimtensor.hf._sources import fetch, processor_of, saved_names
from slimtensor.loading import load_all

_STEPS = 6


def _programs_for(model: Any, task: str, processor: Any, capacity: int) -> tuple[dict[str, Program], dict[str, Any]]:
    """With the metadata that Generator reads."""
    if not task.endswith(("generation", "recognition")):
        return {"model": _programs.plain(model, processor, capacity)}, {}
    most = _programs.most_tokens(model, capacity)
    facts = {"capacity": min(capacity, most), "vocabulary": model.get_input_embeddings().weight.shape[0]}
    if task == "text-generation":
        return {"model": _programs.causal(model, facts["capacity"])}, facts
    if task == "speech-recognition" and model.config.model_type != "whisper":
        raise UnsupportedError("of the models for speech, only Whisper is known")
    programs = _programs.encoder_and_decoder(model, facts["capacity"], most)
    if task == "speech-recognition":
        default = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
        extractor = getattr(processor, "feature_extractor", default)
        samples = torch.randn(programs["encoder"].args[0].shape[-1] * extractor.hop_length, device=model.device) / 10
        programs["features"] = Program(_programs.LogMel(extractor).to(model.device).eval(), (samples,), (None,))
        facts["sampling_rate"] = extractor.sampling_rate
    return programs, facts


def _compare_steps(model: Any, path: str, programs: dict[str, Program], capacity: int) -> None:
    """Greedy steps after a prompt of one token, and after one that is longer than a sliding window."""
    window = getattr(model.config.get_text_config(), "sliding_window", None) or 0
    longer = window + 3 if 0 < window < capacity - _STEPS - 3 else 9
    compiled = load_all(path)
    stepper = compiled.get("decoder") or compiled["model"]
    try:
        for length in [1] if "encoder" in programs else [1, longer]:
            stepper.reset()
            ids, cache, name, source, rest = _programs.tokens(model, 1, length), None, "input_ids", {}, []
            if encoder := programs.get("encoder"):
                name, source = "decoder_input_ids", {model.main_input_name: encoder.args[0]}
                rest = [compiled["encoder"](encoder.args[0])]
            for step in range(_STEPS):
                output = model(**{name: ids.to(model.device)}, **source, cache=cache, use_cache=True)
                source = {"encoder_outputs": (output.encoder_last_hidden_state,)} if source else {}
                got, wanted = np.asarray(stepper(ids.numpy(), *rest)["logits"]), output.logits[:, -1].cpu()
                if problem := difference(torch.tensor(got).to(wanted.dtype), wanted):
                    raise RunError(f"in step {step + 1} after a prompt of {length}, the package's output {problem}")
                ids, cache = wanted.argmax(-1, keepdim=True), output.cache
    finally:
        for each in compiled.values():
            each.close()


def _compile(model: Any, programs: dict[str, Program], path: str, options: dict[str, Any]) -> None:
    options = {**options, "aliases": {**saved_names(model), **options.get("aliases", {})}}
    if only := programs.get("model"):
        exporting.export(only.module, only.args, path, dynamic_shapes=only.dynamic, **options)
    else:
        traced = {name: torch.export.export(m, args, dynamic_shapes=d) for name, (m, args, d) in programs.items()}
        exporting.export_all(traced, path, **options)


def write(
    source: Any,
    folder: str,
    task: str | None,
    capacity: int,
    progress: Callable[[str], object],
    options: dict[str, Any],
) -> None:
    progress("Loading the model")
    model, task = fetch(source, task)
    processor, path = processor_of(model), os.path.join(folder, "model.pt2")
    with torch.no_grad(), torch.random.fork_rng([]), restoring([model]):
        model.eval()
        try:
            programs, facts = _programs_for(model, task, processor, capacity)
            progress(f"Compiling it for {task}, which takes minutes")
            metadata = {**options.get("metadata", {}), "task": task, **facts}
            _compile(model, programs, path, {**options, "metadata": metadata})
            if facts and options.get("check", True):
                progress("Comparing it with transformers")
                _compare_steps(model, path, programs, facts["capacity"])
        except SlimTensorError as error:
            raise type(error)(f"cannot export this {type(model).__name__}: {error}") from error
        except (RuntimeError, AttributeError, AssertionError, ValueError) as error:  # of tracing the model's own code
            cause = next(iter(str(error).strip().splitlines()), "")
            raise UnsupportedError(f"cannot export this {type(model).__name__}: {cause}") from error
    model.config.to_json_file(os.path.join(folder, "config.json"))
    if facts:
        model.generation_config.to_json_file(os.path.join(folder, "generation_config.json"))
    if processor is not None:
        processor.save_pretrained(folder)
