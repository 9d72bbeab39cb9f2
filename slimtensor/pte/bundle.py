""".bpte files: a program with test cases."""

import os
from dataclasses import dataclass, field

from slimtensor._core import files
from slimtensor.errors import FormatError, UnsupportedError
from slimtensor.pte import flatbuffer, mapping
from slimtensor.pte.flatbuffer import I32, U8, U32, Bulk, Root, Table
from slimtensor.pte.program import PTEFile, read_pte
from slimtensor.pte.schema import Bool, Double, Int, ScalarType
from slimtensor.pte.segments import Serialized

_VERSION = 2


@dataclass
class Tensor(Table):
    scalar_type: ScalarType
    sizes: list[I32]
    data: Bulk
    dim_order: list[U8]


@dataclass
class Value(Table):
    val: Tensor | Int | Bool | Double


@dataclass
class BundledMethodTestCase(Table):
    inputs: list[Value]
    expected_outputs: list[Value]


@dataclass
class BundledMethodTestSuite(Table):
    method_name: str
    test_cases: list[BundledMethodTestCase]


@dataclass
class BundledProgram(Root):
    """A .bpte: a program with test cases."""

    version: U32 = _VERSION
    method_test_suites: list[BundledMethodTestSuite] = field(default_factory=list)
    program: Bulk = b""  # a whole .pte

    @staticmethod
    def open(path: str | os.PathLike[str]) -> "BundledProgram":
        """Read a .bpte."""
        return deserialize_bpte_binary(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a .bpte."""
        serialize_bpte_binary(self).save(path)

    def pte_file(self) -> PTEFile:
        """The program inside it."""
        try:
            return read_pte(mapping.as_bytes(self.program))
        except FormatError as error:
            raise FormatError(f"in the bundled program, {error}") from None


def read_bpte(data: memoryview) -> BundledProgram:
    mapping.require_kind(data, ".bpte")
    bundle = flatbuffer.read(BundledProgram, data)
    if bundle.version > _VERSION:
        raise UnsupportedError(f"it has version {bundle.version}, and only those up to {_VERSION} are known")
    return bundle


def read_program(data: memoryview) -> PTEFile:
    """The program of a .pte or a .bpte."""
    return read_pte(data) if mapping.require_kind(data, ".pte", ".bpte") == ".pte" else read_bpte(data).pte_file()


def deserialize_bpte_binary(data: files.Source) -> BundledProgram:
    """Read bytes or map a path. The program and the tensors' data are views of it."""
    with files.naming("read", files.label_of(data)):
        return read_bpte(mapping.view_of(data))


def serialize_bpte_binary(bundle: BundledProgram) -> Serialized:
    """The bytes of a .bpte."""
    return Serialized(flatbuffer.write(bundle, b"BP08", {BundledProgram: 32})[0])
