// A float convolution whose weight is held at a precision. Its pixels are taken in blocks. A thread rounds the patch of
// the input that a block reads, with its padding, and multiplies it while it is in the cache. With int8 each patch gets
// its own scale and zero point, or each of its lines if the filter has one. Those follow from one image's sizes alone,
// so no result depends on the rest of the batch or on the number of threads.
#include <bit>
#include <cstring>

#include "core/blocked.h"
#include "cpu/gemm/compact.h"
#include "cpu/ops/convolution.h"
#include "cpu/ops/operands.h"

namespace slim::cpu {
namespace {

constexpr int64_t kSlack = 256;  // bytes that rounding may write, and a line's last step read, beyond a patch

// How a patch samples the input along one axis. Where there is one tap or one output, it has only what is read.
struct Sampling {
  int64_t taps, size;      // of the filter and of the input
  int64_t origin, stride;  // the input's index for the first output, and its growth for each further one
  int64_t gap;             // between the input's indices of neighbours in the patch
  int64_t step, dilation;  // within the patch

  Sampling(const ConvolutionProblem& p, int64_t d, bool one_output)
      : taps(p.taps(d)),
        size(p.input.size(d + 1)),
        origin(p.axes[d].origin),
        stride(p.axes[d].step),
        gap(taps == 1    ? stride
            : one_output ? p.axes[d].dilation
                         : 1),
        step(taps == 1 ? 1 : stride),
        dilation(one_output ? 1 : p.axes[d].dilation) {}

  int64_t extent(int64_t outputs) const { return (outputs - 1) * step + (taps - 1) * dilation + 1; }
};

// A patch's indices along one axis. Those from `begin` to `end` are inside the input, and the first of them at
// `source`.
struct Span {
  int64_t extent, begin, end, source;

  Span(const Sampling& axis, int64_t first, int64_t outputs) : extent(axis.extent(outputs)) {
    const int64_t start = axis.origin + first * axis.stride;
    begin = std::min(ceil_div(std::max<int64_t>(-start, 0), axis.gap), extent);
    end = std::clamp(ceil_div(std::max<int64_t>(axis.size - start, 0), axis.gap), begin, extent);
    source = start + begin * axis.gap;
  }
  int64_t count() const { return end - begin; }
  bool has(int64_t index) const { return index >= begin && index < end; }
};

// A power of two where there are few, which any usual team can share evenly.
int64_t parts_of(int64_t count, int64_t most) {
  constexpr uint64_t kFew = 16;
  const auto parts = static_cast<uint64_t>(ceil_div(count, most));
  return std::min(static_cast<int64_t>(parts < kFew ? std::bit_ceil(parts) : parts), count);
}

// A block is some whole lines of the output, or a part of one line.
class Patches {
 public:
  // With `most_lines` 0, it chooses the blocks.
  Patches(const ConvolutionProblem& p, int64_t most_lines)
      : p_(p),
        backend_(compact_backend(p.rounded->weight.format)),  // NOLINT(bugprone-unchecked-optional-access): as below
        deep_(p, 0, true),
        down_(p, 1, p.out.size(2) == 1),
        across_(p, 2, false),
        channels_(p.input.size(4)),
        pixel_bytes_(channels_ * backend_.block_bytes / kBlockDepth) {
    constexpr int64_t kPatchValues = 1 << 14;
    constexpr int64_t kLeastPixels = 128;  // for which a thread reads the whole weight
    constexpr int64_t kMostPixels = 1024;
    const int64_t pixels = std::clamp(kPatchValues / channels_, kLeastPixels, kMostPixels);
    // Lines that two patches share are rounded twice, so a patch has a few times as many.
    const int64_t shared = ceil_div(std::max<int64_t>(down_.extent(1) - down_.step, 0), down_.step);
    const int64_t lines = std::max(pixels / width(), 3 * shared);
    line_parts_ = lines > 0 || width() <= kMostPixels / 2 ? 1 : parts_of(width(), pixels);
    plane_parts_ = parts_of(height(), std::max<int64_t>(lines, 1));
    most_lines = most_lines > 0 && line_parts_ == 1 ? most_lines : ceil_div(height(), plane_parts_);
    const int64_t most_across = ceil_div(width(), line_parts_);
    most_pixels_ = most_lines * most_across;
    line_bytes_ = across_.extent(most_across) * pixel_bytes_;
    plane_bytes_ = down_.extent(most_lines) * line_bytes_;

    // Neighbouring taps of a line are neighbours in memory, and make one long segment.
    const int64_t parts = across_.dilation == 1 ? 1 : across_.taps;
    steps_ = ceil_div(across_.taps / parts * channels_, backend_.step_depth);
    for (int64_t i = 0; i < deep_.taps * down_.taps * parts; ++i) {
      segments_.push_back(i / parts / down_.taps * plane_bytes_ +
                          i / parts % down_.taps * down_.dilation * line_bytes_ +
                          i % parts * across_.dilation * pixel_bytes_);
    }
  }

