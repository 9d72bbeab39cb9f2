"""python -m tools.changed_sources COMMIT SOURCE...: print the sources that clang-tidy has to read again.

They are those that differ from the commit, and for each header that differs, one source that includes it.
"""

import subprocess
import sys
from pathlib import Path

_EVERYTHING = ".clang-tidy"


def changed_since(commit: str) -> set[str]:
    """Where git cannot tell, as in a copy with no history, everything has changed."""
    try:
        differing = subprocess.check_output(["git", "diff", "--name-only", commit], text=True)
        new = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    except (OSError, subprocess.CalledProcessError):
        return {_EVERYTHING}
    return {*differing.split(), *new.split()}


def includers(header: str, files: list[Path]) -> list[str]:
    line = f'#include "{header.removeprefix("shims/").removeprefix("include/")}"'
    return [str(file) for file in files if line in file.read_text()]


def to_check(changed: set[str], sources: list[str]) -> list[str]:
    if _EVERYTHING in changed:
        return sources
    chosen = changed.intersection(sources)
    files = [*map(Path, sources), *Path("shims").rglob("*.h"), *Path("cuda").rglob("*.h")]
    for header in sorted(name for name in changed if name.endswith(".h")):
        users = includers(header, files)
        for user in users:  # the list grows by the users of each header in it
            users += [other for other in includers(user, files) if other not in users] if user.endswith(".h") else []
        if not chosen.intersection(users):
            chosen.update([user for user in users if user in sources][:1])
    return sorted(chosen)


if __name__ == "__main__":
    print(*to_check(changed_since(sys.argv[1]), sys.argv[2:]), sep="\n")
