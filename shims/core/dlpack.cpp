#include "core/dlpack.h"

#include "core/handle.h"

namespace slim::dlpack {
namespace {

struct ElementType {
  uint8_t code, bits;
  uint16_t lanes = 1;
  bool operator==(const ElementType&) const = default;
};

struct Description {
  void* data;
  int32_t device_type, device_index, dim;
  ElementType type;
  const int64_t* sizes;
  const int64_t* strides;
  uint64_t byte_offset;
};

struct Unversioned {
  Description tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Description tensor;
};
static_assert(sizeof(Unversioned) == 64 && sizeof(Versioned) == 80);

constexpr uint64_t kReadOnly = 1, kCopied = 2;
constexpr int32_t kHost = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13;

ElementType element_type(DType dtype) {
  const auto bits = static_cast<uint8_t>(8 * item_size(dtype));
  switch (dtype) {
    case DType::UInt8:
    case DType::UInt16:
    case DType::UInt32:
    case DType::UInt64:
      return {1, bits};
    case DType::BFloat16:
      return {4, bits};
    case DType::Bool:
      return {6, bits};
    case DType::Float8E4M3Fn:
      return {10, bits};
    case DType::Float8E4M3Fnuz:
      return {11, bits};
    case DType::Float8E5M2:
      return {12, bits};
    case DType::Float8E5M2Fnuz:
      return {13, bits};
    case DType::Float8E8M0Fnu:
      return {14, bits};
    case DType::Float4Pair:
      return {17, 4, 2};
    default:
      const DTypeKind kind = kind_of(dtype);
      return {static_cast<uint8_t>(kind == DTypeKind::Integer ? 0 : kind == DTypeKind::Float ? 2 : 5), bits};
  }
}

DType dtype_of(ElementType type) {
  for (int32_t code = 0; code < std::ssize(kDTypeInfo); ++code) {
    if (is_dtype_code(code) && element_type(static_cast<DType>(code)) == type) {
      return static_cast<DType>(code);
    }
  }
  fail(ErrorKind::Input, "no dtype matches DLPack's type code ", type.code, " with ", type.bits, " bits and ",
       type.lanes, " lanes");
}

Device device_of(const Description& tensor) {
  if (tensor.device_type == kHost || tensor.device_type == kCudaHost) {
    return kCpu;
  }
  if (tensor.device_type != kCuda && tensor.device_type != kCudaManaged) {
    fail(ErrorKind::Device, "the array is on DLPack's device type ", tensor.device_type, ", which is not cpu or cuda");
  }
  return device_from_codes(static_cast<int32_t>(DeviceType::CUDA), tensor.device_index);
}

// The context is a handle, so that an export counts as a live tensor.
template <class Managed>
Managed* make_managed(const SlimTensor& source) {
  OwnedHandle handle(new_handle(source));
  const SlimTensor& tensor = handle->tensor;
  const bool host = tensor.device().is_cpu();
  auto* managed = new Managed{};
  managed->tensor = {tensor.bytes(),
                     host ? kHost : kCuda,
                     host ? 0 : tensor.device().index,
                     static_cast<int32_t>(tensor.dim()),
                     element_type(tensor.dtype()),
                     tensor.sizes().data(),
                     tensor.strides().data(),
                     0};
  managed->context = handle.release();
  managed->deleter = [](Managed* self) {
    delete_handle(static_cast<AtenTensorHandle>(self->context));
    delete self;
  };
  return managed;
}

template <class Managed>
void delete_managed(void* address) {
  auto* managed = static_cast<Managed*>(address);
  if (managed != nullptr && managed->deleter != nullptr) {
    managed->deleter(managed);
  }
}

SlimTensor view_of(const Description& tensor) {
  require(tensor.dim >= 0 && (tensor.dim == 0 || tensor.sizes != nullptr), "the DLPack tensor has no valid shape");
  const Dims sizes = IntSpan(tensor.sizes, tensor.dim);
  const Dims strides =
      tensor.strides != nullptr ? Dims(IntSpan(tensor.strides, tensor.dim)) : contiguous_strides(sizes);
  return from_blob(static_cast<std::byte*>(tensor.data) + tensor.byte_offset, sizes, strides, 0, dtype_of(tensor.type),
                   device_of(tensor));
}

}  // namespace

void* export_tensor(const SlimTensor& tensor, bool versioned, bool copied) {
  const bool read_only = tensor.storage()->read_only();
  if (!versioned) {
    require(!read_only, "DLPack before version 1.0 cannot mark a tensor as read-only");
    return make_managed<Unversioned>(tensor);
  }
  auto* managed = make_managed<Versioned>(tensor);
  managed->major = managed->minor = 1;
  managed->flags = (read_only ? kReadOnly : 0) | (copied ? kCopied : 0);
  return managed;
}

SlimTensor view(void* managed, bool versioned) {
  require(managed != nullptr, "the DLPack tensor is null");
  if (!versioned) {
    return view_of(static_cast<Unversioned*>(managed)->tensor);
  }
  const auto& source = *static_cast<Versioned*>(managed);
  if (source.major != 1) {
    fail(ErrorKind::Unsupported, "DLPack version ", source.major, " is not supported");
  }
  SlimTensor tensor = view_of(source.tensor);
  if ((source.flags & kReadOnly) != 0) {
    tensor.storage()->set_read_only();
  }
  return tensor;
}

Storage::Release deleter(bool versioned) { return versioned ? delete_managed<Versioned> : delete_managed<Unversioned>; }

}  // namespace slim::dlpack
