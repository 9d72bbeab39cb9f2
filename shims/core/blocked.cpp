#include "core/blocked.h"

#include <cstring>

#include "core/copy.h"
#include "core/packed.h"
#include "core/pages.h"
#include "core/parallel.h"

namespace slim {
namespace {

// The start of a oneDNN 3 memory descriptor. What follows differs between releases, and concerns only integer weights.
struct Descriptor {
  static constexpr int32_t kMostDims = 12;
  static constexpr int32_t kBlocked = 2;
  using List = std::array<int64_t, kMostDims>;

  int32_t lead;  // in older releases a byte that is 1; in newer ones the rank, with padding in place of the next field
  int32_t rank;
  List sizes;
  int32_t data_type;
  List padded_sizes, padded_offsets;
  int64_t offset;
  int32_t format;
  List strides;  // between the outermost parts of each dimension
  int32_t block_count;
  List block_sizes, block_dims;  // outermost first; together they are dense
};
static_assert(sizeof(Descriptor) == 616 && offsetof(Descriptor, strides) == 320);

template <class... Parts>
void understand(bool ok, const Parts&... parts) {
  if (!ok) {
    fail(ErrorKind::Unsupported, "a frozen weight has a oneDNN descriptor that slimtensor does not understand (",
         parts..., "); compile the model without freezing");
  }
}

Descriptor read_descriptor(std::span<const uint8_t> bytes, DType dtype) {
  understand(bytes.size() >= sizeof(Descriptor), "it has only ", bytes.size(), " bytes");
  Descriptor d{};
  std::memcpy(&d, bytes.data(), sizeof(d));
  d.rank = (d.lead & 0xff) == 1 ? d.rank : d.lead;  // no frozen weight has rank 1
  understand(d.rank >= 1 && d.rank <= Descriptor::kMostDims, "an unknown version");
  understand(d.format == Descriptor::kBlocked, "format kind ", d.format);
  constexpr std::array kDataTypes{DType::Float16, DType::BFloat16, DType::Float32, DType::Int32,
                                  DType::Int8};  // from code 1
  understand(d.data_type >= 1 && d.data_type <= std::ssize(kDataTypes) && kDataTypes[d.data_type - 1] == dtype,
             "data type ", d.data_type, " for a weight of ", dtype);
  // Without VNNI, oneDNN may halve int8 weights. It notes the factor at a place that differs between releases.
  for (size_t at = sizeof(Descriptor); dtype == DType::Int8 && at + sizeof(float) <= bytes.size();
       at += sizeof(float)) {
    float factor = 0;
    std::memcpy(&factor, &bytes[at], sizeof(factor));
    understand(factor != 0.5F, "its values are halved");
  }
  understand(d.offset == 0 && d.padded_offsets == Descriptor::List{}, "it has an offset");
  understand(d.block_count >= 0 && d.block_count <= Descriptor::kMostDims, d.block_count, " blocks");
  return d;
}

void cut_into_parts(const Descriptor& d, BlockedLayout& layout) {
  constexpr int64_t kMostBlockElements = 1 << 20;
  Descriptor::List block_strides{};
  int64_t elements = 1;
  for (int32_t b = d.block_count; b-- > 0;) {
    understand(d.block_dims[b] >= 0 && d.block_dims[b] < d.rank && d.block_sizes[b] >= 1 &&
                   d.block_sizes[b] <= kMostBlockElements / elements,
               "a block of ", d.block_sizes[b], " in dimension ", d.block_dims[b]);
    block_strides[b] = elements;
    elements *= d.block_sizes[b];
  }
  const auto add = [&](int64_t dim, int64_t size, int64_t stride) {
    layout.part_dims.push_back(dim);
    layout.part_sizes.push_back(size);
    layout.part_strides.push_back(stride);
  };
  for (int64_t dim = 0; dim < d.rank; ++dim) {
    understand(d.sizes[dim] >= 1 && d.padded_sizes[dim] >= d.sizes[dim] && d.strides[dim] >= 0, "dimension ", dim,
               " has size ", d.sizes[dim], ", padded size ", d.padded_sizes[dim], " and stride ", d.strides[dim]);
    const size_t outer = layout.part_sizes.size();
    add(dim, d.padded_sizes[dim], d.strides[dim]);
    for (int32_t b = 0; b < d.block_count; ++b) {
      if (d.block_dims[b] == dim) {
        understand(layout.part_sizes[outer] % d.block_sizes[b] == 0, "its blocks do not divide dimension ", dim);
        layout.part_sizes[outer] /= d.block_sizes[b];
        add(dim, d.block_sizes[b], block_strides[b]);
      }
    }
  }
}

// Gaps are allowed: oneDNN pads the rows of some plain matrices.
bool overlaps_itself(const BlockedLayout& layout) {
  for (size_t i = 0; i < layout.part_sizes.size(); ++i) {
    int64_t below = 0;
    for (size_t j = 0; j < layout.part_sizes.size(); ++j) {
      if (j != i && layout.part_strides[j] <= layout.part_strides[i]) {
        below += (layout.part_sizes[j] - 1) * layout.part_strides[j];
      }
    }
    if (layout.part_sizes[i] > 1 && layout.part_strides[i] <= below) {
      return true;
    }
  }
  return false;
}

// Space, input channels, and the `leading` dimensions that count output channels: the order that kernels pack from.
Dims dense_order(int64_t rank, int64_t leading) {
  Dims order;
  for (int64_t dim = leading + 1; dim < rank; ++dim) {
    order.push_back(dim);
  }
  if (leading < rank) {
    order.push_back(leading);
  }
  for (int64_t dim = 0; dim < leading; ++dim) {
    order.push_back(dim);
  }
  return order;
}

void attach(Storage& storage, const BlockedLayout& layout, bool file_backed) {
  storage.set_read_only();
  storage.set_blocked_layout(std::make_unique<BlockedLayout>(layout));
  const PackedCopies* earlier = storage.packed_copies();
  storage.set_packed_copies(earlier != nullptr
                                ? std::make_unique<PackedCopies>(file_backed, earlier->precision(), earlier->name())
                                : std::make_unique<PackedCopies>(file_backed));
}

// Only the parts that the view reaches.
SlimTensor multiply_out(const SlimTensor& view, const SlimTensor& scales) {
  constexpr int64_t kGrain = 1 << 15;
  const auto* floats = reinterpret_cast<const float*>(view.storage()->data());
  const auto length = static_cast<int64_t>(view.storage()->nbytes() / scales.span_bytes());
  const int64_t first = view.storage_offset() / length;
  const auto span = static_cast<int64_t>(view.span_bytes() / sizeof(float));
  const SlimTensor product = empty({ceil_div(view.storage_offset() + span, length) - first, length}, DType::Float32);
  parallel_for(product.size(0), kGrain / length, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const float* from = floats + (first + part) * length;
      std::transform(from, from + length, product.data<float>() + part * length,
                     [scale = scales.data<float>()[first + part]](float value) { return value * scale; });
    }
  });
  return {product.storage(), view.dtype(), view.sizes(), view.strides(), view.storage_offset() - first * length};
}

