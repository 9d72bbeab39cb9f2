// SlimTensor: a strided view of a Storage.
#pragma once

#include "core/dtype.h"
#include "core/layout.h"
#include "core/storage.h"

namespace slim {

// Copying a SlimTensor shares its storage. `const` protects the view, not the elements.
// Every defined tensor lies within its storage and has no negative size or stride.
class SlimTensor {
 public:
  SlimTensor() = default;  // undefined: it has no storage
  // A view of `storage`, checked against its size. `offset` is in elements.
  SlimTensor(StorageRef storage, DType dtype, IntSpan sizes, IntSpan strides, int64_t offset);
  // A copy of `other`, given a new reference to its storage.
  SlimTensor(StorageRef&& storage, const SlimTensor& other, Dims::Unspilled tag) noexcept
      : storage_(std::move(storage)),
        sizes_(other.sizes_, tag),
        strides_(other.strides_, tag),
        offset_(other.offset_),
        extent_(other.extent_),
        dtype_(other.dtype_),
        is_number_(other.is_number_) {}

  // Whether it is on the CPU, and owns nothing but its reference to a storage.
  bool is_plain() const { return defined() && device().is_cpu() && !sizes_.spilled() && !strides_.spilled(); }
  StorageRef take_storage() && { return std::move(storage_); }

  bool defined() const { return static_cast<bool>(storage_); }
  const StorageRef& storage() const { return storage_; }
  Device device() const { return storage_->device(); }
  DType dtype() const { return dtype_; }
  int64_t item_size() const { return slim::item_size(dtype_); }
  int64_t dim() const { return static_cast<int64_t>(sizes_.size()); }
  const Dims& sizes() const { return sizes_; }
  const Dims& strides() const { return strides_; }
  // `d` is not checked; it counts from the end when negative.
  int64_t size(int64_t d) const { return sizes_[d < 0 ? d + dim() : d]; }
  int64_t stride(int64_t d) const { return strides_[d < 0 ? d + dim() : d]; }
  int64_t storage_offset() const { return offset_; }
  int64_t numel() const { return extent_.numel; }
  // Bytes from the first element to just past the last.
  size_t span_bytes() const { return static_cast<size_t>(extent_.span * item_size()); }
  bool is_contiguous() const { return slim::is_contiguous(sizes_, strides_); }
  bool is_dense() const { return slim::is_dense(sizes_, strides_); }

  // Whether it stands for a Scalar. No view or copy of its elements does.
  bool is_number() const { return is_number_; }
  void mark_as_number() { is_number_ = true; }

  // The address of the first element; null if there is none.
  std::byte* bytes() const { return numel() == 0 ? nullptr : storage_->data() + offset_ * item_size(); }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(bytes());
  }

 private:
  friend SlimTensor empty_strided(IntSpan, IntSpan, DType, Device, DeviceAllocator&);
  friend SlimTensor from_blob(void*, IntSpan, IntSpan, int64_t, DType, Device);
  // Checks the view and leaves the storage to the caller, who sizes it with bytes_needed().
  SlimTensor(DType dtype, IntSpan sizes, IntSpan strides, int64_t offset);
  size_t bytes_needed() const;

  StorageRef storage_;
  Dims sizes_, strides_;
  int64_t offset_ = 0;
  Extent extent_{0, 0};
  DType dtype_ = DType::Float32;
  bool is_number_ = false;
};

// As "float32[2, 3]".
std::string to_text(const SlimTensor& tensor);

// Owning tensors with uninitialised elements.
SlimTensor empty_strided(IntSpan sizes, IntSpan strides, DType dtype, Device device, DeviceAllocator& allocator);
inline SlimTensor empty_strided(IntSpan sizes, IntSpan strides, DType dtype, Device device) {
  return empty_strided(sizes, strides, dtype, device, allocator_for(device.type));
}
inline SlimTensor empty(const Dims& sizes, DType dtype, Device device = kCpu) {
  return empty_strided(sizes, contiguous_strides(sizes), dtype, device);
}

// A non-owning tensor whose storage starts at `data` and ends with the view's last element.
SlimTensor from_blob(void* data, IntSpan sizes, IntSpan strides, int64_t offset, DType dtype, Device device);

// Whether the bytes that the two tensors span intersect.
bool may_overlap(const SlimTensor& a, const SlimTensor& b);

// Checks that `tensor` can be an operator's output: it is not read-only, and not expanded.
void require_writable(const SlimTensor& tensor);

}  // namespace slim
