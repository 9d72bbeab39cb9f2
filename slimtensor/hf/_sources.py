"""Finds a model's task, and fetches it with what prepares its inputs."""

import os
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto

from slimtensor.errors import InputError, UnsupportedError

# Each with its class in transformers and that class's table. The first that lists a model's class is its task.
TASKS = {
    "speech-recognition": ("AutoModelForSpeechSeq2Seq", "MODEL_FOR_SPEECH_SEQ_2_SEQ"),
    "text2text-generation": ("AutoModelForSeq2SeqLM", "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM"),
    "text-generation": ("AutoModelForCausalLM", "MODEL_FOR_CAUSAL_LM"),
    "text-classification": ("AutoModelForSequenceClassification", "MODEL_FOR_SEQUENCE_CLASSIFICATION"),
    "token-classification": ("AutoModelForTokenClassification", "MODEL_FOR_TOKEN_CLASSIFICATION"),
    "question-answering": ("AutoModelForQuestionAnswering", "MODEL_FOR_QUESTION_ANSWERING"),
    "image-classification": ("AutoModelForImageClassification", "MODEL_FOR_IMAGE_CLASSIFICATION"),
    "object-detection": ("AutoModelForObjectDetection", "MODEL_FOR_OBJECT_DETECTION"),
    "fill-mask": ("AutoModelForMaskedLM", "MODEL_FOR_MASKED_LM"),
    "embeddings": ("AutoModel", "MODEL"),
}


def _tasks_of(class_names: list[str]) -> list[str]:
    def listed(table: str) -> set[str]:
        entries = getattr(modeling_auto, f"{table}_MAPPING_NAMES").values()
        return {name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)}

    return [task for task, (_, table) in TASKS.items() if listed(table) & set(class_names)]


def _found(class_names: list[str]) -> str:
    if not (tasks := _tasks_of(class_names)):
        raise UnsupportedError(f"cannot tell the task of {class_names[:1]}; give one of {', '.join(TASKS)}")
    return tasks[0]


def fetch(model: Any, task: str | None) -> tuple[Any, str]:
    if task is not None and task not in TASKS:
        raise InputError(f"the task must be one of {', '.join(TASKS)}; got {task!r}")
    if isinstance(model, transformers.PreTrainedModel):
        names = [kind.__name__ for kind in type(model).__mro__]
        if task and (own := _tasks_of(names)) and task not in own:
            raise InputError(f"a {names[0]} is for {own[0]}, and not for {task}")
        return model, task or _found(names)
    if not isinstance(model, (str, os.PathLike)):
        raise InputError(f"the model must be a name, a folder or a transformers model, got {type(model).__name__}")
    name = os.fsdecode(model)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        task = task or _found(config.architectures or [])
        loader = getattr(transformers, TASKS[task][0])
        loaded, report = loader.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {name}: {error}") from None
    random = sorted(report["missing_keys"])
    if task == "embeddings" and any(key.startswith("pooler.") for key in random):
        loaded.pooler, random = None, [key for key in random if not key.startswith("pooler.")]
    if random:
        raise InputError(f"{name} was not trained for {task}: it lacks {random[:4]}, which would be random")
    return loaded, task


def processor_of(model: Any) -> Any:
    """None if it was saved with none."""
    name, files = model.name_or_path, ("tokenizer_config.json", "tokenizer.json", "preprocessor_config.json")
    try:
        if not name or not any(
            transformers.utils.cached_file(name, file, _raise_exceptions_for_missing_entries=False)
            for file in (*files, "processor_config.json")
        ):
            return None
    except OSError:  # a model object whose folder is gone
        return None
    return transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)


def saved_names(model: Any) -> dict[str, str]:
    """The names that save_pretrained() gives to weights, where they are not the model's own."""
    weights = model.state_dict()
    own = {(tensor.data_ptr(), tensor.shape, tensor.stride()): name for name, tensor in weights.items()}
    saved = revert_weight_conversion(model, dict(weights))
    found = {name: own.get((t.data_ptr(), t.shape, t.stride())) for name, t in saved.items() if name not in weights}
    return {name: other for name, other in found.items() if other}
