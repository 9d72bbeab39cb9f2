"""The programs of a model that generates: over a paged cache where its code allows that, and else over buffers."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.export import Dim
from transformers.cache_utils import Cache, DummyLayer, DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from slimtensor.errors import UnsupportedError
from slimtensor.hf._adapting import OVER_BUFFERS, FixedLayer, adapted
from slimtensor.hf._cache import PAGE_TOKENS
from slimtensor.hf._operators import TiedLookups
from slimtensor.hf._paging import OVER_PAGES, Call, Place, Step, StepLayer, place_after, store
from slimtensor.hf._programs import Program, most_tokens, program, takes, tokens

_MOST_TOKENS = 1024  # of a step, unless the capacity is larger


class Programs(NamedTuple):
    programs: dict[str, Program]
    facts: dict[str, Any]  # the metadata that Generator reads
    slow_because: str = ""  # why they are not over pages


def source_example(model: Any, length: int, batch: int = 1) -> Any:
    """An encoder's input. Whisper's has one length."""
    if model.main_input_name == "input_ids":
        return tokens(model, batch, length).to(model.device)
    shape = batch, model.config.num_mel_bins, 2 * model.config.max_source_positions
    return torch.randn(shape, generator=torch.Generator().manual_seed(length)).to(model.device, model.dtype)


def _first_step(forward: Any, **inputs: Any) -> Any:
    """Of an encoder-decoder, which leaves the keys and values of the source in its cache."""
    source = next(iter(inputs.values()))
    start = torch.zeros(source.shape[0], 1, dtype=torch.int64, device=source.device)
    cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
    return forward(**inputs, decoder_input_ids=start, cache=cache, use_cache=True)


class Decoder:
    def __init__(self, model: Any, capacity: int) -> None:
        self._model, self._longest_source = model, most_tokens(model, capacity)
        self._capacity = min(capacity, self._longest_source)
        self._facts = {"capacity": self._capacity, "vocabulary": model.get_input_embeddings().weight.shape[0]}
        scores = getattr(model.get_output_embeddings(), "weight", None) if model.device.type == "cpu" else None
        tables = (each for each in model.modules() if isinstance(each, torch.nn.Embedding) and not each.max_norm)
        self._lookups = TiedLookups([each for each in tables if each.weight is scores])
        self._source_layers: list[Any] = []
        if model.config.is_encoder_decoder:
            output = _first_step(model, **{model.main_input_name: source_example(model, 7)})
            self._encoded, cache = output.encoder_last_hidden_state, output.cache.self_attention_cache
            self._source_layers = output.cache.cross_attention_cache.layers
        else:
            cache = model(tokens(model, 1, 5).to(model.device), use_cache=True).get("cache")
        self._layers = getattr(cache, "layers", [])
        self._held = [layer for layer in self._layers if not isinstance(layer, DummyLayer)]
        if not self._held or not all(
            isinstance(layer, DynamicLayer) and layer.keys is not None and not hasattr(layer, "conv_states")
            for layer in self._held
        ):
            raise UnsupportedError("its state is not a cache of keys and values for each layer")

    def _forward(self, forward: Any, ids: Any, layers: list[Any], source: list[Any], length: Any, **more: Any) -> Any:
        """`layers` take the place of the cache's that hold something. `length` is that of the source."""
        given = iter(layers)
        cache = Cache(layers=[DummyLayer() if isinstance(each, DummyLayer) else next(given) for each in self._layers])
        if not source:
            return forward(input_ids=ids, cache=cache, use_cache=True, **more).logits
        unread = BaseModelOutput(self._encoded.new_zeros(ids.shape[0], length, self._encoded.shape[-1]))
        cache = EncoderDecoderCache(cache, Cache(layers=source))
        return forward(decoder_input_ids=ids, encoder_outputs=unread, cache=cache, use_cache=True, **more).logits

    # ---- Over pages

    def _source_places(self) -> list[Place]:
        places: list[Place] = []
        for layer in self._source_layers:
            places.append(place_after(places[-1].end if places else 0, layer.keys, layer.values))
        return places

    def _paged_step(self, forward: Any, step: Step, inputs: dict[str, Any], as_rows: bool, positioned: bool) -> Any:
        model, positions, last = self._model, inputs["positions"], inputs["last"]
        shaped: Callable[[Any], Any] = (lambda x: x[:, None]) if as_rows else (lambda x: x[None])
        ids, prefix = shaped(inputs["input_ids"]), "decoder_" * bool(self._source_layers)
        # The model adds the length of the cache to the numbers of the tokens in their row.
        past = shaped(positions) if as_rows else positions - torch.arange(positions.shape[0], device=ids.device)
        layers = [StepLayer(step, past, layer.is_sliding) for layer in self._held]
        like = torch.zeros(ids.shape[0], dtype=model.dtype, device=ids.device)
        source = [step.source_layer(place, like) for place in self._source_places()]
        more = {f"{prefix}attention_mask": torch.ones_like(ids)}
        more |= {f"{prefix}position_ids": shaped(positions)} if positioned else {}
        picked = []

        def pick(_: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
            picked.append(True)
            return (shaped(args[0].flatten(0, 1)[last]), *args[1:])

        head = model.get_output_embeddings() or torch.nn.Identity()
        with (
            adapted(model, self._capacity, OVER_PAGES),
            self._lookups,
            step.running(),
            head.register_forward_pre_hook(pick),
        ):
            logits = self._forward(forward, ids, layers, source, 1, **takes(model, **more)).flatten(0, 1)
        return {"logits": (logits if picked else logits[last]).float()}

    def _paged_encoder(self, page_size: int, cache: tuple[Any, Any]) -> Program:
        """It stores the keys and values that the decoder's layers attend to."""
        model, places = self._model, self._source_places()

        def encode(forward: Any, _: Any, pages: Any, cache: Any, **inputs: Any) -> Any:
            with adapted(model, self._capacity, None), self._lookups:
                layers = _first_step(forward, **inputs).cache.cross_attention_cache.layers
            batch, _, length, _ = layers[0].keys.shape
            rows = torch.arange(batch, device=pages.device)[:, None].expand(batch, length)
            positions = torch.arange(length, device=pages.device).expand(batch, length)
            if "attention_mask" in inputs:
                positions = positions.where(inputs["attention_mask"] != 0, -1)
            where = pages, rows.flatten(), positions.flatten()
            for place, layer in zip(places, layers, strict=True):
                store(cache, place, page_size, layer.keys, layer.values, *where)
            return {"lengths": (positions >= 0).sum(1)}

        width = Dim("source_pages", min=1)
        if model.main_input_name == "input_ids":
            batch = {0: Dim("sources", min=1, max=_MOST_TOKENS)}
            sizes = {**batch, 1: Dim("source", min=1, max=self._longest_source)}
            mask = (torch.arange(7) < torch.tensor([[7], [4], [5]])).long()
            inputs = {"input_ids": (source_example(model, 7, 3), sizes), "attention_mask": (mask, sizes)}
            pages = torch.arange(6).view(3, 2), {**batch, 1: width}
        else:
            inputs = {model.main_input_name: (source_example(model, 0), None)}  # type: ignore[dict-item]
            pages = torch.arange(max(-(-self._encoded.shape[1] // PAGE_TOKENS), 2))[None], {1: width}
        return program(model, encode, {**inputs, "pages": pages, "cache": cache})

    def _paged(self, as_rows: bool, positioned: bool) -> Programs:
        model, calls = self._model, list[Call]()
        most = max(_MOST_TOKENS, 1 << (self._capacity - 1).bit_length())
        each_token, each_row = {0: Dim("tokens", min=1, max=most)}, {0: Dim("conversations", min=1, max=_MOST_TOKENS)}
        inputs = {
            "input_ids": (tokens(model, 5), each_token),
            "positions": (torch.tensor([0, 1, 2, 0, 0]), each_token),
            "rows": (torch.tensor([0, 0, 0, 1, 2]), each_token),
            "last": (torch.tensor([2, 3, 4]), each_row),
            "pages": (torch.arange(6).view(3, 2), {**each_row, 1: Dim("pages", min=1, max=most // PAGE_TOKENS)}),
        }
        if self._source_layers:
            inputs["source_pages"] = torch.arange(6, 18).view(3, 4), {**each_row, 1: Dim("source_pages", min=1)}
            inputs["source_last"] = torch.tensor([7, 20, 5]), each_row
        example = {name: value.to(model.device) for name, (value, _) in inputs.items()}
        self._paged_step(model, Step(example, self._capacity, calls), example, as_rows, positioned)
        if not any(call.stores for call in calls):
            raise UnsupportedError("it has an attention function of its own")
        page_size = max(call.place.end for call in calls)

        def run(forward: Any, _: Any, **given: Any) -> Any:
            return self._paged_step(forward, Step(given, self._capacity, calls, page_size), given, as_rows, positioned)

        count = max(19, -(-self._encoded.shape[1] // PAGE_TOKENS) + 1) if self._source_layers else 7
        sizes = {0: Dim("cache_pages", min=1)}
        if model.dtype == torch.float32 and model.device.type == "cpu":  # where a precision can halve it
            sizes[1] = Dim("page_width", min=2, max=page_size)
        cache = torch.zeros(count, page_size, dtype=model.dtype), sizes
        decoder, facts = program(model, run, {**inputs, "cache": cache}), {**self._facts, "page_size": page_size}
        if not self._source_layers:
            return Programs({"model": decoder}, facts)
        if model.main_input_name != "input_ids":
            facts["source_length"] = self._encoded.shape[1]
        encoder = self._paged_encoder(page_size, (cache[0].clone(), sizes))
        return Programs({"encoder": encoder, "decoder": decoder}, facts)

    def over_pages(self) -> Iterator[Callable[[], Programs]]:
        """Ways to try. A step's tokens are a batch of rows of one or else a single row, with positions given or not."""
        for as_rows, positioned in itertools.product((True, False), repeat=2):
            yield lambda as_rows=as_rows, positioned=positioned: self._paged(as_rows, positioned)  # type: ignore[misc]

    # ---- Over buffers

    def _buffered_step(self, forward: Any, module: Any, ids: Any, encoded: Any = ()) -> dict[str, Any]:
        state = module.kv_cache
        length, pairs = state.length[0].clone(), list(state.buffers())[1:]
        layers = [FixedLayer(pairs[at], pairs[at + 1], length) for at in range(0, len(pairs), 2)]
        source = [FixedLayer(encoded[at], encoded[at + 1], 1) for at in range(0, len(encoded), 2)]
        with adapted(module, self._capacity, OVER_BUFFERS):
            more = takes(module, logits_to_keep=1)
            logits = self._forward(forward, ids, layers, source, source and encoded.shape[3], **more)
        state.length.add_(ids.shape[1])
        return {"logits": logits[:, -1].float()}

    def over_buffers(self) -> Programs:
        model, name, programs = self._model, self._model.main_input_name, dict[str, Program]()

        def encode(forward: Any, _: Any, **inputs: Any) -> Any:
            layers = _first_step(forward, **inputs).cache.cross_attention_cache.layers
            return torch.stack([part for layer in layers for part in (layer.keys, layer.values)])

        def run(forward: Any, module: Any, **inputs: Any) -> dict[str, Any]:
            return self._buffered_step(forward, module, *inputs.values())

        if self._source_layers:
            source = Dim("source", min=1, max=self._longest_source) if name == "input_ids" else None
            encoder = programs["encoder"] = program(model, encode, {name: (source_example(model, 7), {1: source})})
            encoded = encoder.module(*encoder.args), {3: source}
            decoder = program(model, run, {"decoder_input_ids": (tokens(model, 1, 1), None), "encoded": encoded})
        else:
            length = {1: Dim("length", min=1, max=self._capacity)}
            decoder = program(model, run, {"input_ids": (tokens(model, 1, 5), length)})
        state = decoder.module.kv_cache = torch.nn.Module().eval()
        state.register_buffer("length", torch.zeros(1, dtype=torch.int64, device=model.device))
        for (index, layer), kind in itertools.product(enumerate(self._held), ("keys", "values")):
            batch, heads, _, depth = (part := getattr(layer, kind)).shape
            state.register_buffer(f"{kind}{index}", part.new_zeros(batch, heads, self._capacity, depth))
        return Programs({**programs, "decoder" if programs else "model": decoder}, self._facts)
