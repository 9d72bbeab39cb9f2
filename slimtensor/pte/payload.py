"""What an AOTI delegate's data says: the keys of its library and weights, in each of the four formats."""

import re
import struct
from typing import Any, NamedTuple

from slimtensor.errors import FormatError, UnsupportedError
from slimtensor.pte import mapping, schema
from slimtensor.pte.program import PTEFile

CUDA_BACKEND = "CudaBackend"
_FAMILY = b"ETCUDAFQN"
_TWO_KEYS = re.compile(rb"[^\n]*_so_blob\n[^\n]*_weights_blob")


class Variant(NamedTuple):
    key: str  # of a library
    sm: int = 0  # the GPU that it was compiled for, as in sm_80; 0 if that is not recorded
    ptx: int = 0  # the oldest GPU for which it also has PTX; 0 if it has none
    fallback_only: bool = False


class WeightEntry(NamedTuple):
    name: str
    key: str  # of its storage
    nbytes: int
    dtype: int
    device_type: int
    offset: int  # in elements
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


class Payload(NamedTuple):
    variants: list[Variant]
    blob_key: str | None  # the older formats have one blob of weights, and the newer have entries
    weights: list[WeightEntry]

    def weight_keys(self) -> list[str]:
        return [entry.key for entry in self.weights] if self.blob_key is None else [self.blob_key]

    def library_for(self, sm: int) -> str:
        """Machine code runs on later GPUs of its generation, and PTX on all later ones."""
        native = [v for v in self.variants if not v.fallback_only and v.sm // 10 == sm // 10 and v.sm <= sm]
        usable = native or [v for v in self.variants if v.sm == 0 or 0 < v.ptx <= sm]
        if not usable:
            targets = ", ".join(f"sm_{variant.sm}" for variant in self.variants)
            raise UnsupportedError(f"it was compiled for {targets}, and the GPU is sm_{sm}")
        return max(usable, key=lambda variant: variant.sm if native else variant.ptx).key


class _Cursor:
    def __init__(self, data: memoryview, at: int) -> None:
        self.data, self.at = data, at

    def take(self, layout: str) -> tuple[Any, ...]:
        start, self.at = self.at, self.at + struct.calcsize("<" + layout)
        if self.at > len(self.data):
            raise FormatError(f"its data ends at byte {len(self.data)}, inside the field at byte {start}")
        return struct.unpack_from("<" + layout, self.data, start)

    def count(self) -> int:
        return int(self.take("I")[0])

    def string(self) -> str:
        return _text(self.take(f"{self.count()}s")[0])

    def variant(self) -> Variant:
        sm, ptx, flags = self.take("3I")
        return Variant(self.string(), sm, ptx, bool(flags & 1))

    def weight(self) -> WeightEntry:
        name, key = self.string(), self.string()
        nbytes, dtype, device_type, offset, rank = self.take("QiiqI")
        return WeightEntry(name, key, nbytes, dtype, device_type, offset, self.take(f"{rank}q"), self.take(f"{rank}q"))


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise FormatError("its data has a key that is not UTF-8") from None


def parse(data: memoryview, method: str) -> Payload:
    if not data:
        return Payload([Variant(f"{method}_so_blob")], f"{method}_weights_blob", [])
    if data[: len(_FAMILY)] != _FAMILY:
        library, newline, blob = _text(bytes(data)).partition("\n")
        if not newline:
            raise FormatError("its data is in none of the known formats")
        return Payload([Variant(library)], blob, [])
    cursor = _Cursor(data, len(_FAMILY))
    (version,) = cursor.take("c")
    if version not in (b"3", b"0"):
        raise UnsupportedError(f"its data has the unknown format {_FAMILY + version!r}")
    variants = [Variant(cursor.string())] if version == b"3" else [cursor.variant() for _ in range(cursor.count())]
    weights = [cursor.weight() for _ in range(cursor.count())]
    if not variants or cursor.at != len(data):
        raise FormatError(f"its data names no library, or goes on after its end at byte {cursor.at}")
    return Payload(variants, None, weights)


def data_of(pte_file: PTEFile, delegate: schema.BackendDelegate) -> memoryview:
    return mapping.as_bytes(pte_file.program.backend_delegate_data[delegate.processed.index].data)


def payload_of(pte_file: PTEFile, plan: schema.ExecutionPlan, delegate: schema.BackendDelegate) -> Payload | None:
    """None for a delegate that is not AOTI's for CUDA or the CPU. CPU backends have no fixed name."""
    data, method = data_of(pte_file, delegate), delegate.spec("method_name")
    if delegate.id != CUDA_BACKEND:
        packaged = not data or data[: len(_FAMILY)] == _FAMILY or _TWO_KEYS.fullmatch(data)
        if method is None or not packaged or delegate.id == "MetalBackend":
            return None
    try:
        return parse(data, plan.name if method is None else method)
    except (FormatError, UnsupportedError) as error:
        raise type(error)(f"the {delegate.id} delegate of {plan.name!r}: {error}") from None


def target_of(delegate: schema.BackendDelegate) -> str:
    target = delegate.spec("target_device") or ("cuda" if delegate.id == CUDA_BACKEND else "cpu")
    return {"cuda": "cuda:0", "cpu:0": "cpu"}.get(target, target)
