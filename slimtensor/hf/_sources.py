"""Finds a model's task, and fetches it with what prepares its inputs."""

import os
import posixpath
from typing import Any

import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.auto import modeling_auto

from slimtensor.errors import DeviceError, InputError, SlimTensorError, UnsupportedError
from slimtensor.hf._sentences import Finder, listed_modules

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
_TEXT_ENCODERS = "AutoModelForTextEncoding", "MODEL_FOR_TEXT_ENCODING"  # such as the encoder of T5
WAY_OUT = "slimtensor.export() takes any module, with an example of its inputs"


def _listed(table: str) -> set[str]:
    entries = getattr(modeling_auto, f"{table}_MAPPING_NAMES").values()
    return {name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)}


def _tasks_of(class_names: list[str]) -> list[str]:
    tables = [*((task, table) for task, (_, table) in TASKS.items()), ("embeddings", _TEXT_ENCODERS[1])]
    return [task for task, table in tables if _listed(table) & set(class_names)]


def _found(class_names: list[str]) -> str:
    if not (tasks := _tasks_of(class_names)):
        raise UnsupportedError(
            f"{''.join(class_names[:1]) or 'a model that names no class'} is for none of the tasks {', '.join(TASKS)}. "
            f"Give the task if it is one of those; or else {WAY_OUT}"
        )
    return tasks[0]


def finder(name: str) -> Finder:
    """For the files of a model on the Hub or in a folder."""

    def find(file: str) -> str | None:
        try:
            found = name and transformers.utils.cached_file(name, file, _raise_exceptions_for_missing_entries=False)
        except (OSError, ValueError):  # the model is not there at all, which loading it reports
            return None
        return found or None

    return find


def _placement(device: Any, dtype: Any) -> tuple[Any, Any]:
    kind = dtype and getattr(torch, str(getattr(dtype, "__name__", dtype)).removeprefix("torch."), None)
    if dtype is not None and kind not in (torch.float32, torch.float16, torch.bfloat16):
        raise InputError(f"the dtype must be float32, float16 or bfloat16, got {dtype!r}")
    try:
        place = None if device is None else torch.device(device)
    except (RuntimeError, TypeError):
        place = torch.device("meta")
    if place and place.type not in ("cpu", "cuda"):
        raise InputError(f'the device must be "cpu", "cuda" or as "cuda:1", got {device!r}')
    if place and place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise DeviceError(f"exporting for {place} needs that GPU, and torch sees {torch.cuda.device_count()}")
    return place, kind


def _load(name: str, task: str | None, dtype: Any) -> tuple[Any, str]:
    find = finder(name)
    unmerged = UnsupportedError(
        f"{name} has an adapter, which would be left out. Merge it with PEFT's merge_and_unload(), and export that"
    )
    if find("adapter_config.json") and not (find("config.json") and transformers.utils.is_peft_available()):
        raise unmerged
    modules = listed_modules(find)
    options = {"trust_remote_code": False, "subfolder": modules[0][1] if modules else ""}
    config = transformers.AutoConfig.from_pretrained(name, **options)
    task = task or ("embeddings" if modules else _found(config.architectures or []))
    only_encodes = task == "embeddings" and config.model_type in modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES
    loader = getattr(transformers, _TEXT_ENCODERS[0] if only_encodes else TASKS[task][0])
    loaded, report = loader.from_pretrained(name, dtype=dtype, output_loading_info=True, **options)
    if find("adapter_config.json") and not loaded._hf_peft_config_loaded:
        raise unmerged
    random = sorted(report["missing_keys"])
    if task == "embeddings" and any(key.startswith("pooler.") for key in random):
        loaded.pooler, random = None, [key for key in random if not key.startswith("pooler.")]
    if random:
        raise InputError(f"{name} was not trained for {task}: it lacks {random[:4]}, which would be random")
    return loaded, task


def fetch(model: Any, task: str | None, device: Any = None, dtype: Any = None) -> tuple[Any, str]:
    if task is not None and task not in TASKS:
        raise InputError(f"the task must be one of {', '.join(TASKS)}; got {task!r}. For any other, {WAY_OUT}")
    device, dtype = _placement(device, dtype)
    if isinstance(model, transformers.PreTrainedModel):
        names = [kind.__name__ for kind in type(model).__mro__]
        if task and (own := _tasks_of(names)) and task not in own:
            raise InputError(f"a {names[0]} is for {own[0]}, and not for {task}")
        moved = device and (device.type != model.device.type or device.index not in (None, model.device.index))
        if moved or dtype not in (None, model.dtype):
            raise InputError(
                f"the model is {model.dtype} on {model.device}, and is left as it is; convert it with to()"
            )
        return model, task or _found(names)
    if not isinstance(model, (str, os.PathLike)):
        raise InputError(f"the model must be a name, a folder or a transformers model, got {type(model).__name__}")
    try:
        loaded, task = _load(name := os.fsdecode(model), task, dtype or torch.float32)
    except SlimTensorError:
        raise
    except (OSError, ValueError, ImportError, LookupError, TypeError) as error:
        raise InputError(f"cannot load {name}: {error}") from None
    return loaded.to(device) if device else loaded, task


def processor_of(model: Any) -> Any:
    """None if it was saved with none."""
    find = finder(model.name_or_path)
    folder = "".join(folder for _, folder in listed_modules(find)[:1])
    files = "tokenizer_config.json", "tokenizer.json", "preprocessor_config.json", "processor_config.json"
    if not any(find(posixpath.join(folder, file)) for file in files):
        return None
    return transformers.AutoProcessor.from_pretrained(model.name_or_path, subfolder=folder, trust_remote_code=False)


def saved_names(model: Any) -> dict[str, str]:
    """The names that save_pretrained() gives to weights, where they are not the model's own."""
    weights = model.state_dict()
    own = {(tensor.data_ptr(), tensor.shape, tensor.stride()): name for name, tensor in weights.items()}
    saved = revert_weight_conversion(model, dict(weights))
    found = {name: own.get((t.data_ptr(), t.shape, t.stride())) for name, t in saved.items() if name not in weights}
    return {name: other for name, other in found.items() if other}
