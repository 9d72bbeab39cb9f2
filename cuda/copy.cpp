#include "cuda/copy.h"

#include <bit>

#include "core/copy.h"
#include "core/pages.h"
#include "cuda/kernels/copy.h"
#include "cuda/launch.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(copy)

namespace {

constexpr int64_t kWidestUnit = 16;
constexpr int64_t kNarrowLimit = int64_t{1} << 31;

uintptr_t address_of(const SlimTensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.bytes()); }

void drop_loop(CopyLoops& loops, size_t loop) {
  loops.sizes.erase(loop);
  loops.dst_strides.erase(loop);
  loops.src_strides.erase(loop);
}

// Restates the loops in the widest unit of at most 16 bytes that every access is aligned to, and returns it.
int64_t widen(CopyLoops& loops, const SlimTensor& dst, const SlimTensor& src) {
  int64_t run = dst.item_size();  // bytes that are contiguous on both sides
  if (loops.dst_strides[0] == 1 && loops.src_strides[0] == 1) {
    run *= loops.sizes[0];
    drop_loop(loops, 0);
  }
  uint64_t bits = kWidestUnit | run | address_of(dst) | address_of(src);
  for (size_t d = 0; d < loops.sizes.size(); ++d) {
    bits |= (loops.dst_strides[d] | loops.src_strides[d]) * dst.item_size();
  }
  const int64_t unit = int64_t{1} << std::countr_zero(bits);
  for (size_t d = 0; d < loops.sizes.size(); ++d) {
    loops.dst_strides[d] = loops.dst_strides[d] * dst.item_size() / unit;
    loops.src_strides[d] = loops.src_strides[d] * dst.item_size() / unit;
  }
  if (run != unit) {
    loops.sizes.insert(0, run / unit);
    loops.dst_strides.insert(0, 1);
    loops.src_strides.insert(0, 1);
  }
  return unit;
}

bool is_narrow(const CopyLoops& loops) {
  const Extent dst = checked_extent(loops.sizes, loops.dst_strides);
  const Extent src = checked_extent(loops.sizes, loops.src_strides);
  return loops.sizes.size() <= NarrowLoops::kMost && std::max({dst.numel, dst.span, src.span}) < kNarrowLimit;
}

template <class Loops>
Loops loops_for_kernel(const CopyLoops& loops) {
  using Index = typename Loops::Index;
  Loops result{1, static_cast<int>(loops.sizes.size()), {}};
  for (int d = 0; d < result.rank; ++d) {
    auto& loop = result.loops[d];
    loop.size = static_cast<Index>(loops.sizes[d]);
    loop.dst_stride = static_cast<Index>(loops.dst_strides[d]);
    loop.src_stride = static_cast<Index>(loops.src_strides[d]);
    result.count *= loop.size;
    if constexpr (std::is_same_v<Loops, NarrowLoops>) {
      loop.shift = std::bit_width(loop.size - 1);
      loop.multiplier = static_cast<uint32_t>((((uint64_t{1} << loop.shift) - loop.size) << 32) / loop.size + 1);
    }
  }
  return result;
}

template <class Loops>
void launch_loops(const Operation& operation, const std::string& kernel, int items, const SlimTensor& dst,
                  const SlimTensor& src, const CopyLoops& loops) {
  const CopyParameters<Loops> p{dst.bytes(), src.bytes(), dst.dtype(), src.dtype(), loops_for_kernel<Loops>(loops)};
  const unsigned blocks = blocks_for(static_cast<int64_t>(p.loops.count), int64_t{kCopyThreads} * items);
  copy_kernels().launch(operation, kernel, {blocks, kCopyThreads}, p);
}

// Applies if the source is contiguous along another loop than the destination, and tiles would be mostly full.
bool try_transpose(const Operation& operation, int64_t unit, const SlimTensor& dst, const SlimTensor& src,
                   CopyLoops loops) {
  const size_t down = std::ranges::find(loops.src_strides, 1) - loops.src_strides.begin();
  if (down == 0 || down == loops.sizes.size() || loops.dst_strides[0] != 1 || loops.src_strides[0] == 0 ||
      std::min(loops.sizes[0], loops.sizes[down]) < kTile / 2) {
    return false;
  }
  const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
  TransposeParameters p{dst.bytes(),
                        src.bytes(),
                        narrow(loops.sizes[down]),
                        narrow(loops.sizes[0]),
                        narrow(loops.dst_strides[down]),
                        narrow(loops.src_strides[0]),
                        narrow(ceil_div<int64_t>(loops.sizes[0], kTile)),
                        narrow(ceil_div<int64_t>(loops.sizes[down], kTile)),
                        {}};
  drop_loop(loops, down);
  drop_loop(loops, 0);
  p.planes = loops_for_kernel<NarrowLoops>(loops);
  copy_kernels().launch(operation, concat("transpose_", unit),
                        {p.tiles_across * p.tiles_down * p.planes.count, {kTile, kTileRows}}, p);
  return true;
}

void move(const Operation& operation, const SlimTensor& dst, const SlimTensor& src, CopyLoops loops) {
  const int64_t unit = widen(loops, dst, src);
  if (!is_narrow(loops)) {
    launch_loops<WideLoops>(operation, concat("move_", unit, "_wide"), kCopyItems, dst, src, loops);
  } else if (!try_transpose(operation, unit, dst, src, loops)) {
    launch_loops<NarrowLoops>(operation, concat("move_", unit, "_narrow"), kCopyItems, dst, src, loops);
  }
}

bool has_cast_kernel(DType a, DType b) { return a == DType::Float32 && (b == DType::Float16 || b == DType::BFloat16); }

bool is_aligned(const SlimTensor& tensor) {
  return address_of(tensor) % (tensor.item_size() / (kind_of(tensor.dtype()) == DTypeKind::Complex ? 2 : 1)) == 0;
}

}  // namespace

void copy_on_device(const Operation& operation, const SlimTensor& dst, const SlimTensor& src) {
  const CopyLoops loops = copy_loops(dst, src);
  const bool dense = loops.sizes.size() == 1 && loops.dst_strides[0] == 1 && loops.src_strides[0] == 1;
  if (dst.dtype() == src.dtype() && dense) {
    check(api().cudaMemcpyAsync(dst.bytes(), src.bytes(), dst.span_bytes(), cudaMemcpyDeviceToDevice,
                                operation.stream().handle),
          "copying");
  } else if (dst.dtype() == src.dtype()) {
    move(operation, dst, src, loops);
  } else if (!is_aligned(dst) || !is_aligned(src)) {  // only a plain move can reach such elements
    const SlimTensor aligned = empty(dst.sizes(), is_aligned(src) ? dst.dtype() : src.dtype(), dst.device());
    copy_on_device(operation, aligned, src);
    copy_on_device(operation, dst, aligned);
  } else if (dense && (address_of(dst) | address_of(src)) % kWidestUnit == 0 &&
             (has_cast_kernel(dst.dtype(), src.dtype()) || has_cast_kernel(src.dtype(), dst.dtype()))) {
    copy_kernels().launch(operation, concat("cast_", src.dtype(), "_", dst.dtype()),
                          {blocks_for(dst.numel(), int64_t{kCopyThreads} * kCastItems), kCopyThreads},
                          CastParameters{dst.bytes(), src.bytes(), static_cast<uint64_t>(dst.numel())});
  } else if (is_narrow(loops)) {
    launch_loops<NarrowLoops>(operation, "convert_narrow", kCopyItems, dst, src, loops);
  } else {
    launch_loops<WideLoops>(operation, "convert_wide", kCopyItems, dst, src, loops);
  }
}

}  // namespace slim::cuda
