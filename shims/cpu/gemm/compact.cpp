// A task is a block of rows and a few panels of the weight. Each thread's tasks follow each other, so it rounds a block
// once, and reads the weight as one stream.
#include "cpu/gemm/compact.h"

#include <cstring>

#include "core/blocked.h"
#include "core/pages.h"
#include "cpu/gemm/gemm.h"
#include "cpu/model_call.h"
#include "cpu/ops/operands.h"
#include "cpu/scratch.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

constexpr int64_t kGroupPanels = 4;
constexpr int64_t kSumsStride = kGroupPanels * kBlockGroupBytes;
constexpr int64_t kReadCost = 16;  // of an element from memory, in multiply-adds

// Writes dense float32 filters as [padded depth, kBlockColumns]: first in the order of their memory, after that room.
void arrange_filters(const SlimTensor& filters, const CompactWeight& form, std::byte* values) {
  const int64_t length = filters.numel() / filters.size(0);
  const int64_t lines = filters.size(1) * filters.size(2);
  std::byte* const stored = values + form.padded_depth() * kBlockGroupBytes;
  std::memset(values, 0, (form.padded_depth() + length) * kBlockGroupBytes);
  const Backend& floats = *backends().float32;
  if (filters.size(0) == kBlockColumns) {
    floats.pack(filters.bytes(), sizeof(float), byte_stride(filters, 0), length, kBlockColumns, stored);
  } else {
    copy(from_blob(stored, Dims{filters.size(0), length}, Dims{1, kBlockColumns}, 0, DType::Float32, kCpu),
         reinterpret(filters, Dims{filters.size(0), length}, Dims{filters.stride(0), 1}, 0));
  }
  const int64_t channels = filters.size(4);
  const int64_t channel_bytes = filters.stride(4) * kBlockGroupBytes;
  for (int64_t line = 0; line < lines; ++line) {
    std::byte* to = values + line * (form.depth / lines) * kBlockGroupBytes;
    const int64_t start = line / filters.size(2) * filters.stride(1) + line % filters.size(2) * filters.stride(2);
    for (int64_t x = 0; x < filters.size(3); ++x) {
      const std::byte* from = stored + (start + x * filters.stride(3)) * kBlockGroupBytes;
      for (int64_t channel = 0; channel < channels; ++channel, to += kBlockGroupBytes) {
        std::memcpy(to, from + channel * channel_bytes, kBlockGroupBytes);
      }
    }
  }
}

// Packs the panels from `first` to `end` of a weight that is not blocked.
void pack_panels(const SlimTensor& weight, const CompactWeight& form, int64_t first, int64_t end, std::byte* packed) {
  const bool filters = weight.dim() > 2;
  const StorageRef spare = Storage::allocate((filters ? 2 : 1) * form.padded_depth() * kBlockGroupBytes, kCpu);
  for (int64_t panel = first; panel < end; ++panel) {
    const int64_t columns = std::min(kBlockColumns, form.columns - panel * kBlockColumns);
    const SlimTensor part = narrow(weight, filters ? 0 : 1, panel * kBlockColumns, columns);
    std::byte* to = packed + panel * form.panel_bytes();
    if (filters) {
      arrange_filters(select(part, 0, 0).is_dense() ? part : contiguous(part), form, spare->data());
      compact_backend(form.format).pack(spare->data(), form.padded_depth(), to);
    } else {
      const SlimTensor floats = part.dtype() == DType::Float32 ? part : contiguous_as(part, DType::Float32);
      pack_panel(form, floats.bytes(), byte_stride(floats, 0), byte_stride(floats, 1), columns, spare->data(), to);
    }
  }
}

// With `drops`, a large weight's pages are given back as it goes, so that it is never in memory whole.
void pack_weight(const SlimTensor& weight, const CompactWeight& form, bool drops, std::byte* packed) {
  constexpr int64_t kRoundElements = 1 << 20;
  constexpr int64_t kGrain = 1 << 14;
  const SlimTensor plain = readable(weight);
  const int64_t panels = ceil_div(form.columns, kBlockColumns);
  const int64_t round =
      drops ? std::max<int64_t>(kRoundElements / (form.depth * kBlockColumns), num_threads()) : panels;
  for (int64_t first = 0; first < panels; first += round) {
    const int64_t count = std::min(round, panels - first);
    parallel_for(count, kGrain / (form.depth * kBlockColumns),
                 [&](int64_t begin, int64_t end) { pack_panels(plain, form, first + begin, first + end, packed); });
    if (drops) {
      const SlimTensor done = narrow(weight, 1, 0, std::min((first + count) * kBlockColumns, form.columns));
      drop_pages(done.bytes(), done.span_bytes());
    }
  }
}

