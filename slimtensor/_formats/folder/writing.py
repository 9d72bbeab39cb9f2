"""Writes an unpacked folder."""

import contextlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from slimtensor._core import dtypes
from slimtensor._core.dtypes import Array
from slimtensor._core.files import MANIFEST, FileRange
from slimtensor._core.native import library_path
from slimtensor._core.staging import others_in, staging
from slimtensor._formats.folder import format
from slimtensor._formats.folder.compact import Gap, needless_memories, write_compact
from slimtensor._ops.libraries import library_files
from slimtensor._runner.manifest import VERSION
from slimtensor._runner.options import Options
from slimtensor._runner.parts import Parts, SeparateWeight
from slimtensor._runner.runner import Runner
from slimtensor._runner.starting import start
from slimtensor.errors import FormatError, InputError, UnsupportedError
from slimtensor.tensor import Tensor

_CHUNK = 8 << 20
_ALIGNMENT = 64
Patches = Sequence[tuple[int, Array]]


def require_free(target: str) -> None:
    if os.path.lexists(target) and not (os.path.isdir(target) and not others_in(target)):
        raise InputError(f"{target} exists, and is not an empty folder")


@contextlib.contextmanager
def _staging(target: str) -> Iterator[str]:
    """A hidden folder whose files become the target's if all goes well, and else are removed."""
    require_free(target)
    parent = target = os.path.realpath(target)
    while not os.path.exists(parent):
        parent = os.path.dirname(parent)
    with staging(parent) as staged, contextlib.ExitStack() as undo:
        os.mkdir(staged)
        yield staged
        if parent != target:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(staged, target)  # which the system refuses if the target has gained a file
            return
        # A folder that exists keeps its mode and owner, and may be a mount point. It opens once it has its manifest.
        require_free(target)
        for name in sorted(os.listdir(staged), key=MANIFEST.__eq__):
            os.rename(os.path.join(staged, name), os.path.join(target, name))
            undo.callback(os.remove, os.path.join(target, name))
        undo.pop_all()


def _one_line(name: str) -> str:
    if not name or not name.isprintable():
        raise FormatError(f"the name {name!r} cannot be written in a manifest")
    return name


