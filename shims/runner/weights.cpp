#include "runner/weights.h"

#include "core/blocked.h"
#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "slimtensor/model.h"

namespace slim::runner {
namespace {

// Reading a smaller one would keep the pages of its large neighbours mapped, after those are packed.
constexpr size_t kLeastMappedWeight = size_t{32} << 10;
constexpr size_t kAlignment = 64;
constexpr size_t kMostNamed = 12;

SlimTensor bytes_at(const std::byte* data, size_t nbytes, Device device) {
  return from_blob(const_cast<std::byte*>(data), Dims{static_cast<int64_t>(nbytes)}, Dims{1}, 0, DType::UInt8, device);
}

// From its first element to its last, with any gaps.
SlimTensor span_of(const SlimTensor& tensor) {
  return {tensor.storage(), DType::UInt8, Dims{static_cast<int64_t>(tensor.span_bytes())}, Dims{1},
          tensor.numel() != 0 ? tensor.storage_offset() * tensor.item_size() : 0};
}

SlimTensor viewed_as(StorageRef storage, const SlimTensor& like, int64_t offset) {
  return {std::move(storage), like.dtype(), like.sizes(), like.strides(), offset};
}

bool is_zero(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == std::byte{0} && memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace

std::string some_of(const std::vector<std::string>& names) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) {
    text += concat(i == 0 ? "'" : ", '", names[i], "'");
  }
  return names.empty()               ? "none"
         : names.size() > kMostNamed ? concat(text, " and ", names.size() - kMostNamed, " more")
                                     : text;
}

void take_stored(Weight& weight, const StoredWeight& stored, const StorageRef& source, Precision precision) {
  const SlimTensor& asked = stored.asked->tensor;
  auto* data = const_cast<std::byte*>(stored.bytes.data());
  const size_t nbytes = stored.bytes.size();
  const bool mapped = data >= source->data() && data + nbytes <= source->data() + source->nbytes();
  weight.stored_at = mapped ? data - source->data() : -1;
  weight.file_backed = mapped && asked.device().is_cpu() && !weight.written && source->nbytes() >= SLIM_LEAST_TO_MAP &&
                       nbytes >= kLeastMappedWeight && reinterpret_cast<uintptr_t>(data) % kAlignment == 0;
  StorageRef storage = weight.file_backed ? share(source, data, nbytes) : Storage::allocate(nbytes, asked.device());
  weight.tensor = viewed_as(storage, asked, asked.storage_offset());
  if (weight.written && !is_zero(stored.bytes)) {
    weight.initial = viewed_as(clone(bytes_at(data, nbytes, kCpu)).storage(), asked, asked.storage_offset());
  }
  if (!weight.file_backed) {
    copy({storage, DType::UInt8, Dims{static_cast<int64_t>(nbytes)}, Dims{1}, 0}, bytes_at(data, nbytes, kCpu));
    if (mapped) {
      drop_pages(data, nbytes);
    }
  }
  if (is_blocked(asked)) {
    adopt_blocked_layout(*storage, *asked.storage(), weight.file_backed);
  }
  if (!weight.written) {
    storage->set_packed_copies(std::make_unique<PackedCopies>(weight.file_backed, precision, weight.original_name));
  }
}

std::shared_ptr<FileWatch> take_mapped(Weight& weight, const SlimTensor& given, const SlimTensor& like,
                                       Precision precision) {
  std::shared_ptr<FileWatch> file = FileWatch::covering(given.bytes());
  if (!file || weight.written || !like.device().is_cpu() || is_blocked(like) || given.dtype() != like.dtype() ||
      given.sizes() != like.sizes() || !same_layout(like.sizes(), given.strides(), like.strides()) ||
      reinterpret_cast<uintptr_t>(given.bytes()) % given.item_size() != 0) {
    return nullptr;
  }
  const StorageRef storage = share(file->mapping(), given.bytes(), given.span_bytes());
  storage->set_packed_copies(std::make_unique<PackedCopies>(true, precision, weight.original_name));
  weight.tensor = viewed_as(storage, like, 0);
  weight.file_backed = true;
  return file;
}

void take_given(Weight& weight, const NamedTensor& given, Device device, Precision precision) {
  const SlimTensor& tensor = given.tensor;
  require(tensor.device().is_cpu() || tensor.device() == device, "the weight '", given.name, "' is on ",
          tensor.device(), ", and the model on ", device);
  weight.tensor = tensor.storage()->read_only() ? clone_preserve_strides(tensor) : tensor;
  if (!weight.written) {
    weight.tensor = as_constant(weight.tensor, precision, weight.original_name);
  } else if (given.initial.defined()) {
    weight.initial = given.initial;
  } else {
    keep_initial(weight);
  }
}

void keep_initial(Weight& weight) {
  const SlimTensor bytes = span_of(weight.tensor);
  const SlimTensor host = copy_as(bytes, Dims{1}, DType::UInt8, kCpu);
  weight.initial =
      is_zero({host.bytes(), host.span_bytes()}) ? SlimTensor() : viewed_as(host.storage(), weight.tensor, 0);
}

void copy_state(std::span<std::vector<Weight>> models) {
  std::vector<SlimTensor*> state;
  for (std::vector<Weight>& weights : models) {
    for (Weight& weight : weights) {
      if (weight.written && weight.tensor.numel() != 0) {
        state.push_back(&weight.tensor);
      }
    }
  }
  // Host and GPU addresses never coincide, so a run of overlapping tensors is on one device.
  std::ranges::sort(state, {}, &SlimTensor::bytes);
  for (auto first = state.begin(), last = first; first != state.end(); first = last) {
    std::byte* start = (*first)->bytes();
    std::byte* end = start + 1;
    for (; last != state.end() && (*last)->bytes() < end; ++last) {
      end = std::max(end, (*last)->bytes() + (*last)->span_bytes());
    }
    // The copy is aligned as the original was, for kernels assume that of each weight.
    const size_t skip = reinterpret_cast<uintptr_t>(start) % kAlignment;
    const Device device = (*first)->device();
    const StorageRef whole = Storage::allocate(skip + (end - start), device);
    copy({whole, DType::UInt8, Dims{end - start}, Dims{1}, static_cast<int64_t>(skip)},
         bytes_at(start, end - start, device));
    for (SlimTensor* tensor : std::span(first, last)) {
      *tensor =
          viewed_as(share(whole, whole->data() + skip + (tensor->bytes() - start), tensor->span_bytes()), *tensor, 0);
    }
  }
}

Update::Update(const Weight& weight, const SlimTensor& given) : target(weight.tensor) {
  if (!given.defined()) {
    return;
  }
  require(given.dtype() == target.dtype() && given.sizes() == target.sizes(), "the weight '", weight.original_name,
          "' is ", target, ", got ", given);
  values = empty_strided(target.sizes(), target.strides(), target.dtype(), target.device());
  copy(without_broadcasts(values, target.strides()), without_broadcasts(given, target.strides()));
}

Extents::Extents(std::span<const SlimTensor> tensors) {
  for (const SlimTensor& tensor : tensors) {
    if (tensor.numel() != 0) {
      spans_.emplace_back(tensor.bytes(), tensor.bytes() + tensor.span_bytes());
    }
  }
  std::ranges::sort(spans_);
  for (size_t i = 1; i < spans_.size(); ++i) {
    spans_[i].second = std::max(spans_[i].second, spans_[i - 1].second);
  }
}

bool Extents::overlap(const SlimTensor& tensor) const {
  const auto after = std::ranges::partition_point(
      spans_, [&](const auto& span) { return span.first < tensor.bytes() + tensor.span_bytes(); });
  return tensor.numel() != 0 && after != spans_.begin() && std::prev(after)->second > tensor.bytes();
}

void Update::write() const {
  if (is_constant(target) && copies_of(target).file_backed() && target.numel() != 0) {
    take_from_file(target.storage()->data(), target.storage()->nbytes());
  }
  const SlimTensor distinct = without_broadcasts(target, target.strides());
  if (!values.defined()) {
    zero(distinct);
  } else if (is_blocked(target)) {
    memcpy(target.bytes(), values.bytes(), values.span_bytes());
    mark_blocked(target);
  } else {
    copy(distinct, without_broadcasts(values, target.strides()));
  }
}

}  // namespace slim::runner
