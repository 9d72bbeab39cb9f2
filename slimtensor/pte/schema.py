"""The tables of a .pte program, with the names that ExecuTorch's schema gives them. Field order is the format."""

from dataclasses import dataclass, field
from enum import IntEnum

from slimtensor.pte.flatbuffer import I8, I32, I64, U8, U32, U64, Bulk, Root, Table


class ScalarType(IntEnum):
    """The values are also the ABI's dtype codes."""

    BYTE = 0
    CHAR = 1
    SHORT = 2
    INT = 3
    LONG = 4
    HALF = 5
    FLOAT = 6
    DOUBLE = 7
    BOOL = 11
    QINT8 = 12
    QUINT8 = 13
    QINT32 = 14
    BFLOAT16 = 15
    QUINT4X2 = 16
    QUINT2X4 = 17
    BITS16 = 22
    FLOAT8E5M2 = 23
    FLOAT8E4M3FN = 24
    FLOAT8E5M2FNUZ = 25
    FLOAT8E4M3FNUZ = 26
    UINT16 = 27
    UINT32 = 28
    UINT64 = 29


class TensorShapeDynamism(IntEnum):
    STATIC = 0
    DYNAMIC_BOUND = 1  # the sizes are upper bounds
    DYNAMIC_UNBOUND = 2


class TensorDataLocation(IntEnum):
    SEGMENT = 0
    EXTERNAL = 1  # named data, under the tensor's fully qualified name


class DeviceType(IntEnum):
    CPU = 0
    CUDA = 1


class DataLocation(IntEnum):
    INLINE = 0
    SEGMENT = 1


# ---- Values


@dataclass
class AllocationDetails(Table):
    memory_id: U32 = 0
    memory_offset_low: U32 = 0
    memory_offset_high: U32 = 0

    @classmethod
    def at(cls, memory_id: int, offset: int) -> "AllocationDetails":
        return cls(memory_id, offset & 0xFFFFFFFF, offset >> 32)

    @property
    def memory_offset(self) -> int:
        return self.memory_offset_high << 32 | self.memory_offset_low


@dataclass
class ExtraTensorInfo(Table):
    mutable_data_segments_idx: U64 = 0
    fully_qualified_name: str | None = None
    location: TensorDataLocation = TensorDataLocation.SEGMENT
    device_type: DeviceType = DeviceType.CPU
    device_index: I8 = 0


@dataclass
class Tensor(Table):
    """A data_buffer_idx above 0 names a constant; with allocation_info, it names an initial value in mutable data."""

    scalar_type: ScalarType = ScalarType.BYTE
    storage_offset: I32 = 0
    sizes: list[I32] = field(default_factory=list)
    dim_order: list[U8] = field(default_factory=list)  # outermost first
    requires_grad: bool = False
    data_buffer_idx: U32 = 0
    allocation_info: AllocationDetails | None = None
    layout: I8 = 0
    shape_dynamism: TensorShapeDynamism = TensorShapeDynamism.STATIC
    extra_tensor_info: ExtraTensorInfo | None = None


@dataclass
class Null(Table):
    pass


@dataclass
class Int(Table):
    int_val: I64


@dataclass
class Bool(Table):
    bool_val: bool


@dataclass
class Double(Table):
    double_val: float


@dataclass
class String(Table):
    string_val: str


@dataclass
class IntList(Table):
    items: list[I64]  # indices of values


@dataclass
class DoubleList(Table):
    items: list[float]


@dataclass
class BoolList(Table):
    items: list[bool]


@dataclass
class TensorList(Table):
    items: list[I32]


@dataclass
class OptionalTensorList(Table):
    items: list[I32]  # -1 for None


@dataclass
class EValue(Table):
    val: (
        Null | Int | Bool | Double | Tensor | String | IntList | DoubleList | BoolList | TensorList | OptionalTensorList
    )


# ---- Instructions


@dataclass
class Operator(Table):
    name: str
    overload: str = ""

    def __str__(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name


@dataclass
class KernelCall(Table):
    op_index: I32
    args: list[I32]  # the operator's arguments, then its result


@dataclass
class DelegateScratch(Table):
    allocation: AllocationDetails | None
    size: U64


@dataclass
class DelegateCall(Table):
    delegate_index: I32
    args: list[I32]  # inputs, then outputs
    scratch: list[DelegateScratch] | None = None


@dataclass
class MoveCall(Table):
    move_from: I32
    move_to: I32


@dataclass
class JumpFalseCall(Table):
    cond_value_index: I32
    destination_instruction: I32


@dataclass
class FreeCall(Table):
    value_index: I32


@dataclass
class Instruction(Table):
    instr_args: KernelCall | DelegateCall | MoveCall | JumpFalseCall | FreeCall


@dataclass
class Frame(Table):
    filename: str
    lineno: I32
    name: str
    context: str


@dataclass
class FrameList(Table):
    items: list[Frame]


@dataclass
class Chain(Table):
    inputs: list[I32]
    outputs: list[I32]
    instructions: list[Instruction]
    stacktrace: list[FrameList] | None = None


# ---- Methods


@dataclass
class BackendDelegateDataReference(Table):
    location: DataLocation
    index: U32


@dataclass
class CompileSpec(Table):
    key: str
    value: bytes


@dataclass
class BackendDelegate(Table):
    id: str
    processed: BackendDelegateDataReference
    compile_specs: list[CompileSpec]

    def spec(self, key: str) -> str | None:
        return next((spec.value.decode(errors="replace") for spec in self.compile_specs if spec.key == key), None)


@dataclass
class ContainerMetadata(Table):
    encoded_inp_str: str
    encoded_out_str: str


@dataclass
class NonConstBufferDevice(Table):
    buffer_idx: I32 = 0
    device_type: DeviceType = DeviceType.CPU
    device_index: I8 = 0


@dataclass
class ExecutionPlan(Table):
    name: str
    container_meta_type: ContainerMetadata | None
    values: list[EValue]
    inputs: list[I32]
    outputs: list[I32]
    chains: list[Chain]
    operators: list[Operator]
    delegates: list[BackendDelegate]
    non_const_buffer_sizes: list[I64]  # by memory_id; the first is not a buffer
    non_const_buffer_device: list[NonConstBufferDevice] | None = None  # only those that are not on the CPU


# ---- The program


@dataclass
class Buffer(Table):
    storage: Bulk


@dataclass
class BackendDelegateInlineData(Table):
    data: Bulk


@dataclass
class DataSegment(Table):
    offset: U64
    size: U64


@dataclass
class SubsegmentOffsets(Table):
    segment_index: U32
    offsets: list[U64]


@dataclass
class NamedData(Table):
    key: str
    segment_index: U32


@dataclass
class Program(Root):
    """In a PTEFile, all data is inline: the last four fields say where a file keeps it, and are empty."""

    version: U32 = 0
    execution_plan: list[ExecutionPlan] = field(default_factory=list)
    constant_buffer: list[Buffer] = field(default_factory=list)
    backend_delegate_data: list[BackendDelegateInlineData] = field(default_factory=list)
    segments: list[DataSegment] = field(default_factory=list)
    constant_segment: SubsegmentOffsets | None = None
    mutable_data_segments: list[SubsegmentOffsets] | None = None
    named_data: list[NamedData] | None = None
