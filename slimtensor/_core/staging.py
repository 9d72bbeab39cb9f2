"""A place in which to write a file or folder before it is renamed to its target."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from typing import BinaryIO

_NAME = re.compile(r"\.slimtensor-[0-9a-f]{16}")
_LEAST_AGE = 10  # seconds, so that a folder is not taken between its making and its locking


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[bool]:
    """Says whether it got the lock. The system frees that when the process ends, however it ends."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            got = True
        except OSError:
            got = False
        yield got
    finally:
        os.close(fd)


def others_in(folder: str) -> list[str]:
    """Its entries, but for places in which something is staged, and a mount point's own."""
    return [name for name in os.listdir(folder) if not _NAME.fullmatch(name) and name != "lost+found"]


def _remove_abandoned(parent: str) -> None:
    with contextlib.suppress(OSError):
        for path in [os.path.join(parent, name) for name in os.listdir(parent) if _NAME.fullmatch(name)]:
            with contextlib.suppress(OSError), _locked(path) as unused:
                if unused and time.time() - os.stat(path).st_mtime > _LEAST_AGE:
                    shutil.rmtree(path)


@contextlib.contextmanager
def staging(parent: str) -> Iterator[str]:
    """A new path in a hidden folder of parent, which is removed at the end. So are those that killed processes left."""
    _remove_abandoned(parent)
    folder = os.path.join(parent, f".slimtensor-{os.urandom(8).hex()}")
    os.mkdir(folder)
    try:
        with _locked(folder):
            yield os.path.join(folder, "new")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the path's place once it is whole, with its mode. A device or a pipe is written as it is."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path)
    with staging(os.path.dirname(target)) as staged:
        with open(staged, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            shutil.copymode(target, staged)
        os.replace(staged, target)
