// A task takes a block of patches and a group of output channels. For each slice of input channels it transforms
// weights and inputs into 16 or 36 planes, and multiplies plane by plane. Transforming the weights anew costs little,
// and kept transformed they would take up to 4 times the memory and its bandwidth.
#include "cpu/gemm/winograd.h"

#include <numeric>

#include "core/pages.h"
#include "cpu/scratch.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kGroupBytes = 256;
constexpr int64_t kSliceBytes = 256;
constexpr int64_t kLeastBlockPatches = 32;
constexpr int64_t kMostBlockPatches = 64;

// The axes of a convolution's rows.
enum Axis : uint8_t { Image, Depth, Down, Across };

int64_t count_patches(const GemmRows& a, int64_t side) {
  return a.sizes[Image] * ceil_div(a.sizes[Down], side) * ceil_div(a.sizes[Across], side);
}

int64_t count_planes(int64_t side) { return (side + 2) * (side + 2); }

// Equal matrices, a cache line further apart than their size so that they fall in different sets of the cache.
class Planes {
 public:
  Planes(int64_t count, int64_t nbytes) : stride_(nbytes + kCacheLine), memory_(count * stride_) {}
  std::byte* plane(int64_t index) const { return memory_.data() + index * stride_; }
  Square square(int64_t side, int64_t offset) const { return {memory_.data() + offset, side * stride_, stride_}; }

 private:
  int64_t stride_;
  Scratch memory_;
};

// What the values ruled out.
struct Verdict {
  explicit Verdict(int64_t images) : unsound(images) {}
  std::atomic<WinogradKernels::Zeros> zeros{WinogradKernels::Harmless};
  std::vector<std::atomic<bool>> unsound;  // for each image
};

class Worker {
 public:
  Worker(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out, int64_t side,
         int64_t most_patches)
      : backend_(backend), a_(a), b_(b), out_(out), side_(side), most_patches_(most_patches) {}

