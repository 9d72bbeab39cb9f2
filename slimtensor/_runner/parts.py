"""What every kind of source becomes: compiled models, to be run, examined or written elsewhere."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from slimtensor._core.files import FileRange
from slimtensor._runner.call_spec import CallSpec
from slimtensor._runner.manifest import Manifest
from slimtensor.errors import InputError
from slimtensor.tensor import Tensor


class WeightInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    parameter: bool = False


class SeparateWeight(NamedTuple):
    """One that is not in the library. Those that share memory give the same `memory`."""

    name: str
    on_cpu: bool  # even if the model is for a GPU
    values: Tensor  # in the layout that the model assumes
    memory: Tensor | None = None  # the vector that it views, if others may too
    initial: Tensor | None = None  # the same values, where they lie in the file


class Multiplied(NamedTuple):
    """A weight that is the right operand of matrix products, or the filters of convolutions."""

    name: str
    transposed: bool
    alone: bool  # nothing else reads it


class Separate(NamedTuple):
    """Weights that are in neither the library nor a blob."""

    # Given a device, and weights to take in place of the file's.
    take: Callable[[str, Mapping[str, Tensor]], Iterable[SeparateWeight]]
    lacking: Sequence[str] = ()  # those that the file does not have


class Library(NamedTuple):
    """A compiled library in a file. The ranges are valid while its source is open."""

    code: FileRange
    cubins: Mapping[str, FileRange] = {}
    blob: FileRange | None = None
    crc: int | None = None  # of the blob, or else of the code
    separate: Separate | None = None
    shares_by_name: bool = False  # weights of one name in several of the source's libraries are one
    multiplied: Callable[[], Sequence[Multiplied]] = tuple
    manifest: str = ""  # its text, where the file has that


class InFolder(NamedTuple):
    """A model of an unpacked folder, whose files the native runner reads."""

    path: str
    name: str
    file: str  # its library
    in_libraries: Sequence[str]  # the operators that the folder's kernel libraries have
    calls: Sequence[str]  # lines to take the place of an older manifest's


class Parts(NamedTuple):
    """One model."""

    manifest: Manifest
    call_spec: CallSpec
    body: Library | InFolder | Steps
    weights: Sequence[WeightInfo] = ()

    @property
    def library(self) -> Library:
        """For one that is known to be a Library."""
        assert isinstance(self.body, Library)
        return self.body

    @property
    def separate(self) -> Separate | None:
        return self.body.separate if isinstance(self.body, Library) else None


class Steps(Protocol):
    """A model that is several libraries and copies."""

    @property
    def libraries(self) -> Sequence[tuple[Parts, str]]:
        """Each with its device."""

    def around(self, runners: Sequence[Any], instances: int) -> Any:
        """The Runnable that calls the libraries' runners."""


class Models(contextlib.ExitStack):
    """An open source. Making its Parts runs none of its code."""

    kind: str  # ".pt2", "folder", or that of one of ExecuTorch's files
    label: str  # what to call it in messages
    names: list[str]
    rounded = False  # it was unpacked with a precision

    def parts(self, name: str) -> Parts:
        raise NotImplementedError

    def library_parts(self, name: str) -> Parts:
        """The same, but as one library with no steps around it."""
        return self.parts(name)

    def runnable(self) -> list[str]:
        """The models that load_all() loads."""
        return self.names

    def partners_of(self, name: str, state: Sequence[str]) -> Sequence[str]:
        """The other models that have some of this one's state, for a source whose manifests cannot tell."""
        return ()

    def choose(self, name: str | None) -> str:
        if name is None and (len(self.names) == 1 or "model" in self.names):
            name = "model" if "model" in self.names else self.names[0]
        if name is None or name not in self.names:
            raise InputError(f"name must be one of the models of {self.label}, {self.names}; got {name!r}")
        return name
