#include "core/packed.h"

#include "core/pages.h"

namespace slim {

const std::byte* PackedCopies::get(const SlimTensor& weight, IntSpan format, size_t nbytes, const Fill& fill) {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.offset == weight.storage_offset() && entry.dtype == weight.dtype() && entry.sizes == weight.sizes() &&
        entry.strides == weight.strides() && std::ranges::equal(entry.format, format)) {
      return entry.packed->data();
    }
  }
  StorageRef packed = Storage::allocate(nbytes, weight.device());
  fill(packed->data());
  entries_.push_back({format, weight.sizes(), weight.strides(), weight.storage_offset(), weight.dtype(), packed});
  if (file_backed_) {
    drop_pages(weight.bytes(), weight.span_bytes());
  }
  return packed->data();
}

void PackedCopies::invalidate() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  file_backed_ = false;
}

SlimTensor as_constant(const SlimTensor& tensor, bool file_backed) {
  const Storage& source = *tensor.storage();
  StorageRef storage = Storage::wrap(source.data(), source.nbytes(), source.device());
  storage->set_packed_copies(std::make_unique<PackedCopies>(file_backed));
  storage->set_release([](void* kept) { delete static_cast<StorageRef*>(kept); }, new StorageRef(tensor.storage()));
  return {std::move(storage), tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.storage_offset()};
}

}  // namespace slim