// What the model's call keeps of this operand, or null. A few rows are rounded sooner than they are found. A layer that
// narrows a wide operand is its only user, so it is kept only if several threads need each block.
RoundedInput* kept_input(const SlimTensor& a, const CompactWeight& b, int64_t blocks, int64_t block_bytes) {
  constexpr int64_t kLeastRows = 16;
  constexpr int64_t kLeastPieceRows = 4;
  ModelCall* call = ModelCall::current();
  if (call == nullptr || a.size(0) < kLeastRows) {
    return nullptr;
  }
  RoundedInput& kept = call->rounded;
  if (kept.source.is_unchanged(a) && kept.format == b.format && kept.count == blocks) {
    return &kept;
  }
  const int64_t pieces = std::min(ceil_div<int64_t>(num_threads(), blocks), a.size(0) / blocks / kLeastPieceRows);
  if (b.depth > 2 * b.columns && pieces == 1) {
    return nullptr;
  }
  kept.source.watch({});
  if (!kept.blocks || std::cmp_less(kept.blocks->nbytes(), blocks * block_bytes)) {
    kept.blocks = Storage::allocate(blocks * block_bytes, kCpu);
  }
  kept.pieces = std::vector<RoundedInput::Piece>(blocks * pieces);
  kept.count = blocks;
  kept.format = b.format;
  kept.source.watch(a);
  return &kept;
}

// Calls round(begin, end) for the rows of the block that no other thread has taken, and waits for the rest. A thread
// starts with the piece that it has probably just written.
template <class Round>
void round_together(RoundedInput& kept, int64_t block, int64_t rows, const Round& round) {
  const int64_t count = std::ssize(kept.pieces) / kept.count;
  const std::span pieces = std::span(kept.pieces).subspan(block * count, count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t piece = (thread_number() + i) % count;
    Futex& state = pieces[piece].state;
    if (uint32_t seen = state.value.load();
        seen == RoundedInput::Missing && state.value.compare_exchange_strong(seen, RoundedInput::Taken)) {
      round(rows * piece / count, rows * (piece + 1) / count);
      state.value.store(RoundedInput::Ready);
      state.wake_all();
    }
  }
  for (RoundedInput::Piece& piece : pieces) {
    piece.state.wait(RoundedInput::Taken);
  }
}

const std::byte* advanced(const std::byte* row, int64_t offset) { return row != nullptr ? row + offset : nullptr; }

}  // namespace

CompactWeight compact_copy(const SlimTensor& weight) {
  const auto [values, copies] = unscaled(weight);
  CompactWeight form = find_compact(values, copies);
  if (!form.data) {
    const bool drops = copies.file_backed() && !is_blocked(weight) && weight.dim() == 2 && weight.stride(0) == 1;
    const auto fill = [&, &plain = values](std::byte* packed) { pack_weight(plain, form, drops, packed); };
    form.data = copies.get(values, form.key(), form.nbytes(), std::cref(fill));
  }
  return form;
}

void pack_panel(const CompactWeight& form, const std::byte* b, int64_t depth_stride, int64_t column_stride,
                int64_t columns, std::byte* spare, std::byte* panel) {
  const int64_t filled = columns == kBlockColumns ? form.depth : 0;
  std::memset(spare + filled * kBlockGroupBytes, 0, (form.padded_depth() - filled) * kBlockGroupBytes);
  if (filled > 0) {
    backends().float32->pack(b, depth_stride, column_stride, form.depth, columns, spare);
  }
  for (int64_t j = 0; filled == 0 && j < columns; ++j) {
    for (int64_t k = 0; k < form.depth; ++k) {
      std::memcpy(spare + k * kBlockGroupBytes + j * 4, b + k * depth_stride + j * column_stride, 4);
    }
  }
  compact_backend(form.format).pack(spare, form.padded_depth(), panel);
}

void aim_at(Tile& t, const CompactWeight& b, int64_t column, int64_t row) {
  t.panel_bytes = b.panel_bytes();
  t.head = b.data->data() + column / kBlockColumns * t.panel_bytes;
  t.b = t.head + b.head_bytes() + row / kBlockDepth * b.block_bytes();
}

int64_t rounded_row_bytes(const CompactWeight& b) {
  const int64_t nbytes = b.padded_depth() / kBlockDepth * compact_backend(b.format).block_bytes;
  return (ceil_div(nbytes, kCacheLine) | 1) * kCacheLine;
}