  int64_t count() const { return p_.out.size(0) * p_.out.size(1) * plane_parts_ * line_parts_; }
  int64_t most_pixels() const { return most_pixels_; }
  int64_t line_parts() const { return line_parts_; }
  int64_t nbytes() const { return patch_bytes() + most_pixels_ * int64_t{sizeof(std::byte*) + sizeof(RowScale)}; }

  RowBlocks::Block round(int64_t index, std::byte* patch) const {
    const int64_t part = index / line_parts_ % plane_parts_;
    const int64_t top = height() * part / plane_parts_;
    return round(p_.input.bytes(), index / line_parts_ / plane_parts_ * height() + top,
                 height() * (part + 1) / plane_parts_ - top, index % line_parts_, patch);
  }

  // Of these lines of the result, with the input at `data`.
  RowBlocks::Block round(const std::byte* data, int64_t first, int64_t lines, int64_t part, std::byte* patch) const {
    const int64_t plane = first / height();
    const int64_t left = width() * part / line_parts_;
    const int64_t pixels = width() * (part + 1) / line_parts_ - left;
    const std::byte* image = data + plane / p_.out.size(1) * byte_stride(p_.input, 0);
    const Span z(deep_, plane % p_.out.size(1), 1);
    const Span x(across_, left, pixels);
    auto* starts = reinterpret_cast<const std::byte**>(patch + patch_bytes());
    auto* scales = reinterpret_cast<RowScale*>(starts + most_pixels_);
    const int64_t together = deep_.taps * down_.taps == 1 && backend_.scale_for != nullptr ? 1 : lines;
    const int64_t step = across_.step * pixel_bytes_;
    for (int64_t y = 0; y < lines; y += together) {
      const RowScale scale = fill(patch + y * line_bytes_, image, z, {down_, first % height() + y, together}, x);
      std::fill_n(scales + y * pixels, backend_.scale_for != nullptr ? together * pixels : 0, scale);
    }
    for (int64_t y = 0; y < lines; ++y) {
      const std::byte* start = patch + y * down_.step * line_bytes_;
      for (int64_t i = 0; i < pixels; ++i, start += step) {
        starts[y * pixels + i] = start;
      }
    }
    Tile t{};
    t.a = starts;
    t.offsets = segments_.data();
    t.segments = std::ssize(segments_);
    t.steps = steps_;
    t.scales = scales;
    // A line of padding need not be multiplied, if its codes are zeros.
    if (deep_.taps == 1 && down_.taps > 1 && lines > 1 && (backend_.scale_for == nullptr || scales[0].offset == 0)) {
      const Span y(down_, first % height(), lines);
      const auto edge = [&](int64_t padding) {
        const int64_t taps = std::min(ceil_div(padding, down_.dilation), down_.taps);
        return Tile::Edge{taps > 0 ? pixels : 0, taps * t.segments / down_.taps};
      };
      t.top = edge(y.begin);
      t.bottom = edge(y.extent - y.end);
    }
    return {t, first * width() + left, lines * pixels};
  }

 private:
  int64_t height() const { return p_.out.size(2); }
  int64_t width() const { return p_.out.size(3); }
  int64_t patch_bytes() const { return round_up(deep_.taps * plane_bytes_ + kSlack, kCacheLine); }

  RowScale fill(std::byte* patch, const std::byte* image, const Span& z, const Span& y, const Span& x) const {
    const SlimTensor& input = p_.input;
    const int64_t pixel_stride = across_.gap * byte_stride(input, 3);
    const int64_t line_stride = down_.gap * byte_stride(input, 2);
    const bool dense = pixel_stride == channels_ * int64_t{sizeof(float)};
    const auto line = [&](int64_t plane, int64_t index) {
      const std::byte* first = image + (z.source + (plane - z.begin) * deep_.gap) * byte_stride(input, 1) +
                               y.source * byte_stride(input, 2) + (index - y.begin) * line_stride +
                               x.source * byte_stride(input, 3);
      return dense ? Runs{first, 1, 0, x.count() * channels_} : Runs{first, x.count(), pixel_stride, channels_};
    };
    RowScale scale{};
    if (backend_.scale_for != nullptr) {
      FloatRange range{};
      for (int64_t plane = z.begin; plane < z.end && x.count() > 0; ++plane) {
        for (int64_t index = y.begin; index < y.end; index += dense ? y.count() : 1) {
          const Runs runs = line(plane, index);
          backend_.extend_range(dense ? Runs{runs.data, y.count(), line_stride, runs.length} : runs, range);
        }
      }
      range.pair = channels_ % 2 == 0 ? range.pair : 2 * range.high;  // steps then start at any value
      scale = backend_.scale_for(range);
    }
    // In the order of memory, since rounding writes beyond a run's end.
    for (int64_t plane = 0; plane < z.extent; ++plane) {
      for (int64_t index = 0; index < y.extent; ++index) {
        std::byte* to = patch + plane * plane_bytes_ + index * line_bytes_;
        int64_t done = 0;
        if (z.has(plane) && y.has(index) && x.count() > 0) {
          std::memset(to, scale.offset, x.begin * pixel_bytes_);
          backend_.round_runs(line(plane, index), scale, to + x.begin * pixel_bytes_, pixel_bytes_);
          done = x.end * pixel_bytes_;
        }
        std::memset(to + done, scale.offset, line_bytes_ - done + sizeof(float));
      }
    }
    return scale;
  }

