"""ExecuTorch's .pte, .ptd and .bpte files, with no ExecuTorch. The program's tables are in slimtensor.pte.schema."""

from slimtensor.pte import schema
from slimtensor.pte.buffers import DeviceMemoryBuffer, FreeableBuffer
from slimtensor.pte.bundle import BundledProgram, deserialize_bpte_binary, serialize_bpte_binary
from slimtensor.pte.loading import load_methods
from slimtensor.pte.metadata import FileInfo, MethodMeta, describe, method_meta
from slimtensor.pte.named_data import NamedDataMap
from slimtensor.pte.placement import place
from slimtensor.pte.program import PTEFile, deserialize_pte_binary, serialize_pte_binary
from slimtensor.pte.ptd import DataEntry, PTDFile, TensorLayout, deserialize_ptd_binary, serialize_ptd_binary
from slimtensor.pte.segments import Serialized
from slimtensor.pte.tensors import TensorInfo
from slimtensor.pte.verify import BundleReport, verify_bundle

__all__ = [
    "BundleReport",
    "BundledProgram",
    "DataEntry",
    "DeviceMemoryBuffer",
    "FileInfo",
    "FreeableBuffer",
    "MethodMeta",
    "NamedDataMap",
    "PTDFile",
    "PTEFile",
    "Serialized",
    "TensorInfo",
    "TensorLayout",
    "describe",
    "deserialize_bpte_binary",
    "deserialize_ptd_binary",
    "deserialize_pte_binary",
    "load_methods",
    "method_meta",
    "place",
    "schema",
    "serialize_bpte_binary",
    "serialize_ptd_binary",
    "serialize_pte_binary",
    "verify_bundle",
]