void multiply_blocks(const RowBlocks& a, const CompactWeight& b, const std::byte* factors, const Kernels& results,
                     const Epilogue& out) {
  const CompactBackend& backend = compact_backend(b.format);
  const int64_t panels = ceil_div(b.columns, kBlockColumns);
  const int64_t groups = ceil_div(panels, kGroupPanels);
  const int threads =
      threads_for(static_cast<double>(a.count * a.most_rows + kReadCost) * static_cast<double>(b.depth * b.columns));
  // With enough blocks to share out, none is rounded twice.
  const int64_t across = a.count >= int64_t{4} * threads ? 1 : groups;
  // Tiles write the results themselves when nothing is left to scale or round.
  const bool direct = backend.fuses && results.item_size == sizeof(float) && out.alpha == 1 &&
                      (out.addend == nullptr || out.beta == 1) && out.fusion.residual_factor == 1;
  const Activation& activation = out.fusion.activation;
  const GemmOutput output{out, 0, 0};
  const int64_t sums_bytes = direct ? 0 : a.most_rows * kSumsStride;

  Tasks tasks(a.count * across, threads);
  parallel(threads, [&](int thread, int team) {
    const WithoutSubnormals mode(true);
    const Scratch memory(sums_bytes + a.nbytes);
    fetch_row(out.addend, b.columns * results.item_size);
    int64_t rounded = -1;
    RowBlocks::Block block{};
    Tile& t = block.tile;
    tasks.run(thread, team, [&](int64_t task) {
      if (std::exchange(rounded, task / across) != task / across) {
        block = a.round(rounded, memory.data() + sums_bytes);
        t.c = memory.data();
        t.c_stride = direct ? out.out_stride : kSumsStride;
        t.addend_stride = out.addend_stride;
        t.far_c = direct;
        t.clamps = direct && activation.kind == Activation::Clamp;
        t.low = static_cast<float>(activation.low);
        t.high = static_cast<float>(activation.high);
        t.curve = direct && activation.kind > Activation::Clamp ? &activation : nullptr;
      }
      for (int64_t group = task % across; group < groups; group += across) {
        const int64_t column = panels * group / groups * kBlockColumns;
        const int64_t columns = std::min(panels * (group + 1) / groups * kBlockColumns, b.columns) - column;
        const Epilogue epilogue = output.at(0, block.first, column * results.item_size);
        aim_at(t, b, column);
        t.factors = advanced(factors, column * int64_t{sizeof(float)});
        if (direct) {
          t.c = epilogue.out;
          t.addend = epilogue.addend;
          t.residual = epilogue.fusion.residual;
        }
        backend.multiply(t, block.rows, columns);
        if (!direct) {
          results.finish(t.c, kSumsStride, block.rows, columns, epilogue);
        }
      }
    });
  });
}

void compact_gemm(const SlimTensor& a, const CompactWeight& b, const Kernels& results, const Epilogue& out) {
  constexpr int64_t kLeastRows = 48;  // of a block, for which a thread reads the whole weight
  constexpr int64_t kMostRows = 192;
  static constexpr int64_t kStart = 0;
  const CompactBackend& backend = compact_backend(b.format);
  const int64_t rows = a.size(0);
  const int64_t row_bytes = rounded_row_bytes(b);
  int64_t blocks = ceil_div(rows, std::clamp(l2_cache_size() / 2 / row_bytes, kLeastRows, kMostRows));
  // A thread that has whole rows rounds them alone, and finds them in its own cache for the next layer.
  if (const int64_t even = round_up<int64_t>(blocks, num_threads()); rows >= even * kLeastRows) {
    blocks = even;
  }
  const int64_t most = ceil_div(rows, blocks);
  const int64_t spare_bytes = b.padded_depth() * int64_t{sizeof(float)} + kRoundingSpareBytes;
  const int64_t depth = b.format == CompactFormat::Int8Rotated ? b.padded_depth() : b.depth;
  const int64_t block_bytes = round_up(most * (row_bytes + int64_t{sizeof(std::byte*) + sizeof(RowScale)}), kCacheLine);
  RoundedInput* const kept = kept_input(a, b, blocks, block_bytes);
  const auto round = [&](int64_t index, std::byte* spare) {
    const int64_t first = rows * index / blocks;
    const int64_t count = rows * (index + 1) / blocks - first;
    std::byte* memory = kept != nullptr ? kept->blocks->data() + index * block_bytes : spare + spare_bytes;
    auto* starts = reinterpret_cast<const std::byte**>(memory + most * row_bytes);
    auto* scales = reinterpret_cast<RowScale*>(starts + most);
    const auto round_rows = [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        starts[row] = memory + row * row_bytes;
      }
      backend.round_rows({a.bytes() + (first + begin) * byte_stride(a, 0), end - begin, byte_stride(a, 0), b.depth},
                         memory + begin * row_bytes, row_bytes, scales + begin, spare);
    };
    kept != nullptr ? round_together(*kept, index, count, round_rows) : round_rows(0, count);
    Tile t{};
    t.a = starts;
    t.offsets = &kStart;
    t.segments = 1;
    t.steps = ceil_div(depth, backend.step_depth);
    t.scales = scales;
    return RowBlocks::Block{t, first, count};
  };
  multiply_blocks({blocks, most, spare_bytes + block_bytes, std::cref(round)}, b, nullptr, results, out);
}

}  // namespace slim::cpu
