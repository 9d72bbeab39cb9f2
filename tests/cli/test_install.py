"""The wheel and the sdist, and slimtensor where it is installed with no torch."""

import sys
import tarfile
import zipfile
from pathlib import Path

from support.installation import ROOT, run

BINARIES = {"slimtensor/_cffi.abi3.so", "slimtensor/_glue.abi3.so", "slimtensor/lib/libslimtensor.so"}


def files_under(folder, *patterns):
    return {path.relative_to(ROOT / folder).as_posix() for p in patterns for path in (ROOT / folder).rglob(p)}


def test_wheel_holds_the_source_the_headers_and_the_binaries_and_nothing_else(wheel):
    source = {f"slimtensor/{name}" for name in files_under("slimtensor", "*.py", "*.pyi", "*.txt", "py.typed")}
    headers = {f"slimtensor/include/{name}" for name in files_under("shims/include", "*.h", "*.hpp")}
    headers.add("slimtensor/include/slimtensor/ops.h")  # the build writes it
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    cmake = {f"slimtensor/lib/cmake/slimtensor/slimtensor-config{part}.cmake" for part in ("", "-version")}
    assert sorted(names) == sorted(source | headers | cmake | BINARIES)
    assert "-cp310-abi3-" in wheel.name


def test_binaries_are_stripped_and_do_not_point_into_the_checkout(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        for name in BINARIES:
            description = run("readelf", "--wide", "--sections", "--dynamic", archive.extract(name, tmp_path))
            assert ".dynsym" in description
            assert ".symtab" not in description
            assert str(ROOT) not in description


def test_sdist_holds_what_a_build_needs_and_nothing_built(tmp_path):
    run(sys.executable, "-c", f"import scikit_build_core.build as b; b.build_sdist({str(tmp_path)!r})", cwd=ROOT)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    native = {f"shims/{name}" for name in files_under("shims", "*.cpp", "*.h", "*.map", "*.cmake")}
    assert native | {"CMakeLists.txt", "binding/glue.c", "binding/make_cffi.py", "README.md"} <= names
    assert not [name for name in names if name.endswith(".so") or name.startswith(("build/", "slimtensor/include"))]


def test_installed_package_works_without_torch(installed):
    code = """
import importlib.util
import slimtensor as st

a, out = st.asarray([[1, 2], [3, 4]], "bfloat16"), st.empty((2, 2), "bfloat16")
assert st.abi.lib.aoti_torch_cpu_mm_out(out.handle, a.handle, a.handle) == 0
print(importlib.util.find_spec("torch"), out.numpy().astype(int).tolist(), st.library_path(), st.include_dir(), sep="|")
"""
    torch, product, library, include = installed(code).strip().split("|")
    assert (torch, product) == ("None", "[[7, 10], [15, 22]]")
    assert "site-packages" in Path(library).parts
    assert Path(library).is_file()
    assert Path(include, "slimtensor", "slimtensor.h").is_file()
