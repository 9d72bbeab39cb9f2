"""A wrong, damaged or hostile file gets an error that says what it is."""

import gzip
import io
import json
import os
import pickle
import random
import struct
import zipfile
import zlib

import numpy as np
import pytest
import torch
from support.cases import basic, packaging
from support.helpers import FUZZ_SCALE, rezip, run_python, write_safetensors

import slimtensor as st
from slimtensor._core import safetensors
from slimtensor._core.files import FileRange
from slimtensor._core.native import lib, result_of
from slimtensor._formats.pt2.archive import Archive
from slimtensor._formats.pt2.package import Package


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "it is empty"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer.*git lfs pull"),
        (lambda: b"\x08\x08\x12\x07pytorch\x1a\x052.9.1:\x00", "ONNX model.*aoti_compile_and_package"),
        (lambda: b"\n<!DOCTYPE html>", "web page"),
        (lambda: b"hello", r"not a \.pt2 package.*starts with b'hello'"),
        (lambda: pickle.dumps({}), "a pickle"),
        (lambda: gzip.compress(b"model"), "decompress it"),
        (lambda: struct.pack("<Q", 2) + b"{}", "safetensors.*weights="),
        (lambda: basic.mlp.path.read_bytes()[:-300], "end is missing.*again"),
        (
            lambda: saved(lambda f: torch.export.save(basic.mlp().export(), f)),
            "never compiled.*aoti_compile_and_package",
        ),
        (lambda: saved(lambda f: torch.jit.save(torch.jit.script(torch.nn.ReLU()), f)), "TorchScript.*torch.export"),
        (lambda: saved(lambda f: torch.save({"w": torch.ones(1)}, f)), "checkpoint from torch.save"),
        (lambda: saved(lambda f: np.savez(f, x=1)), "NumPy archive"),
    ],
)
def test_a_file_of_another_kind(make, message, tmp_path):
    (tmp_path / "m.pt2").write_bytes(make())
    with pytest.raises(st.FormatError, match=f"cannot load m.pt2: .*{message}"):
        st.load(tmp_path / "m.pt2")


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, error, message in [
        (tmp_path, st.FormatError, "directory"),
        (tmp_path / "pipe", st.FormatError, "pipe"),
        (tmp_path / "absent", FileNotFoundError, "absent"),
        (3, st.InputError, "a path, bytes or an open file"),
    ]:
        with pytest.raises(error, match=message):
            st.load(source)


@pytest.mark.parametrize(
    ("case", "suffix"),
    [(basic.lookup, ".so"), (basic.mlp, "wrapper.cpp"), (packaging.blob, ".blob"), (packaging.pickled, "_0")],
)
def test_one_flipped_bit_is_noticed(case, suffix):
    data = bytearray(case.path.read_bytes())
    with zipfile.ZipFile(case.path) as archive:
        entry = next(entry for entry in archive.infolist() if entry.filename.endswith(suffix))
    data[entry.header_offset + entry.file_size * 2 // 3] ^= 4
    with pytest.raises(st.FormatError, match=f"{suffix} is damaged .*CRC"):
        st.load(data)


def test_the_checksum_is_zlibs(tmp_path):
    data = random.Random(0).randbytes(20 << 20)
    (tmp_path / "data").write_bytes(data)
    with (tmp_path / "data").open("rb") as file:
        for size in (0, 1, 9, 127, 128, 129, 256, 1000, (256 << 10) + 5, len(data) - 3):
            assert result_of("uint32_t", lib.slim_crc32, (file.fileno(), 3, size)) == zlib.crc32(data[3 : 3 + size])


def many_entries(path):
    entry = b"PK\1\2" + bytes(24) + struct.pack("<H", 1) + bytes(16) + b"x"
    directory = entry * 100_001
    path.write_bytes(directory + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, len(directory), 0, 0))


def huge_directory(path):
    with path.open("wb") as file:
        file.seek(1 << 30)
        file.write(b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, 1 << 30, 0, 0))


def bomb(path, megabytes, suffix):
    """Its entry that ends in suffix expands to zeros."""
    name = next(name for name in zipfile.ZipFile(basic.mlp.path).namelist() if name.endswith(suffix))
    rezip(basic.mlp.path, path, suffix, lambda data: None)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive, archive.open(name, "w") as entry:
        for _ in range(megabytes):
            entry.write(bytes(1 << 20))


def lying_bomb(path):
    bomb(path, 200, "wrapper.cpp")
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 200 << 20), struct.pack("<I", 1000)))


def deep_call_spec(path):
    nest = b'{"type": "builtins.list", "context": "null", "children_spec": ['
    rezip(
        basic.mlp.path,
        path,
        "wrapper.cpp",
        lambda text: text.replace(b'out_spec_ = R"([1, ', b'out_spec_ = R"([1, ' + nest * 100_000),
    )