  void run(int64_t first, int64_t count, int64_t first_column, Verdict& verdict) {
    const int64_t columns = std::min(kGroupBytes / backend_.sum_size, b_.columns - first_column);
    patches_.clear();
    for (int64_t i = 0; i < count; ++i) {
      patches_.push_back(locate(first + i));
      rows_[i] = inputs_.plane(0) + i * kSliceBytes;
    }
    for (int64_t channel = 0; channel < channels_; channel += kSliceBytes / size_) {
      const int64_t depth = std::min(kSliceBytes / size_, channels_ - channel);
      for (int64_t i = 0; i < count; ++i) {
        transforms_.input({patches_[i].input + channel * size_, a_.strides[Down], a_.strides[Across]},
                          inputs_.square(side_ + 2, i * kSliceBytes), depth);
      }
      for (int64_t column = 0; column < columns; column += backend_.panel) {
        const int64_t width = std::min(backend_.panel, columns - column);
        if (const auto zeros = transform_weights(channel, depth, first_column + column, width)) {
          verdict.zeros = zeros;
          return;
        }
        multiply(depth, column, width, channel > 0);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      if (!write_patch(i, first_column, columns)) {
        verdict.unsound[patches_[i].row / (height_ * width_)] = true;
      }
    }
  }

 private:
  // A last patch that does not fit moves back, and skips the outputs of its neighbour.
  struct Patch {
    std::byte* input;
    int64_t row;        // of the product, for its first pixel
    int64_t top, left;  // how many it skips
  };

  Patch locate(int64_t index) const {
    const int64_t across = ceil_div(width_, side_);
    const int64_t down = ceil_div(height_, side_);
    const int64_t image = index / across / down;
    const int64_t y = std::min(index / across % down * side_, height_ - side_);
    const int64_t x = std::min(index % across * side_, width_ - side_);
    const int64_t offset = a_.segments[0] + image * a_.strides[Image] + y * a_.strides[Down] + x * a_.strides[Across];
    return {const_cast<std::byte*>(a_.data) + offset, (image * height_ + y) * width_ + x, -y & (side_ - 1),
            -x & (side_ - 1)};
  }

  WinogradKernels::Zeros transform_weights(int64_t channel, int64_t depth, int64_t column, int64_t width) {
    Square taps = taps_.square(3, 0);
    if (b_.packed) {
      const int64_t tap_bytes = channels_ * width * backend_.item_size;
      taps = {const_cast<std::byte*>(b_.data) + (column * b_.depth + channel * width) * backend_.item_size,
              3 * tap_bytes, tap_bytes};
    }
    for (int64_t tap = 0; !b_.packed && tap < kTaps; ++tap) {
      backend_.pack(b_.data + column * b_.column_stride + (tap * channels_ + channel) * b_.depth_stride,
                    b_.depth_stride, b_.column_stride, depth, width, taps_.plane(tap));
    }
    return transforms_.weight(taps, weights_.square(side_ + 2, 0), depth * width);
  }

  void multiply(int64_t depth, int64_t column, int64_t width, bool add) const {
    int64_t offset = 0;
    Tile t{};
    t.a = rows_.data();
    t.offsets = &offset;
    t.segments = 1;
    t.steps = depth / backend_.step_depth;
    t.a_step = size_ * backend_.step_depth;
    t.c_stride = t.addend_stride = kGroupBytes;
    t.far_c = true;
    for (int64_t plane = 0; plane < planes_; ++plane) {
      offset = inputs_.plane(plane) - inputs_.plane(0);
      t.b = t.prefetch = weights_.plane(plane);
      t.c = sums_.plane(plane) + column * backend_.sum_size;
      t.addend = add ? t.c : nullptr;
      (transforms_.products != nullptr ? *transforms_.products : backend_).multiply(t, std::ssize(patches_), width);
    }
  }

  bool write_patch(int64_t index, int64_t column, int64_t columns) const {
    const Patch& patch = patches_[index];
    const Square sums = sums_.square(side_ + 2, index * kGroupBytes);
    const Epilogue whole = out_.take != nullptr ? Epilogue{} : out_.at(0, patch.row, column * backend_.item_size);
    if (out_.take == nullptr && patch.top == 0 && patch.left == 0 && whole.fusion.residual == nullptr &&
        whole.fusion.activation.kind == Activation::None) {
      return transforms_.output(sums, {whole.out, width_ * whole.out_stride, whole.out_stride}, columns, whole.addend);
    }
    const Square results = results_.square(side_, 0);
    const bool sound = transforms_.output(sums, results, columns, nullptr);
    for (int64_t y = patch.top; y < side_; ++y) {
      const Sums line{results_.plane(side_ * y + patch.left),
                      results.across,
                      0,
                      patch.row + y * width_ + patch.left,
                      side_ - patch.left,
                      column,
                      columns};
      if (out_.take != nullptr) {
        (*out_.take)(line);
      } else {
        backend_.finish(line.data, line.stride, line.rows, columns, out_.at(0, line.row, column * backend_.item_size));
      }
    }
    return sound;
  }

  const Backend& backend_;
  const GemmRows& a_;
  const GemmColumns& b_;
  const GemmOutput& out_;
  int64_t side_, most_patches_;
  const WinogradKernels& transforms_ = side_ == 2 ? backend_.winograd2 : backend_.winograd4;
  int64_t size_ = item_size(backend_.lhs_dtype);  // of both operands, once transformed
  int64_t height_ = a_.sizes[Down], width_ = a_.sizes[Across], channels_ = b_.depth / kTaps;
  int64_t planes_ = count_planes(side_);
  Planes taps_{kTaps, kSliceBytes * backend_.panel};
  Planes weights_{planes_, kSliceBytes * backend_.panel};
  Planes inputs_{planes_, kSliceBytes * most_patches_};
  Planes sums_{planes_, kGroupBytes * most_patches_};
  Planes results_{side_ * side_, kGroupBytes};
  std::vector<Patch> patches_;
  std::vector<const std::byte*> rows_ = std::vector<const std::byte*>(most_patches_);
};

// The output is incomplete where the values do not suit that side.
void winograd(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out, int64_t side,
              Verdict& verdict) {
  const int64_t patches = count_patches(a, side);
  const int64_t group = kGroupBytes / backend.sum_size;
  const int64_t groups = ceil_div(b.columns, group);
  const int threads = threads_for(static_cast<double>(patches) * static_cast<double>(b.depth * b.columns));
  const int64_t fitting = std::clamp(l2_cache_size() / (count_planes(side) * (kGroupBytes + kSliceBytes)),
                                     kLeastBlockPatches, kMostBlockPatches);
  // Enough blocks to give every thread as many tasks as the next.
  const int64_t blocks = round_up(ceil_div(patches, fitting), threads / std::gcd<int64_t>(groups, threads));
  Tasks tasks(blocks * groups, threads);
  parallel(threads, [&](int thread, int team) {
    const WithoutSubnormals mode(true);
    Worker worker(backend, a, b, out, side, ceil_div(patches, blocks));
    tasks.run(thread, team, [&](int64_t task) {
      const int64_t first = patches * (task / groups) / blocks;
      const int64_t count = patches * (task / groups + 1) / blocks - first;
      // One image that does not suit is given up at once, since all its work would be done again.
      if (count > 0 && verdict.zeros == WinogradKernels::Harmless && !(a.sizes[Image] == 1 && verdict.unsound[0])) {
        worker.run(first, count, task % groups * group, verdict);
      }
    });
  });
}

// With patches of this side, or directly if it is 0. Only an image whose own values do not suit is done again, so no
// result depends on the other images.
void convolve(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out, int64_t side) {
  if (side == 0) {
    gemm(backend, a, b, out);
    return;
  }
  Verdict verdict(a.sizes[Image]);
  winograd(backend, a, b, out, side, verdict);
  if (verdict.zeros != WinogradKernels::Harmless) {
    convolve(backend, a, b, out, side - 2);
    return;
  }
  for (int64_t image = 0; image < a.sizes[Image]; ++image) {
    if (verdict.unsound[image]) {  // only floats can be, and they have no `take`
      GemmRows one = a;
      one.data += image * a.strides[Image];
      one.sizes[Image] = 1;
      GemmOutput own = out;
      own.epilogue = out.at(0, image * a.sizes[Down] * a.sizes[Across], 0);
      convolve(backend, one, b, own, side - 2);
    }
  }
}

// In products for each pair of channels.
int64_t cost(const GemmRows& a, int64_t side) {
  constexpr int64_t kTransformCost = 6;  // of the weight, in patches
  return count_planes(side) * (count_patches(a, side) + kTransformCost);
}

// A row is three pixels from each of three lines, and its neighbours start one pixel or one line further on.
bool has_3x3_windows(const GemmRows& a, int64_t size) {
  return a.sizes.size() == 4 && a.sizes[Depth] == 1 && a.segments.size() == 3 &&
         a.segments[1] - a.segments[0] == a.strides[Down] && a.segments[2] - a.segments[1] == a.strides[Down] &&
         a.segment_length * size == 3 * a.strides[Across];
}

}  // namespace

bool suits_winograd(const Backend& backend, const GemmRows& a, const GemmColumns& b) {
  constexpr int64_t kLeastChannels = 32;
  constexpr int64_t kMostExactDepth = INT32_MAX / (4 * 255 * 128);  // integer sums come out four times too large
  return backend.winograd2.input != nullptr && b.batches == 1 && has_3x3_windows(a, item_size(backend.lhs_dtype)) &&
         std::min(a.sizes[Down], a.sizes[Across]) >= 4 && std::min(b.depth / kTaps, b.columns) >= kLeastChannels &&
         a.strides[Across] % (backend.lanes * backend.sum_size) == 0 && b.columns % backend.lanes == 0 &&
         (backend.sum_dtype != DType::Int32 || b.depth <= kMostExactDepth) && cost(a, 2) < kTaps * count_patches(a, 1);
}

void convolve_rows(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out) {
  const bool suits = suits_winograd(backend, a, b);
  const bool large = suits && backend.winograd4.input != nullptr && cost(a, 4) < cost(a, 2);
  convolve(backend, a, b, out, large ? 4 : suits ? 2 : 0);
}

}  // namespace slim::cpu