StorageRef decode(const StorageRef& blocked) {
  const BlockedLayout& layout = *blocked->blocked_layout();
  const SlimTensor padded =
      empty_strided(layout.padded_sizes, strides_in_order(layout.padded_sizes, layout.order), layout.dtype, kCpu);
  Dims strides(layout.part_sizes.size());
  Dims next = padded.strides();
  for (size_t part = strides.size(); part-- > 0;) {
    int64_t& stride = next[layout.part_dims[part]];
    strides[part] = stride;
    stride *= layout.part_sizes[part];
  }
  copy({padded.storage(), layout.dtype, layout.part_sizes, strides, 0},
       from_blob(blocked->data(), layout.part_sizes, layout.part_strides, 0, layout.dtype, kCpu));
  if (layout.sizes == layout.padded_sizes) {
    return padded.storage();
  }
  const SlimTensor trimmed(padded.storage(), layout.dtype, layout.sizes, padded.strides(), 0);
  return copy_as(trimmed, strides_in_order(layout.sizes, layout.order), layout.dtype, kCpu).storage();
}

}  // namespace

SlimTensor from_blocked_blob(void* data, IntSpan sizes, DType dtype, std::span<const uint8_t> descriptor) {
  const Descriptor d = read_descriptor(descriptor, dtype);
  BlockedLayout layout{};
  layout.dtype = dtype;
  layout.sizes = IntSpan(d.sizes).first(d.rank);
  layout.padded_sizes = IntSpan(d.padded_sizes).first(d.rank);
  cut_into_parts(d, layout);
  const SlimTensor parts = from_blob(data, layout.part_sizes, layout.part_strides, 0, dtype, kCpu);
  understand(!overlaps_itself(layout), "its strides overlap");
  layout.nbytes = parts.span_bytes();

  // The descriptor of a grouped convolution's weight counts the groups in a dimension of their own.
  const bool grouped = d.rank == std::ssize(sizes) + 1 && d.rank > 3;
  Dims merged = layout.sizes;
  if (grouped) {
    merged[1] *= merged[0];
    merged.erase(0);
  }
  understand(merged == sizes, "sizes ", layout.sizes, " for a weight of sizes ", sizes);
  layout.order = dense_order(d.rank, grouped ? 2 : 1);
  attach(*parts.storage(), layout, false);
  return {parts.storage(), dtype, sizes, strides_in_order(sizes, dense_order(std::ssize(sizes), 1)), 0};
}

void adopt_blocked_layout(Storage& storage, const Storage& like, bool file_backed) {
  const BlockedLayout& layout = *like.blocked_layout();
  understand(layout.nbytes <= storage.nbytes(), "it needs ", layout.nbytes, " bytes of ", storage.nbytes());
  attach(storage, layout, file_backed);
}

void mark_blocked(const SlimTensor& dense) {
  const Dims all{dense.numel()};
  attach(*dense.storage(), {dense.dtype(), all, all, {0}, {0}, all, {1}, dense.span_bytes()}, false);
}

void mark_scaled(const SlimTensor& dense, const SlimTensor& weight, SlimTensor scales) {
  BlockedLayout layout{};
  layout.scales = std::move(scales);
  layout.unscaled_copies = &copies_of(weight);
  layout.unscaled_offset = weight.storage_offset();
  attach(*dense.storage(), layout, copies_of(dense).file_backed());
}

std::pair<SlimTensor, PackedCopies&> unscaled(const SlimTensor& constant) {
  if (!is_scaled(constant)) {
    return {constant, copies_of(constant)};
  }
  const BlockedLayout& layout = *constant.storage()->blocked_layout();
  return {from_blob(constant.storage()->data() - layout.unscaled_offset * constant.item_size(), constant.sizes(),
                    constant.strides(), layout.unscaled_offset + constant.storage_offset(), constant.dtype(), kCpu),
          *layout.unscaled_copies};
}

SlimTensor readable(const SlimTensor& tensor) {
  if (!is_blocked(tensor)) {
    return tensor;
  }
  if (const SlimTensor& scales = tensor.storage()->blocked_layout()->scales; scales.defined()) {
    return multiply_out(tensor, scales);
  }
  return {decode(tensor.storage()), tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.storage_offset()};
}

}  // namespace slim
