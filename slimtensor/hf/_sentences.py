"""What follows the transformer in a folder of sentence-transformers, as its modules.json lists it."""

import json
import posixpath
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch

from slimtensor.errors import InputError, UnsupportedError

Finder = Callable[[str], str | None]  # the path of one of the model's files, if it has that


def _at(tokens: Any, places: Any) -> Any:
    return tokens[torch.arange(tokens.shape[0], device=tokens.device), places]


def _weighted(tokens: Any, weights: Any, power: float = 1) -> Any:
    weights = weights.float()[..., None]
    return ((tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power).to(tokens.dtype)


# Each with its name in older folders, in the order in which they join them. They take the tokens, the mask, and the
# mask times each token's number from 1.
_POOLINGS: dict[str, tuple[str, Callable[[Any, Any, Any], Any]]] = {
    "cls": ("cls_token", lambda x, mask, _: _at(x, mask.argmax(1))),
    "max": ("max_tokens", lambda x, mask, _: x.masked_fill(mask[..., None] == 0, torch.finfo(x.dtype).min).amax(1)),
    "mean": ("mean_tokens", lambda x, mask, _: _weighted(x, mask)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda x, mask, _: _weighted(x, mask, 0.5)),
    "weightedmean": ("weightedmean_tokens", lambda x, _, numbers: _weighted(x, numbers)),
    "lasttoken": ("lasttoken", lambda x, _, numbers: _at(x, numbers.argmax(1))),
}


class Sentence(torch.nn.Module):
    def __init__(self, modes: list[str], layers: list[Any]) -> None:
        super().__init__()
        self.modes, self.layers = modes, torch.nn.Sequential(*layers)

    def forward(self, tokens: Any, mask: Any) -> Any:
        numbers = mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)
        return self.layers(torch.cat([_POOLINGS[mode][1](tokens, mask, numbers) for mode in self.modes], 1))


class Normalize(torch.nn.Module):
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors)


def _json(find: Finder, name: str) -> Any:
    if (path := find(name)) is None:
        raise InputError(f"modules.json needs {name}, which is missing")
    with open(path, "rb") as file:
        return json.load(file)


def _modes(config: dict[str, Any]) -> list[str]:
    if not config.get("include_prompt", True):
        raise UnsupportedError("its pooling leaves out the prompt (include_prompt), whose length a call does not give")
    modes = config.get("pooling_mode") or [
        mode for mode, (older, _) in _POOLINGS.items() if config.get(f"pooling_mode_{older}", mode == "mean")
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= _POOLINGS.keys():
        raise UnsupportedError(f"its pooling is {modes}, and those that are known are {', '.join(_POOLINGS)}")
    return modes


def _trained(layer: Any, prefix: str, find: Finder, folder: str) -> Any:
    if path := find(posixpath.join(folder, "model.safetensors")):
        weights = safetensors.torch.load_file(path)
    elif path := find(posixpath.join(folder, "pytorch_model.bin")):
        weights = torch.load(path, "cpu", weights_only=True)
    else:
        raise InputError(f"modules.json needs the weights of {folder}, which are missing")
    layer.load_state_dict({name.removeprefix(prefix): values for name, values in weights.items()})
    return layer


def _layers(kind: str, find: Finder, folder: str) -> list[Any]:
    if kind in ("Normalize", "Dropout"):
        return [Normalize()] * (kind == "Normalize")
    if kind not in ("Dense", "LayerNorm"):
        raise UnsupportedError(f"its modules.json has a {kind} after the pooling, which is not known")
    config = _json(find, posixpath.join(folder, "config.json"))
    if kind == "LayerNorm":
        return [_trained(torch.nn.LayerNorm(config["dimension"]), "norm.", find, folder)]
    package, _, activation = config.get("activation_function", "torch.nn.Tanh").rpartition(".")
    names = {config.get(f"module_{side}_name") or "sentence_embedding" for side in ("input", "output")}
    is_torchs = f"{package}.".startswith("torch.nn.") and hasattr(torch.nn, activation)
    if not is_torchs or config.get("use_residual") or names != {"sentence_embedding"}:
        raise UnsupportedError(f"its dense layer {folder} is of a kind that is not known: {config}")
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    return [_trained(linear, "linear.", find, folder), getattr(torch.nn, activation)()]


def listed_modules(find: Finder) -> list[tuple[str, str]]:
    """The kind and the folder of each. None are listed unless some follow the transformer."""
    listed = _json(find, "modules.json") if find("modules.json") else []
    return [(each["type"].rpartition(".")[2], each["path"]) for each in listed] if len(listed) > 1 else []


def sentence_of(find: Finder) -> Sentence | None:
    if not (modules := listed_modules(find)):
        return None
    if (kinds := [kind for kind, _ in modules])[:2] != ["Transformer", "Pooling"]:
        raise UnsupportedError(f"its modules.json has {', '.join(kinds)}, and not a Transformer and a Pooling first")
    modes = _modes(_json(find, posixpath.join(modules[1][1], "config.json")))
    return Sentence(modes, [layer for kind, folder in modules[2:] for layer in _layers(kind, find, folder)])
