"""Exports a model for its task."""

import contextlib
import inspect
import json
import os
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from slimtensor import exporting
from slimtensor._core.files import PACKAGE
from slimtensor._core.native import warn
from slimtensor._export.eager import restoring
from slimtensor.errors import SlimTensorError, UnsupportedError
from slimtensor.hf._comparing import Reference, Uncompiled
from slimtensor.hf._decoders import Decoder, Programs
from slimtensor.hf._engines import engine_for
from slimtensor.hf._operators import shims
from slimtensor.hf._programs import LogMel, Program, plain
from slimtensor.hf._sentences import sentence_of
from slimtensor.hf._sources import WAY_OUT, finder, processor_of, saved_names
from slimtensor.loading import load_all

_LEFT_OUT = {"attention_mask": 1, "token_type_ids": 0, "pixel_mask": 1}  # what transformers then takes them for


def _cause(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def decoder_programs(model: Any, capacity: int) -> Programs:
    """The first way over pages that gives the model's own results in eager mode, or else the one over buffers."""
    decoder, reference, causes = Decoder(model, capacity), None, list[str]()
    for make in decoder.over_pages():
        try:
            programs, facts, _ = made = make()
            reference = reference or Reference(model, facts["capacity"], beyond_window=False)
            uncompiled: Any = {name: Uncompiled(each, facts) for name, each in programs.items()}
            reference.require_same(engine_for(uncompiled))
            return made
        except Exception as error:  # the model's own code refuses it in its own way
            causes.insert(0 if isinstance(error, SlimTensorError) else len(causes), _cause(error))
    return decoder.over_buffers()._replace(slow_because=causes[0])


def _with_features(made: Programs, model: Any, processor: Any) -> Programs:
    default = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
    extractor = getattr(processor, "feature_extractor", default)
    count = made.programs["encoder"].args[0].shape[-1] * extractor.hop_length + extractor.n_fft
    features = Program(LogMel(extractor).to(model.device).eval(), (torch.randn(count).to(model.device) / 10,), (None,))
    facts = {"sampling_rate": extractor.sampling_rate, "hop_length": extractor.hop_length}
    facts["languages"] = json.dumps(TO_LANGUAGE_CODE, separators=(",", ":"))
    return Programs({**made.programs, "features": features}, made.facts | facts)


def _traced(program: Program) -> Any:
    """Without what no result needs, such as the step of the decoder by which an encoder gets its keys and values."""
    traced = torch.export.export(program.module, program.args, dynamic_shapes=program.dynamic)
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        traced.graph.erase_node(node)  # which would keep its operand alive
    traced.graph.eliminate_dead_code(lambda node: node.is_impure(impure_random=False))  # attention counts as random
    traced.graph_module.recompile()
    return traced


def _compile(model: Any, made: Programs, path: str, options: dict[str, Any]) -> None:
    more = {
        "aliases": saved_names(model),
        "inductor_configs": shims(model.device.type) if made.facts.get("page_size") else {},
    }
    options = options | {name: {**own, **(options.get(name) or {})} for name, own in more.items()}
    options["metadata"] = {**options["metadata"], **made.facts}
    if only := made.programs.get("model"):
        exporting.export(only.module, only.args, path, dynamic_shapes=only.dynamic, **options)
    else:
        exporting.export_all({name: _traced(each) for name, each in made.programs.items()}, path, **options)


def _write_plain(model: Any, task: str, processor: Any, capacity: int, path: str, options: dict[str, Any]) -> None:
    pooling = sentence_of(finder(model.name_or_path)) if task == "embeddings" else None

    def write_for(any_size: bool) -> None:
        program = plain(model, processor, capacity, pooling, any_size)
        names = inspect.signature(program.module.forward).parameters
        optional = " ".join(f"{name}={value}" for name, value in _LEFT_OUT.items() if name in names)
        _compile(model, Programs({"model": program}, {"optional_inputs": optional} if optional else {}), path, options)

    if task != "object-detection":
        write_for(any_size=False)
        return
    try:
        write_for(any_size=True)
    except Exception as error:  # its own code may need one size
        write_for(any_size=False)
        warn(
            f"this {type(model).__name__} takes only the size that its processor gives a square image: {_cause(error)}"
        )


def _write_generator(model: Any, task: str, processor: Any, capacity: int, path: str, options: dict[str, Any]) -> None:
    if task == "speech-recognition" and model.config.model_type != "whisper":
        raise UnsupportedError("of the models for speech, only Whisper is known")
    made = decoder_programs(model, capacity)
    _compile(model, _with_features(made, model, processor) if task == "speech-recognition" else made, path, options)
    if options.get("check", True):
        with contextlib.ExitStack() as stack:
            compiled = {name: stack.enter_context(each) for name, each in load_all(path).items()}
            Reference(model, made.facts["capacity"], beyond_window=True).require_same(engine_for(compiled))
    if made.slow_because:
        warn(f"this {type(model).__name__} cannot use a paged cache, so its requests take turns: {made.slow_because}")


def write(
    model: Any, folder: str, task: str, capacity: int, progress: Callable[[str], object], options: dict[str, Any]
) -> None:
    processor, generates = processor_of(model), task.endswith(("generation", "recognition"))
    options = {**options, "metadata": {**(options.get("metadata") or {}), "task": task}}
    progress(f"Compiling it for {task}, which takes minutes")
    with torch.no_grad(), torch.random.fork_rng([]), restoring([model]):
        model.eval()
        try:
            writer = _write_generator if generates else _write_plain
            writer(model, task, processor, capacity, os.path.join(folder, PACKAGE), options)
        except SlimTensorError as error:
            way_out = f". {WAY_OUT}" * isinstance(error, UnsupportedError)
            raise type(error)(f"cannot export this {type(model).__name__}: {error}{way_out}") from error
        except (RuntimeError, AttributeError, AssertionError, ValueError, TypeError, LookupError) as error:
            cause = _cause(error)  # of tracing the model's own code
            raise UnsupportedError(f"cannot export this {type(model).__name__}: {cause}. {WAY_OUT}") from error
    model.config.to_json_file(os.path.join(folder, "config.json"))
    if generates:
        model.generation_config.to_json_file(os.path.join(folder, "generation_config.json"))
    if processor is not None:
        processor.save_pretrained(folder)
