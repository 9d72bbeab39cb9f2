#include "core/packed.h"

#include "core/blocked.h"
#include "core/copy.h"
#include "core/pages.h"

namespace slim {
namespace {

// A weight that is sliced by a dynamic size has a new view in every call. Its copies stop at these bounds.
constexpr size_t kMostCopies = 1024;
constexpr size_t kMostTimesItsSize = 3;
constexpr size_t kRoomForPadding = size_t{256} << 10;

constexpr size_t kMostScalings = 8;  // several layers may share a weight, each with a batch norm of its own

constexpr size_t kSmallBytes = size_t{32} << 10;  // held twice without harm
constexpr int kUsesAfterReadInPlace = 64;

}  // namespace

bool PackedCopies::Entry::views(const SlimTensor& weight) const {
  return offset == weight.storage_offset() && dtype == weight.dtype() && sizes == weight.sizes() &&
         strides == weight.strides();
}

int64_t PackedCopies::next_version() {
  static constinit std::atomic<int64_t> last{0};
  return ++last;
}

StorageRef PackedCopies::kept(const SlimTensor& weight, IntSpan format) const {
  for (const Entry& entry : entries_) {
    if (entry.views(weight) && std::ranges::equal(entry.format, format)) {
      return entry.packed;
    }
  }
  return {};
}

bool PackedCopies::has_room(const SlimTensor& weight, size_t nbytes) const {
  for (const Entry& entry : entries_) {
    nbytes += entry.packed->nbytes();
  }
  return entries_.size() < kMostCopies && nbytes <= kMostTimesItsSize * weight.storage()->nbytes() + kRoomForPadding;
}

StorageRef PackedCopies::get(const SlimTensor& weight, IntSpan format, size_t nbytes, const Fill& fill, bool constant) {
  const std::scoped_lock lock(mutex_);
  if (StorageRef found = kept(weight, format)) {
    return found;
  }
  require(!alone_, "the weight ", weight, " is stored only in a form that this use cannot read");
  StorageRef packed = Storage::allocate(nbytes, weight.device());
  fill(packed->data());
  if (constant) {
    packed->set_packed_copies(std::make_unique<PackedCopies>(false));
  }
  if (has_room(weight, nbytes)) {
    entries_.push_back({format, weight.sizes(), weight.strides(), weight.storage_offset(), weight.dtype(), packed});
    if (file_backed_) {
      drop_pages(weight.bytes(), weight.span_bytes());
    }
  }
  return packed;
}

SlimTensor PackedCopies::scaled(const SlimTensor& weight, const SlimTensor& scales) {
  const std::scoped_lock lock(mutex_);
  for (const SlimTensor& each : scaled_) {
    if (each.bytes() == weight.bytes() && each.sizes() == weight.sizes() && each.strides() == weight.strides() &&
        std::memcmp(each.storage()->blocked_layout()->scales.bytes(), scales.bytes(), scales.span_bytes()) == 0) {
      return each;
    }
  }
  if (scaled_.size() == kMostScalings) {
    scaled_.erase(scaled_.begin());
  }
  const SlimTensor product = from_blob(weight.bytes(), weight.sizes(), weight.strides(), 0, weight.dtype(), kCpu);
  product.storage()->set_packed_copies(std::make_unique<PackedCopies>(file_backed_, precision_, name_));
  mark_scaled(product, weight, clone(scales));
  copies_of(product).alone_ = alone_;
  return scaled_.emplace_back(product);
}

void PackedCopies::forget_scaled() {
  const std::scoped_lock lock(mutex_);
  scaled_.clear();
}

void PackedCopies::adopt(const SlimTensor& weight, IntSpan format, StorageRef packed, bool alone) {
  const std::scoped_lock lock(mutex_);
  entries_.push_back(
      {format, weight.sizes(), weight.strides(), weight.storage_offset(), weight.dtype(), std::move(packed)});
  alone_ = alone;
}

StorageRef PackedCopies::find(const SlimTensor& weight, IntSpan format) {
  const std::scoped_lock lock(mutex_);
  return kept(weight, format);
}

bool PackedCopies::repays(const SlimTensor& weight, size_t nbytes, bool cheap) {
  const std::scoped_lock lock(mutex_);
  // A copy of a file's pages takes their place, so it costs no memory.
  const bool at_once = file_backed_ ? cheap : weight.span_bytes() <= kSmallBytes;
  if (uses_to_wait_ > 0 && !at_once) {
    --uses_to_wait_;
    return false;
  }
  return has_room(weight, nbytes);
}

void PackedCopies::read_in_place(const SlimTensor& weight) {
  if (weight.span_bytes() <= kSmallBytes) {
    return;
  }
  const std::scoped_lock lock(mutex_);
  const bool dropped = std::erase_if(entries_, [&](const Entry& entry) { return entry.views(weight); }) != 0;
  if (dropped) {
    allocator_for(weight.device().type).empty_cache();
  }
  if (dropped || !file_backed_) {
    uses_to_wait_ = kUsesAfterReadInPlace;
  }
}

void PackedCopies::forget() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
  scaled_.clear();
  file_backed_ = alone_ = false;
  version_ = next_version();
}

SlimTensor as_constant(const SlimTensor& tensor, Precision precision, std::string name) {
  if (is_constant(tensor) && (copies_of(tensor).precision() == precision || is_blocked(tensor))) {
    return tensor;
  }
  StorageRef storage = share(tensor.storage(), tensor.storage()->data(), tensor.storage()->nbytes());
  storage->set_packed_copies(std::make_unique<PackedCopies>(false, precision, std::move(name)));
  return {std::move(storage), tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.storage_offset()};
}

SlimTensor kept_copy(const SlimTensor& weight, IntSpan dense_strides, DType dtype) {
  if (!is_constant(weight)) {
    return copy_as(weight, dense_strides, dtype, weight.device());
  }
  const auto fill = [&](std::byte* bytes) {
    copy(from_blob(bytes, weight.sizes(), dense_strides, 0, dtype, weight.device()), weight);
  };
  Dims format = dense_strides;
  format.insert(0, -1 - static_cast<int64_t>(dtype));
  return {copies_of(weight).get(weight, format, weight.numel() * item_size(dtype), std::cref(fill)), dtype,
          weight.sizes(), dense_strides, 0};
}

}  // namespace slim
