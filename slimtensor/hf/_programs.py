"""The modules that are exported. Each calls the model's own forward(), and has its weights under its names."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch.export import Dim
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

from slimtensor.errors import UnsupportedError
from slimtensor.hf._adapting import FixedLayer, adapted

_IMAGE_SIZE = 224  # where neither the model nor its processor has one


class Program(NamedTuple):
    module: Any
    args: tuple[Any, ...]
    dynamic: tuple[Any, ...]


def _program(model: Any, run: Callable[..., Any], inputs: dict[str, tuple[Any, Any]]) -> Program:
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


def _takes(model: Any, **options: Any) -> dict[str, Any]:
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


def plain(model: Any, processor: Any, capacity: int) -> Program:
    """For every task but generation. It gives the model's output as a dict."""

    def run(forward: Any, _: Any, **inputs: Any) -> dict[str, Any]:
        output = forward(**inputs, **_takes(model, use_cache=False))
        return {name: value for name, value in output.items() if isinstance(value, torch.Tensor)}

    batch = {0: Dim("batch", min=1)}
    if model.main_input_name == "pixel_values":
        return _program(model, run, {"pixel_values": (_images(model, processor), batch)})
    if model.main_input_name != "input_ids":
        raise UnsupportedError(f"a {type(model).__name__} takes {model.main_input_name}; use slimtensor.export()")
    later = (torch.arange(7) > torch.tensor([[6], [3]])).long()
    inputs = {"input_ids": tokens(model, 2, 7), "attention_mask": 1 - later}
    kinds = getattr(model.config, "type_vocab_size", 0)
    if "token_type_ids" in getattr(processor, "model_input_names", ["token_type_ids"] * (kinds > 1)):
        inputs |= _takes(model, token_type_ids=later.flip(0) * (kinds > 1))
    sizes = {**batch, 1: Dim("length", min=1, max=most_tokens(model, capacity))}
    return _program(model, run, {name: (example, sizes) for name, example in inputs.items()})


def _add_cache(module: Any, found: Any, capacity: int) -> None:
    """Buffers for the layers of a cache that the model filled."""
    layers = getattr(found, "layers", [])
    if not layers or not all(isinstance(layer, DynamicLayer) and layer.keys is not None for layer in layers):
        raise UnsupportedError("its state is not a cache of keys and values for each layer")
    module.kv_cache = torch.nn.Module().eval()
    module.kv_cache.register_buffer("length", layers[0].keys.new_zeros(1, dtype=torch.int64))
    for index, layer in enumerate(layers):
        for name in "keys", "values":
            batch, heads, _, depth = (part := getattr(layer, name)).shape
            module.kv_cache.register_buffer(f"{name}{index}", part.new_zeros(batch, heads, capacity, depth))


def _step(forward: Any, module: Any, count: Any, wrap: Callable[[Any], Any], **inputs: Any) -> dict[str, Any]:
    state = module.kv_cache
    length, pairs = state.length[0].clone(), list(state.buffers())[1:]
    cache = Cache(layers=[FixedLayer(pairs[at], pairs[at + 1], length) for at in range(0, len(pairs), 2)])
    with adapted(module, pairs[0].shape[2]):
        output = forward(**inputs, cache=wrap(cache), use_cache=True, **_takes(module, logits_to_keep=1))
    state.length.add_(count)
    return {"logits": output.logits[:, -1].float()}


def causal(model: Any, capacity: int) -> Program:
    """From the next tokens of a conversation to the logits of the one after them."""

    def run(forward: Any, module: Any, input_ids: Any) -> dict[str, Any]:
        return _step(forward, module, input_ids.shape[1], lambda cache: cache, input_ids=input_ids)

    program = _program(model, run, {"input_ids": (tokens(model, 1, 5), {1: Dim("length", min=1, max=capacity)})})
    _add_cache(program.module, model(*program.args, use_cache=True).get("cache"), capacity)
    return program


def encoder_and_decoder(model: Any, capacity: int, source_capacity: int) -> dict[str, Program]:
    """The encoder gives the keys and values that the decoder's layers attend to, so that they are made once."""
    name, config, start = model.main_input_name, model.config, tokens(model, 1, 1).to(model.device)
    source = Dim("source", min=1, max=source_capacity)
    if name == "input_ids":
        example, dynamic = tokens(model, 1, 7), {1: source}
    else:
        frames = torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)
        example, dynamic = frames.to(model.dtype), None

    def first_step(forward: Any, **inputs: Any) -> Any:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        return forward(**inputs, decoder_input_ids=start.clone(), cache=cache, use_cache=True)

    def encode(forward: Any, _: Any, **inputs: Any) -> Any:
        layers = first_step(forward, **inputs).cache.cross_attention_cache.layers
        return torch.stack([part for layer in layers for part in (layer.keys, layer.values)])

    def decode(forward: Any, module: Any, decoder_input_ids: Any, encoded: Any) -> dict[str, Any]:
        def wrap(own: Any) -> Any:
            layers = [FixedLayer(encoded[at], encoded[at + 1], 1) for at in range(0, len(encoded), 2)]
            return EncoderDecoderCache(own, Cache(layers=layers))

        unread = transformers.modeling_outputs.BaseModelOutput(encoded.new_zeros(1, encoded.shape[3], width))
        inputs = {"decoder_input_ids": decoder_input_ids, "encoder_outputs": unread}
        return _step(forward, module, 1, wrap, **inputs)

    encoder = _program(model, encode, {name: (example, dynamic)})
    output = first_step(model, **{name: encoder.args[0]})
    width, encoded = output.encoder_last_hidden_state.shape[-1], encoder.module(*encoder.args)
    decoder = _program(
        model, decode, {"decoder_input_ids": (start, None), "encoded": (encoded, dynamic and {3: source})}
    )
    _add_cache(decoder.module, output.cache.self_attention_cache, capacity)
    return {"encoder": encoder, "decoder": decoder}


class LogMel(torch.nn.Module):
    """Whisper's input features, from one window of samples."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop = extractor.hop_length
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("filters", torch.tensor(extractor.mel_filters.T, dtype=torch.float32).contiguous())

    def forward(self, samples: Any) -> Any:
        spectrum = torch.stft(samples, len(self.window), self.hop, window=self.window, return_complex=True)
        mel = (self.filters @ torch.view_as_real(spectrum)[:, :-1].square().sum(-1)).clamp(min=1e-10).log10()
        return ((torch.maximum(mel, mel.max() - 8) + 4) / 4)[None]
