#include "core/tensor.h"

#include "core/write_watch.h"

namespace slim {

SlimTensor::SlimTensor(DType dtype, IntSpan sizes, IntSpan strides, int64_t offset)
    : sizes_(sizes), strides_(strides), offset_(offset), extent_(checked_extent(sizes, strides)), dtype_(dtype) {
  require(offset >= 0, "negative storage offset ", offset);
}

[[gnu::flatten]] SlimTensor::SlimTensor(StorageRef storage, DType dtype, IntSpan sizes, IntSpan strides, int64_t offset)
    : SlimTensor(dtype, sizes, strides, offset) {
  const size_t needed = bytes_needed();
  const size_t available = storage->nbytes();
  require(needed <= available, "a view of ", dtype, sizes, " with strides ", strides, " at offset ", offset, " needs ",
          needed, " bytes, but its storage has ", available);
  storage_ = std::move(storage);
}

size_t SlimTensor::bytes_needed() const {
  if (numel() == 0) {
    return 0;
  }
  int64_t nbytes = 0;
  const bool overflow =
      __builtin_add_overflow(offset_, extent_.span, &nbytes) || __builtin_mul_overflow(nbytes, item_size(), &nbytes);
  require(!overflow, "the bytes of ", dtype_, sizes_, " with strides ", strides_, " at offset ", offset_,
          " overflow 64 bits");
  return static_cast<size_t>(nbytes);
}

std::string to_text(const SlimTensor& tensor) {
  return tensor.defined() ? concat(tensor.dtype(), tensor.sizes()) : "an undefined tensor";
}

[[gnu::flatten]] SlimTensor empty_strided(IntSpan sizes, IntSpan strides, DType dtype, Device device,
                                          DeviceAllocator& allocator) {
  SlimTensor tensor(dtype, sizes, strides, 0);
  tensor.storage_ = Storage::allocate(tensor.bytes_needed(), device, allocator);
  return tensor;
}

[[gnu::flatten]] SlimTensor from_blob(void* data, IntSpan sizes, IntSpan strides, int64_t offset, DType dtype,
                                      Device device) {
  SlimTensor tensor(dtype, sizes, strides, offset);
  require(data != nullptr || tensor.numel() == 0, "the data pointer of ", dtype, sizes, " is null");
  tensor.storage_ = Storage::wrap(data, tensor.bytes_needed(), device);
  return tensor;
}

bool may_overlap(const SlimTensor& a, const SlimTensor& b) {
  return a.device() == b.device() && a.bytes() < b.bytes() + b.span_bytes() && b.bytes() < a.bytes() + a.span_bytes();
}

void require_writable(const SlimTensor& tensor) {
  WriteWatch::note_write(&tensor);
  require(!tensor.storage()->read_only(), "the destination ", tensor, " is read-only");
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    require(tensor.size(d) <= 1 || tensor.stride(d) != 0 || tensor.numel() == 0, "the destination ", tensor,
            " has strides ", tensor.strides(), ", so several of its elements share one address");
  }
}

}  // namespace slim
