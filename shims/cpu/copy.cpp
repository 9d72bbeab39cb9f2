// The CPU's DeviceBackend: copying between any two layouts and dtypes.
#include "core/copy.h"

#include "core/pages.h"
#include "core/parallel.h"
#include "cpu/convert.h"
#include "cpu/transpose.h"

namespace slim::cpu {
namespace {

constexpr int64_t kBytesPerThread = 128 << 10;  // less is done sooner than another thread is woken
constexpr int64_t kLongRow = 16 << 10;          // elements of a block that is one row
constexpr int64_t kBlockSide = 128;             // and of each side of any other

// Calls f(offset, length) on parts of a range of bytes, from several threads if it is long.
template <class F>
void split_bytes(size_t nbytes, const F& f) {
  const auto count = static_cast<int64_t>(nbytes);
  if (count < 2 * kBytesPerThread) [[likely]] {
    f(0, count);
  } else {
    parallel_for(count, kBytesPerThread, [&](int64_t begin, int64_t end) { f(begin, end - begin); });
  }
}

// A copy as a grid of 2-d blocks. Columns run along the destination's innermost dimension. Rows run along the
// source's if that is another, so that a block uses the whole of each cache line on both sides.
class BlockedCopy {
 public:
  BlockedCopy(const SlimTensor& dst, const SlimTensor& src)
      : convert_(dst.dtype(), src.dtype()), loops_(copy_loops(dst, src)), dst_(dst.bytes()), src_(src.bytes()) {
    Dims& sizes = loops_.sizes;
    Dims& dst_steps = loops_.dst_strides;
    Dims& src_steps = loops_.src_strides;
    if (sizes.size() == 1) {
      for (Dims* dims : {&sizes, &dst_steps, &src_steps}) {
        dims->push_back(1);
      }
    }
    size_t across = 0;
    for (size_t d = 1; d < sizes.size(); ++d) {
      across = sizes[d] > 1 && src_steps[d] != 0 && src_steps[d] < src_steps[across] ? d : across;
    }
    if (across != 0) {
      for (Dims* dims : {&sizes, &dst_steps, &src_steps}) {
        std::swap((*dims)[1], (*dims)[across]);
      }
      if (dst.dtype() == src.dtype() && dst_steps[0] == 1 && src_steps[1] == 1) {
        transpose_ = transpose_kernel(dst.item_size());
        tile_ = kCacheLine / dst.item_size();
      }
    }
    for (size_t d = 0; d < sizes.size(); ++d) {
      dst_steps[d] *= dst.item_size();
      src_steps[d] *= src.item_size();
    }
    columns_ = std::min(sizes[0], across != 0 ? kBlockSide : kLongRow);
    rows_ = std::min(sizes[1], kLongRow / columns_ / tile_ * tile_);
    grid_ = sizes;
    grid_[0] = ceil_div(sizes[0], columns_);
    grid_[1] = ceil_div(sizes[1], rows_);
  }

  int64_t blocks() const {
    int64_t count = 1;
    for (const int64_t size : grid_) {
      count *= size;
    }
    return count;
  }

  void run(int64_t begin, int64_t end) const {
    Dims index(grid_.size());
    int64_t rest = begin;
    for (size_t d = 0; rest != 0; ++d) {
      index[d] = rest % grid_[d];
      rest /= grid_[d];
    }
    for (int64_t block = begin; block < end; ++block) {
      std::byte* dst = dst_;
      const std::byte* src = src_;
      for (size_t d = 0; d < grid_.size(); ++d) {
        const int64_t position = index[d] * (d == 0 ? columns_ : d == 1 ? rows_ : 1);
        dst += position * loops_.dst_strides[d];
        src += position * loops_.src_strides[d];
      }
      copy_block(dst, src, std::min(rows_, loops_.sizes[1] - index[1] * rows_),
                 std::min(columns_, loops_.sizes[0] - index[0] * columns_));
      for (size_t d = 0; d < grid_.size() && ++index[d] == grid_[d]; ++d) {
        index[d] = 0;
      }
    }
  }

 private:
  void copy_block(std::byte* dst, const std::byte* src, int64_t rows, int64_t columns) const {
    const Dims& dst_steps = loops_.dst_strides;
    const Dims& src_steps = loops_.src_strides;
    if (transpose_ == nullptr || rows < tile_ || columns < tile_) {
      // Rows of a few elements would be all overhead, so those blocks are copied by columns.
      const size_t along = columns < 8 && rows > columns ? 1 : 0;
      for (int64_t i = 0; i < (along == 0 ? rows : columns); ++i) {
        convert_(dst + i * dst_steps[1 - along], dst_steps[along], src + i * src_steps[1 - along], src_steps[along],
                 along == 0 ? columns : rows);
      }
      return;
    }
    // Whole tiles, then the ragged edges as tiles that overlap them.
    using Range = std::pair<int64_t, int64_t>;
    const auto parts = [&](int64_t size) {
      const int64_t ragged = size & (tile_ - 1);
      return std::array{Range{0, size - ragged}, Range{size - tile_, ragged != 0 ? tile_ : 0}};
    };
    for (const auto& [row, height] : parts(rows)) {
      for (const auto& [column, width] : parts(columns)) {
        transpose_(dst + row * dst_steps[1] + column * dst_steps[0], dst_steps[1],
                   src + row * src_steps[1] + column * src_steps[0], src_steps[0], height, width);
      }
    }
  }

  RowConverter convert_;
  Transpose transpose_ = nullptr;
  int64_t tile_ = 1;  // the side of the transposing kernel's tile
  CopyLoops loops_;   // with strides in bytes
  std::byte* dst_;
  const std::byte* src_;
  int64_t rows_, columns_;  // of a whole block
  Dims grid_;
};

[[gnu::noinline]] void copy_blocks(const SlimTensor& dst, const SlimTensor& src) {
  const BlockedCopy copy(dst, src);
  const int64_t threads = std::max<int64_t>(dst.numel() / (kBytesPerThread / dst.item_size()), 1);
  parallel_for(copy.blocks(), copy.blocks() / threads, [&](int64_t begin, int64_t end) { copy.run(begin, end); });
}

class HostBackend final : public DeviceBackend {
 public:
  int resolve_index(int /*index*/) override { return kCpu.index; }

  void copy(const SlimTensor& dst, const SlimTensor& src, bool /*non_blocking*/) override {
    if (dst.dtype() != src.dtype() || !dst.is_contiguous() || !src.is_contiguous()) {
      copy_blocks(dst, src);
      return;
    }
    split_bytes(dst.span_bytes(),
                [&](int64_t offset, int64_t length) { memcpy(dst.bytes() + offset, src.bytes() + offset, length); });
  }

  void zero(const SlimTensor& dst) override {
    split_bytes(dst.span_bytes(), [&](int64_t offset, int64_t length) { memset(dst.bytes() + offset, 0, length); });
  }
};

constinit HostBackend backend;

[[gnu::constructor]] void register_at_load() { register_backend(DeviceType::CPU, &backend); }

}  // namespace
}  // namespace slim::cpu
