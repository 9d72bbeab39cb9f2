"""Tells whether the files that a model came from are still the same."""

import os
from collections.abc import Iterator

from slimtensor._core import safetensors
from slimtensor._core.files import MANIFEST
from slimtensor._runner.manifest import describe_folder
from slimtensor.errors import SlimTensorError

Stamp = list[tuple[int, int, int]]


def _files(paths: list[str]) -> Iterator[str]:
    """An unpacked folder stands for the files that its manifest lists, and an index for its shards too."""
    source, *weights = paths
    if os.path.isfile(os.path.join(source, MANIFEST)):
        names = [name for model in describe_folder(source) for name in model["files"]]
        yield from (os.path.join(source, name) for name in (MANIFEST, *names))
    elif os.path.isdir(source):
        yield from sorted(os.path.join(folder, name) for folder, _, names in os.walk(source) for name in names)
    else:
        yield source
    for path in weights:
        yield from safetensors.shards_of(path)


def stamp_of(paths: list[str]) -> Stamp | None:
    try:
        return [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, _files(paths))]
    except (OSError, SlimTensorError):
        return None


def digest_of(paths: list[str]) -> str:
    import hashlib

    digest = hashlib.sha256()
    for path in _files(paths):
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
