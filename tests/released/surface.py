"""python tests/released/surface.py: list what programs can use of the slimtensor that Python finds, a line for each.

Run with a release, it gives that release's surface.txt, of which the lines that its manual shows are kept here.
"""

import contextlib
import inspect
import io
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import slimtensor as st


def parameters(name, function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    for at, given in enumerate(signature.parameters.values()):
        default = f"={given.default!r}" if isinstance(given.default, (type(None), int, float, str, tuple)) else ""
        yield f"{name}({'*' if given.kind == given.KEYWORD_ONLY else at}: {given.name}{default})"


def python(name, value):
    yield name
    if inspect.ismodule(value) and value is not st.abi.lib:
        own = [key for key, item in vars(value).items() if getattr(item, "__module__", None) == value.__name__]
        members = getattr(value, "__all__", own)
    elif inspect.isclass(value) and name.count(".") < 4:
        ours = [base for base in value.__mro__ if base.__module__.startswith("slimtensor")]
        members = {key for base in ours for key in [*vars(base), *vars(base).get("__annotations__", ())]}
    else:
        members = []
    if inspect.isfunction(value):
        yield from parameters(name, value)
    for member in sorted(members):
        if not member.startswith("_"):
            yield from python(f"{name}.{member}", getattr(value, member, None))


def c():
    ffi, lib = st.abi.ffi, st.abi.lib
    for name in filter(re.compile("aoti_|slim_|SLIM_").match, dir(lib)):
        value = getattr(lib, name)
        yield f"C {name} = {value}" if isinstance(value, int) else f"C {name}: {ffi.typeof(value).cname}"
    headers = "".join(path.read_text() for path in Path(st.include_dir()).rglob("*.h"))
    for struct in re.findall(r"typedef struct (Slim\w+) \{", headers):
        ffi.sizeof(struct)  # cffi reads the fields lazily
        yield from (f"C {struct}.{name} at {at.offset}: {at.type.cname}" for name, at in ffi.typeof(struct).fields)


def command_line():
    for command in "inspect", "run", "verify", "bench", "unpack", "config", "doctor":
        printed = io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["slimtensor", command, "--help"]),
            contextlib.redirect_stdout(printed),
            contextlib.suppress(SystemExit),
        ):
            runpy.run_module("slimtensor", run_name="__main__")
        yield from (f"slimtensor {command} {flag}" for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", printed.getvalue()))


def surface():
    return sorted({*python("st", st), *c(), *command_line()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