class _Writer:
    def __init__(self, folder: str, advance: Callable[[int], object], options: Options) -> None:
        self._folder, self._advance, self._options = folder, advance, options
        self.lines: list[str] = []
        self.unstored: dict[str, set[str]] = {}  # by a model's prefix, its separate weights that are only rounded
        self._written: dict[int, tuple[Tensor, int]] = {}  # each memory by its address, with its offset in the file

    @contextlib.contextmanager
    def file(self, role: str | None, name: str) -> Iterator[BinaryIO]:
        if "/" in name:
            raise FormatError(f"{name!r} is not the name of a file in the model's folder")
        with open(os.path.join(self._folder, _one_line(name)), "x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            crc = 0
            while chunk := file.read(_CHUNK):
                crc = zlib.crc32(chunk, crc)
            self.lines += [f"file {role} {file.tell()} {crc} {name}"] if role else []

    def copy(
        self, role: str | None, name: str, source: FileRange, gaps: Sequence[Gap] = (), patches: Patches = ()
    ) -> None:
        """patches are bytes to write in place of the source's, each at its offset there."""
        with self.file(role, name) as file:
            done = 0
            for end, skipped in [*gaps, (source.size, 0)]:
                while done < end:
                    chunk = bytearray(os.pread(source.fd, min(_CHUNK, end - done), source.offset + done))
                    if not chunk:
                        raise FormatError(f"the file is truncated inside what would be {name}")
                    for offset, data in patches:
                        first, last = max(offset, done), min(offset + len(data), done + len(chunk))
                        if first < last:
                            chunk[first - done : last - done] = data[first - offset : last - offset].data
                    done += len(chunk)
                    self._advance(file.write(chunk))
                done += skipped
                self._advance(skipped)

    def revise(
        self, parts: Parts, prefix: str, given: Mapping[str, Tensor], runner: Runner | None
    ) -> tuple[list[Gap], Patches]:
        """The runner has the weights replaced and rounded."""
        precision, gaps, patches = self._options.precision, list[Gap](), []
        self.lines += [f"precision {precision}"] * bool(precision)
        self.lines += [f"keep-float {pattern}" for pattern in self._options.keep_float]
        if runner is None:
            return gaps, ()
        for name in (weight.name for weight in parts.weights if weight.name in given and not parts.separate):
            offset, data = runner.stored_weight(name)
            if offset < 0:
                raise UnsupportedError(f"the weight {name!r} is frozen, so it can be replaced only at load")
            patches.append((offset, data.numpy()))
        if precision:
            with self.file("compact", prefix + format.COMPACT) as file:
                lines, gaps = write_compact(file, parts, runner, self.unstored.get(prefix, ()))
            self.lines += [*map(_one_line, lines), *(f"gap {offset} {size}" for offset, size in gaps)]
        return gaps, patches

    def json(self, name: str, fields: dict[str, Any]) -> None:
        with self.file("python", name) as file:
            file.write(json.dumps(fields).encode() + b"\n")

    def tensors(
        self, file: BinaryIO, weights: Iterable[SeparateWeight], device: str, prefix: str, needless: list[int]
    ) -> Iterator[str]:
        """Memory that several weights view is written once, and that at the needless addresses never. Yields lines."""
        for weight in weights:
            values = weight.values
            last = sum((size - 1) * step for size, step in zip(values.shape, values.stride, strict=True))
            memory = (
                values.reinterpret([last + 1 if values.size else 0], [1]) if weight.memory is None else weight.memory
            )
            data = memory.numpy().view(np.uint8).data
            if is_needless := memory.data_ptr in needless:
                self.unstored.setdefault(prefix, set()).add(weight.name)
                self._written[memory.data_ptr] = memory, -1 - needless.index(memory.data_ptr)
            elif not data.nbytes or memory.data_ptr not in self._written:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._written[memory.data_ptr] = memory, file.tell()
                self._advance(file.write(data))
            start = self._written[memory.data_ptr][1]
            offset = start + (values.data_ptr - memory.data_ptr if values.size else 0)
            shape, stride = (f"[{','.join(map(str, sizes))}]" for sizes in (values.shape, values.stride))
            place = "cpu" if weight.on_cpu else device
            yield f"tensor {offset} {dtypes.name_of(values.dtype)} {place} {shape} {stride} {_one_line(weight.name)}"
            yield from [] if weight.memory is None or is_needless else [f"within {start} {data.nbytes}"]

    def model(self, name: str, parts: Parts, prefix: str, given: Mapping[str, Tensor], runner: Runner | None) -> None:
        self.lines += parts.manifest.lines()
        library, changes = parts.library, self.revise(parts, prefix, given, runner)
        self.copy("library", prefix + format.LIBRARY, library.code, *(() if library.blob else changes))
        if library.blob:
            self.copy("blob", prefix + format.BLOB, library.blob, *changes)
        for kernel, source in library.cubins.items():
            self.kernel(kernel, source)
        weights = [weight[:3] for weight in parts.weights]
        self.json(prefix + format.CALL, {"name": name, **parts.call_spec.to_json(), "weights": weights})

    def libraries(self) -> None:
        """One library's kernels may call another's."""
        files = library_files()
        needed = {name: path for path, name in files if name}
        for name, path in needed.items():
            self.copy_path("dependency", name, path)
        for at, path in enumerate(path for path, name in files if not name and path not in needed.values()):
            name = os.path.basename(path)
            taken = name.endswith(format.LIBRARY) or os.path.exists(os.path.join(self._folder, name))
            self.copy_path("operators", f"library{at}.{name}" if taken else name, path)

    def copy_path(self, role: str | None, name: str, path: str) -> None:
        with open(path, "rb") as source, self.file(role, name) as file:
            shutil.copyfileobj(source, file)

    def kernel(self, name: str, source: FileRange) -> None:
        """Its name is a hash of its code, so models that have the same one share the file."""
        if earlier := next(
            (line for line in self.lines if line.startswith("file kernel ") and line.endswith(f" {name}")), None
        ):
            self.lines.append(earlier)
        else:
            self.copy("kernel", name, source)


def write_folder(
    models: Mapping[str, Parts],
    operators: Mapping[str, Mapping[str, str]],
    given: Mapping[str, Tensor],
    target: str,
    advance: Callable[[int], object],
    options: Options,
    companions: Iterable[str] = (),
) -> None:
    """The folder appears whole or not at all. If it needs a kernel library, it gets all that are loaded.

    operators says how each model's are served. advance is told the bytes of the models as they are written.
    companions are the paths of files to copy beside them.
    """
    with _staging(target) as staged, contextlib.ExitStack() as loaded:
        runners: dict[str, Runner] = {}
        if options.precision or options.keep_float or (given and not all(parts.separate for parts in models.values())):
            for name, each in start(models, options, given).items():
                runners[name] = loaded.enter_context(contextlib.closing(each.runners[0]))
        writer = _Writer(staged, advance, options)
        shutil.copyfile(library_path(), os.path.join(staged, format.RUNTIME))
        tensors: dict[str, list[str]] = {}
        prefixes = {name: format.prefix_of(at) * (len(models) > 1) for at, name in enumerate(models)}
        if separate := {name: [*parts.separate.take("cpu", given)] for name, parts in models.items() if parts.separate}:
            needless = needless_memories((models[n], runners[n], separate[n]) for n in separate if options.precision)
            with writer.file("tensors", format.TENSORS) as file:
                for name, weights in separate.items():
                    device = models[name].manifest.device
                    tensors[name] = list(writer.tensors(file, weights, device, prefixes[name], needless))
        common, writer.lines = writer.lines, []
        if any("library" in served.values() for served in operators.values()):
            writer.libraries()
        libraries, writer.lines = writer.lines, []
        for name, parts in models.items():
            writer.lines += [f"model {_one_line(name)}"] * (len(models) > 1)
            writer.model(name, parts, prefixes[name], given, runners.get(name))
            writer.lines += libraries
            writer.lines += tensors.get(name, [])
            writer.lines += [
                f"library-operator {_one_line(op)}" for op, how in operators[name].items() if how == "library"
            ]
        for path in companions:
            writer.copy_path(None, os.path.basename(path), path)
        with writer.file(None, MANIFEST) as file:
            file.write("\n".join([f"slimtensor-manifest {VERSION}", *writer.lines, *common, "end\n"]).encode())
