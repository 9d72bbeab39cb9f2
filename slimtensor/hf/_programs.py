"""The modules that are exported. Each calls the model's own forward(), and has its weights under its names."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.export import Dim

from slimtensor.errors import UnsupportedError

_IMAGE_SIZE = 224  # where neither the model nor its processor has one
_STRIDE = 32  # of most backbones, some of which need a multiple of it


class Program(NamedTuple):
    module: Any
    args: tuple[Any, ...]
    dynamic: tuple[Any, ...]


def program(model: Any, run: Callable[..., Any], inputs: dict[str, tuple[Any, Any]]) -> Program:
    """A copy of the model, with the same parts, whose forward() is run(own forward, copy, **inputs)."""
    module = copy.copy(model)
    for table in "_modules", "_parameters", "_buffers":
        setattr(module, table, dict(getattr(model, table)))
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs])
    own = type(model).forward.__get__(module)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return run(own, module, **signature.bind(*args, **kwargs).arguments)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    module.forward = forward
    return Program(module, tuple(x.to(model.device) for x, _ in inputs.values()), tuple(d for _, d in inputs.values()))


def takes(model: Any, **options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in inspect.signature(type(model).forward).parameters}


def tokens(model: Any, *shape: int) -> Any:
    count = model.get_input_embeddings().weight.shape[0]
    return torch.randint(min(4, count - 1), count, shape, generator=torch.Generator().manual_seed(0))


def most_tokens(model: Any, default: int) -> int:
    """Models such as RoBERTa count positions from after their padding's."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return limit - (0 if padding is None else padding + 1) if limit and limit > 0 else default


def _images(model: Any, processor: Any) -> Any:
    channels, size = getattr(model.config, "num_channels", 3), getattr(model.config, "image_size", _IMAGE_SIZE)
    shape = (size, size) if isinstance(size, int) else size
    if processor is not None:
        blank = torch.zeros(channels, *shape, dtype=torch.uint8)
        shape = processor(images=blank, return_tensors="pt")["pixel_values"].shape[-2:]
    return torch.randn(2, channels, *shape, generator=torch.Generator().manual_seed(0)).to(model.dtype)


def plain(model: Any, processor: Any, capacity: int, pooling: Any = None, any_size: bool = False) -> Program:
    """For every task but generation. It gives the model's output as a dict. `any_size` is about images."""

    def run(forward: Any, module: Any, **inputs: Any) -> dict[str, Any]:
        output = forward(**inputs, **takes(model, use_cache=False))
        results = {name: value for name, value in output.items() if isinstance(value, torch.Tensor)}
        if pooling:
            results["sentence_embedding"] = module.sentence(results["last_hidden_state"], inputs["attention_mask"])
        return results

    batch = {0: Dim("batch", min=1)}
    if model.main_input_name == "pixel_values":
        images = _images(model, processor)
        if any_size:  # a height and a width that differ are not taken for one size
            images = images[..., : max(images.shape[3] - _STRIDE, images.shape[3] // 2)].contiguous()
        mask = torch.ones(2, *images.shape[2:], dtype=torch.int64)
        mask[1, :, mask.shape[2] * 2 // 3 :] = 0
        sides = [Dim.DYNAMIC] * 2 * any_size
        masks = takes(model, pixel_mask=(mask, batch | dict(enumerate(sides, 1))))
        return program(model, run, {"pixel_values": (images, batch | dict(enumerate(sides, 2))), **masks})
    if model.main_input_name != "input_ids":
        raise UnsupportedError(f"it takes {model.main_input_name}, and not tokens or images")
    later = (torch.arange(7) > torch.tensor([[6], [3]])).long()
    inputs = {"input_ids": tokens(model, 2, 7), "attention_mask": 1 - later}
    kinds = getattr(model.config, "type_vocab_size", 0)
    if "token_type_ids" in getattr(processor, "model_input_names", ["token_type_ids"] * (kinds > 1)):
        inputs |= takes(model, token_type_ids=later.flip(0) * (kinds > 1))
    sizes = {**batch, 1: Dim("length", min=1, max=most_tokens(model, capacity))}
    made = program(model, run, {name: (example, sizes) for name, example in inputs.items()})
    if pooling:
        made.module.sentence = pooling.to(model.device, model.dtype).eval()
    return made


class LogMel(torch.nn.Module):
    """The logarithms from which Whisper's input features are made, for samples with a margin on each side."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop = extractor.hop_length
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("filters", torch.tensor(extractor.mel_filters.T, dtype=torch.float32).contiguous())

    def forward(self, samples: Any) -> Any:
        frames = samples.unfold(0, len(self.window), self.hop)[:-1] * self.window
        power = torch.view_as_real(torch.fft.rfft(frames)).square().sum(-1)
        return (self.filters @ power.T).clamp(min=1e-10).log10()
