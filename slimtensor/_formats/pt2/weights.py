"""The weights of a package whose library does not hold them."""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slimtensor._core import dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.files import FileRange
from slimtensor._core.native import lib
from slimtensor._formats.pt2.archive import Entries
from slimtensor._runner.parts import SeparateWeight
from slimtensor._runner.weights import map_file
from slimtensor.errors import FormatError, InputError, UnsupportedError
from slimtensor.tensor import Tensor, empty_strided

_LEAST_MAPPED = 32 << 10  # reading a smaller weight would keep the pages of its large neighbours in memory
_ALIGNMENT = 64


class WeightSpec(NamedTuple):
    name: str  # in the exported module
    own_name: str  # in the library
    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    on_cpu: bool  # even if the model is for a GPU
    parameter: bool

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def check(self, given: Tensor, model: str) -> None:
        if given.shape != self.shape or dtypes.name_of(given.dtype) != self.dtype:
            got = f"{dtypes.name_of(given.dtype)}{list(given.shape)}"
            raise InputError(f"{model}: the weight {self.name!r} is {self}, got {got}")

    def fill(self, target: Tensor, given: Tensor, model: str) -> Tensor:
        self.check(given, model)
        distinct = tuple(slice(None if step else 1) for step in self.stride)
        target[distinct] = given[distinct]
        return target


class _Saved(NamedTuple):
    entry: str
    shape: Sequence[int]
    stride: Sequence[int]
    offset: int


class PickledWeights:
    """Weights that name one file are views of one storage, also in different models."""

    def __init__(self, entries: Entries, configs: Mapping[str, Iterable[str]]) -> None:
        self._entries = entries
        self._saved: dict[str, dict[str, _Saved]] = {model: {} for model in configs}
        try:
            for model, config in ((model, config) for model, found in configs.items() for config in found):
                folder = config.rpartition("data/aotinductor/")[0] + "data/weights/"
                for name, (file, *layout) in json.loads(entries.read(config)).items():
                    self._saved[model][name] = _Saved(folder + file, *layout)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise FormatError(f"its weights_config.json cannot be read: {error}") from None
        self._uses = Counter(saved.entry for weights in self._saved.values() for saved in weights.values())
        self._shared: dict[object, Tensor] = {}
        self._mapping: Array | None = None

    def of(self, model: str) -> Mapping[str, _Saved]:
        return self._saved[model]

    def shared_state(self, model: str, state_of: Callable[[str], Iterable[str]]) -> tuple[list[str], list[str]]:
        """The other models with which this one shares memory that some model writes, and its weights there."""
        entries = {other: {saved.entry for saved in weights.values()} for other, weights in self._saved.items()}
        users = [other for other in entries if any(self._uses[entry] > 1 for entry in entries[other] & entries[model])]
        written = {
            self._saved[user][name].entry for user in users for name in state_of(user) if name in self._saved[user]
        }
        partners = [user for user in users if user != model and written & entries[user] & entries[model]]
        return partners, [name for name, saved in self._saved[model].items() if saved.entry in written]

    def take(
        self,
        model: str,
        specs: Mapping[str, WeightSpec],
        given: Mapping[str, Tensor],
        device: str,
        label: str,
        state: Collection[str],
    ) -> list[SeparateWeight]:
        """The given weights, and the package's own for the rest. Those that neither has are left out.

        They are copies, but for those that can be read in the package's file.
        """
        stays = device == "cpu" and not given
        found = (
            self._take(self._saved[model].get(name), spec, given.get(name), device, label, stays and name not in state)
            for name, spec in specs.items()
        )
        return [weight for weight in found if weight is not None]

    def _take(
        self, saved: _Saved | None, spec: WeightSpec, given: Tensor | None, device: str, label: str, stays: bool
    ) -> SeparateWeight | None:
        place = "cpu" if spec.on_cpu else device
        if saved is not None and self._uses[saved.entry] > 1:
            if (saved.entry, place) not in self._shared:
                memory = self._storage(saved, stays)
                self._shared[saved.entry, place] = memory if self._is_mapped(memory) else memory.to(place).clone()
            memory = self._shared[saved.entry, place]
            spec.check(view := _view(memory, saved), label)
            if any(
                size > 1 and ours != theirs
                for size, ours, theirs in zip(spec.shape, spec.stride, view.stride, strict=True)
            ):
                raise UnsupportedError(
                    f"the weight {spec.name!r} is shared, but saved in another layout than it is read in"
                )
            view = memory.as_strided(spec.shape, spec.stride, saved.offset)
            return SeparateWeight(
                spec.name, spec.on_cpu, view if given is None else spec.fill(view, given, label), memory
            )
        if given is not None and given.read_only and (len(self._saved), place, given.stride) == (1, "cpu", spec.stride):
            spec.check(given, label)
            return SeparateWeight(spec.name, spec.on_cpu, given)  # which the runner reads in its file, or copies
        if given is None and saved is not None:
            given = _view(self._storage(saved, stays), saved)
            if self._is_mapped(given) and given.stride == spec.stride:
                spec.check(given, label)
                return SeparateWeight(spec.name, spec.on_cpu, given)
        if given is None:
            return None
        key = (
            spec._replace(own_name=""),
            place,
            saved and saved.entry,
        )  # models that lack a name share what is given for it
        if key not in self._shared:
            self._shared[key] = spec.fill(empty_strided(spec.shape, spec.stride, spec.dtype, place), given, label)
        return SeparateWeight(spec.name, spec.on_cpu, self._shared[key])

    def _is_mapped(self, tensor: Tensor) -> bool:
        return self._mapping is not None and np.may_share_memory(tensor.numpy(), self._mapping)

    def _storage(self, saved: _Saved, stays: bool) -> Tensor:
        from slimtensor._formats.pt2 import pickles

        def bytes_of(data: FileRange) -> Array:
            whole, suits = self._entries.whole, stays and data.size >= _LEAST_MAPPED and data.offset % _ALIGNMENT == 0
            if not (suits and whole and whole.fd == data.fd and whole.size >= lib.SLIM_LEAST_TO_MAP):
                return np.frombuffer(data.read(), np.uint8)
            self._mapping = map_file(whole) if self._mapping is None else self._mapping
            return self._mapping[data.offset : data.offset + data.size]

        with contextlib.ExitStack() as files:
            return pickles.read_storage(
                self._entries.range_of(saved.entry, files), saved.entry.rpartition("/")[2], bytes_of
            )


def _view(memory: Tensor, saved: _Saved) -> Tensor:
    try:
        return memory.as_strided(saved.shape, saved.stride, saved.offset)
    except (InputError, TypeError) as error:
        raise FormatError(f"its weights_config.json does not match its weights: {error}") from None