HOSTILE = {
    "more than the limit of 100000 entries": many_entries,
    "directory is above the limit of 32 MiB": huge_directory,
    "would expand beyond the limit": lambda path: bomb(path, 300, ".so"),
    "wrapper.cpp is above the limit": lambda path: bomb(path, 130, "wrapper.cpp"),
    "wrapper.cpp is damaged": lying_bomb,
    "nested beyond the limit of 64": deep_call_spec,
    "another method than deflate": lambda path: rezip(basic.mlp.path, path, compression=zipfile.ZIP_BZIP2),
}


def test_limits_are_enforced_under_a_cap_on_memory_and_cpu_time(tmp_path):
    paths = [tmp_path / f"{index}.pt2" for index in range(len(HOSTILE))]
    for path, make in zip(paths, HOSTILE.values(), strict=True):
        make(path)
    code = """
        import resource
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in sys.argv[1:]:
            try:
                st.load(path)
            except st.FormatError as error:
                print(error)
    """
    for line, message in zip(run_python(code, *paths).splitlines(), HOSTILE, strict=True):
        assert message in line


def damaged(rng, data, near=()):
    """A few random edits, mostly close to one of the given marks."""
    data = bytearray(data)
    pieces = [
        b"",
        b"9" * 25,
        b"-",
        b"{",
        b"}",
        b"(",
        b")",
        b",",
        b'"',
        b"\n",
        b"\xff\xff\xff\x7f",
        b"\0",
        b"[]",
        b"null",
        b"s0",
    ]
    for _ in range(rng.randint(1, 3)):
        mark = data.find(rng.choice(near), rng.randrange(len(data))) if near else -1
        at = mark + rng.randrange(70) if mark >= 0 else rng.randrange(len(data))
        piece = rng.choice([*pieces, rng.randbytes(1), b"%d" % rng.randrange(99)])
        data[at : at + rng.choice([len(piece), len(piece), rng.randrange(9)])] = piece
    return bytes(data)


def read_all(path):
    """Everything that a load reads, without running code."""
    with Package(path) as package:
        parts = package.parts(package.choose(None))
        parts.manifest.text(), [str(rule.spec()) for rule in parts.manifest.inputs]
        if parts.separate:
            parts.separate.take("cpu", {})


def count_refusals(read, path, versions):
    refused = total = 0
    for version in versions:
        path.write_bytes(version)
        total += 1
        try:
            read(path)
        except st.SlimTensorError:
            refused += 1
    assert 0 < refused < total


@pytest.mark.parametrize(
    ("case", "suffix", "near"),
    [
        (packaging.pickled, None, [b"PK\1\2", b"PK\3\4", b"PK\5\6", b"PK\6"]),
        (
            basic.shapes,
            "wrapper.cpp",
            [b"assert_size", b"int64_t s", b"_spec_ =", b"_size[", b"_info_[", b"expected_d"],
        ),
        (packaging.pickled, "wrapper.cpp", [b"constants_info_[", b"children_spec"]),
        (packaging.custom, "wrapper.json", []),
        (packaging.custom, "wrapper_metadata.json", []),
        (packaging.pickled, "weights_config.json", []),
        (packaging.pickled, "data.pkl", []),
    ],
    ids=lambda value: getattr(value, "__name__", value if isinstance(value, str) else ""),
)
def test_fuzzed_packages_raise_only_our_errors(case, suffix, near, tmp_path):
    rng = random.Random(f"{suffix}")
    small = rezip(case.path, io.BytesIO(), ".so", lambda data: data[:64])

    def version():
        if suffix is None:
            return damaged(rng, small.getvalue(), near)
        if suffix == "data.pkl":
            inner = lambda data: rezip(io.BytesIO(data), io.BytesIO(), suffix, lambda old: damaged(rng, old)).getvalue()  # noqa: E731
            return rezip(small, io.BytesIO(), "weight_0", inner).getvalue()
        return rezip(small, io.BytesIO(), suffix, lambda data: damaged(rng, data, near)).getvalue()

    count_refusals(read_all, tmp_path / "m.pt2", (version() for _ in range(150 * FUZZ_SCALE)))


def test_fuzzed_safetensors_raise_only_our_errors(tmp_path):
    rng, path = random.Random(0), tmp_path / "w.safetensors"
    data = write_safetensors(path, {"a": np.ones((2, 3), np.float32), "b": np.ones(0, np.float32)}).read_bytes()
    assert json.loads(data[8:-24])["a"]["shape"] == [2, 3]
    count_refusals(safetensors.read, path, (damaged(rng, data) for _ in range(300 * FUZZ_SCALE)))


def test_zip64_and_a_comment(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)  # so that sizes, offsets and the end record take their wide form
    for compression in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED:
        path = rezip(basic.mlp.path, tmp_path / "wide.pt2", compression=compression)
        with zipfile.ZipFile(path, "a") as theirs:
            theirs.comment = b"a comment"
        assert b"PK\6\6" in path.read_bytes()[-200:]
        with path.open("rb") as file, zipfile.ZipFile(path) as theirs:
            ours = Archive(FileRange.of(file))
            assert {name: ours.read(name) for name in ours.names} == {n: theirs.read(n) for n in theirs.namelist()}