  const ConvolutionProblem& p_;
  const CompactBackend& backend_;
  Sampling deep_, down_, across_;
  int64_t channels_, pixel_bytes_;
  int64_t line_parts_, plane_parts_, most_pixels_, line_bytes_, plane_bytes_, steps_;
  std::vector<int64_t> segments_;
};

// `first` is the number of the pixel at `out`.
void multiply_patches(const ConvolutionProblem& p, const RowBlocks& blocks, int64_t first, std::byte* out) {
  const int64_t pixel_bytes = p.out.size(4) * p.out.item_size();
  const auto& [weight, factors] = *p.rounded;  // NOLINT(bugprone-unchecked-optional-access): the callers have them
  multiply_blocks(blocks, weight, factors.defined() ? factors.bytes() : nullptr, isa().float32,
                  {out, pixel_bytes, p.bias_bytes(), 0, 1, 1, advanced(p.fusion, first * pixel_bytes)});
}

}  // namespace

std::optional<RoundedFilters> rounded_filters(const ops::Convolution& op) {
  if (!is_constant(op.weight) || op.transposed || op.groups != 1 || op.input.numel() == 0 ||
      op.weight.dtype() != DType::Float32 || !compacts_filters(copies_of(op.weight).precision(), op.weight.sizes())) {
    return {};
  }
  const SlimTensor filters = as_filters(op.weight);
  const SlimTensor factors = is_scaled(filters) ? filters.storage()->blocked_layout()->scales : SlimTensor();
  // A dilated line is read tap by tap, and each must then fill whole steps.
  const bool whole_steps = op.dilation.back() == 1 || filters.size(3) == 1 || filters.size(4) % 4 == 0;
  if (!whole_steps || (factors.defined() && factors.numel() != filters.size(0))) {
    return {};
  }
  // Without a dot product, bfloat16 saves no arithmetic, and Winograd's method does.
  constexpr int64_t kWinogradChannels = 32;
  const PackedCopies& copies = copies_of(op.weight);
  const auto is_one = [](int64_t value) { return value == 1; };
  if (copies.precision() == Precision::BFloat16 && backends().bfloat16_pairs == nullptr && !copies.alone() &&
      filters.size(2) == 3 && filters.size(3) == 3 && std::min(filters.size(0), filters.size(4)) >= kWinogradChannels &&
      std::ranges::all_of(op.stride, is_one) && std::ranges::all_of(op.dilation, is_one)) {
    return {};
  }
  return RoundedFilters{compact_copy(filters), factors};
}

void convolve_rounded(ConvolutionProblem p) {
  p.input = has_dense_rows(p.input) ? p.input : contiguous(p.input);
  const Patches patches(p, 0);
  const auto round = [&](int64_t index, std::byte* memory) { return patches.round(index, memory); };
  multiply_patches(p, {patches.count(), patches.most_pixels(), patches.nbytes(), std::cref(round)}, 0, p.out.bytes());
}

ByLines rounded_by_lines(const ConvolutionProblem& p, int64_t most_lines) {
  return [&p, patches = Patches(p, most_lines)](const Lines& input, int64_t first, int64_t count, std::byte* out) {
    const int64_t origin = first * p.out.size(3);
    const std::byte* data = input.data - input.first * p.input.size(3) * p.input.size(4) * p.input.item_size();
    const int64_t parts = patches.line_parts();
    const int64_t lines = parts > 1 ? 1 : count;
    const auto round = [&](int64_t index, std::byte* memory) {
      RowBlocks::Block block = patches.round(data, first + index / parts, lines, index % parts, memory);
      block.first -= origin;
      return block;
    };
    multiply_patches(p, {count / lines * parts, patches.most_pixels(), patches.nbytes(), std::cref(round)}, origin,
                     out);
  };
}

}  // namespace slim::cpu
