// Each thread takes a rectangle of the output, in blocks of rows whose part of `a` stays in the level 2 cache.
// A block meets one panel of `b` at a time, in slices of its depth. Packed slices follow each other in memory, and
// the tiles of one slice share out the prefetching of the next, so weights arrive from memory during the arithmetic.
// They fetch its two halves side by side, which some processors serve faster than one run.
#include "cpu/gemm/gemm.h"

#include <numeric>

#include "core/blocked.h"
#include "core/packed.h"
#include "core/pages.h"
#include "core/views.h"
#include "cpu/tasks.h"

namespace slim::cpu {
namespace {

constexpr int64_t kMostBlockRows = 768;
constexpr int64_t kLeastBlockRows = 96;
constexpr int64_t kSliceSteps = 256;
constexpr int64_t kSliceBytesPerTile = 16384;

struct Range {
  int64_t begin, end;
};

Range share(int64_t count, int64_t part, int64_t parts) { return {count * part / parts, count * (part + 1) / parts}; }

int64_t packed_batch_bytes(const Backend& backend, int64_t depth, int64_t columns) {
  return depth * round_up(columns, backend.lanes) * backend.item_size;
}

// The size of the fewest equal parts, none above `most`, that cover `count`.
int64_t even_part(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

void locate_rows(const GemmRows& a, int64_t batch, int64_t first, int64_t count, const std::byte** rows) {
  const int64_t run = a.sizes.back();
  for (int64_t done = 0; done < count;) {
    const std::byte* row = a.data + batch * a.batch_stride;
    int64_t index = first + done;
    const int64_t end = std::min(count, done + run - index % run);
    for (size_t axis = a.sizes.size(); axis-- > 0; index /= a.sizes[axis]) {
      row += index % a.sizes[axis] * a.strides[axis];
    }
    for (; done < end; ++done, row += a.strides.back()) {
      rows[done] = row;
    }
  }
}

bool tiles_can_fuse(const Backend& backend, const Fusion& fusion) {
  const Activation& activation = fusion.activation;
  if (activation.kind == Activation::None && fusion.residual == nullptr) {
    return true;
  }
  return backend.activate != nullptr && fusion.residual_factor == 1;
}

// One thread's part of a product.
class Worker {
 public:
  Worker(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out)
      : backend_(backend), a_(a), b_(b), out_(out), lhs_size_(item_size(backend.lhs_dtype)) {}

  void run(int64_t batch, Range rows, int64_t panel) {
    if (batch != batch_ || rows.begin != first_row_) {
      batch_ = batch;
      first_row_ = rows.begin;
      choose_slices(rows.end - rows.begin);
      locate_rows(a_, batch, rows.begin, rows.end - rows.begin, rows_.data());
    }
    run_panel(batch, rows.begin, rows.end - rows.begin, panel * backend_.panel);
  }

 private:
  static std::byte* reserve(StorageRef& buffer, int64_t nbytes) {
    if (!buffer || std::cmp_less(buffer->nbytes(), nbytes)) {
      buffer = Storage::allocate(nbytes, kCpu);
    }
    return buffer->data();
  }

  // Few rows wait on memory, and overlap it best with short slices. Many rows gain more from long runs of a tile.
  void choose_slices(int64_t rows) {
    const int64_t step_bytes = backend_.panel * backend_.step_depth * backend_.item_size;
    // With AVX-512's wide panels, slices are best so short that a second tile finds them in the level 1 cache.
    const bool wide = step_bytes >= 4 * kCacheLine;
    const int64_t tiles = std::max<int64_t>(ceil_div(rows, backend_.tile_rows) - (wide ? 1 : 0), 1);
    const int64_t most =
        b_.weight ? std::min(tiles * kSliceBytesPerTile, l2_cache_size() / 8) / step_bytes : kSliceSteps;
    const int64_t steps = a_.segment_length / backend_.step_depth;
    slice_length_ = even_part(steps, most) * backend_.step_depth;
    slice_segments_ = even_part(std::ssize(a_.segments), std::max<int64_t>(most / steps, 1));
  }

  // The slice of the panel at `column` that covers `depth` products from the k-th.
  const std::byte* slice(int64_t batch, int64_t column, int64_t k, int64_t depth) {
    const int64_t columns = std::min(backend_.panel, b_.columns - column);
    const int64_t width = round_up(columns, backend_.lanes);
    const std::byte* matrix = b_.data + batch * b_.batch_stride;
    if (b_.packed) {
      return matrix + (column * b_.depth + k * width) * backend_.item_size;
    }
    std::byte* packed = reserve(slice_, depth * width * backend_.item_size);
    backend_.pack(matrix + k * b_.depth_stride + column * b_.column_stride, b_.depth_stride, b_.column_stride, depth,
                  columns, packed);
    return packed;
  }

  void run_panel(int64_t batch, int64_t row, int64_t rows, int64_t column) {
    const int64_t columns = std::min(backend_.panel, b_.columns - column);
    const int64_t width = round_up(columns, backend_.lanes);
    const Epilogue epilogue = out_.take != nullptr ? Epilogue{} : out_.at(batch, row, column * backend_.item_size);
    // Tiles write the results themselves when nothing is left to scale or round.
    const bool direct = backend_.item_size == backend_.sum_size && epilogue.alpha == 1 &&
                        (epilogue.addend == nullptr || epilogue.beta == 1) && tiles_can_fuse(backend_, epilogue.fusion);
    Tile t{};
    t.a = rows_.data();
    t.a_step = lhs_size_ * backend_.step_depth;
    t.c_stride = direct ? epilogue.out_stride : width * backend_.sum_size;
    t.c = direct ? epilogue.out : reserve(sums_, rows * t.c_stride);
    t.addend = direct ? epilogue.addend : nullptr;
    t.addend_stride = epilogue.addend_stride;
    t.residual = direct ? epilogue.fusion.residual : nullptr;
    const bool clamps = direct && epilogue.fusion.activation.kind == Activation::Clamp;
    t.low = static_cast<float>(epilogue.fusion.activation.low);
    t.high = static_cast<float>(epilogue.fusion.activation.high);
    const int64_t step_bytes = width * backend_.step_depth * backend_.item_size;
    t.prefetch_step = b_.packed ? ceil_div(step_bytes, 2 * ceil_div(rows, backend_.tile_rows)) : 0;

    for (int64_t segment = 0; segment < std::ssize(a_.segments); segment += slice_segments_) {
      t.segments = std::min(slice_segments_, std::ssize(a_.segments) - segment);
      for (int64_t start = 0; start < a_.segment_length; start += slice_length_) {
        const int64_t length = std::min(slice_length_, a_.segment_length - start);
        const int64_t offset = a_.segments[segment] + start * lhs_size_;
        t.offsets = t.segments == 1 ? &offset : &a_.segments[segment];
        t.steps = length / backend_.step_depth;
        t.b = slice(batch, column, segment * a_.segment_length + start, t.segments * length);
        t.prefetch = b_.packed ? t.b + t.segments * t.steps * step_bytes : t.b;
        t.prefetch_apart = b_.packed ? t.segments * t.steps * step_bytes / 2 : 0;
        t.far_c = t.addend != t.c || rows > kLeastBlockRows / 2;
        t.clamps = clamps && segment + t.segments == std::ssize(a_.segments) && start + length == a_.segment_length;
        backend_.multiply(t, rows, direct ? columns : width);
        t.residual = nullptr;
        t.addend = t.c;
        t.addend_stride = t.c_stride;
      }
    }
    if (out_.take != nullptr) {
      (*out_.take)({t.c, t.c_stride, batch, row, rows, column, columns});
    } else if (!direct) {
      backend_.finish(t.c, t.c_stride, rows, columns, epilogue);
    } else if (epilogue.fusion.activation.kind > Activation::Clamp) {
      backend_.activate(t.c, t.c_stride, rows, columns, epilogue.fusion.activation);
    }
  }

  const Backend& backend_;
  const GemmRows& a_;
  const GemmColumns& b_;
  const GemmOutput& out_;
  int64_t lhs_size_;
  int64_t batch_ = -1, first_row_ = -1;  // of the block that rows_ locates
  int64_t slice_length_ = 0, slice_segments_ = 0;
  StorageRef slice_, sums_;
  std::array<const std::byte*, kMostBlockRows> rows_;
};

// Into how many parts a team cuts the rows of a matrix; the other factor cuts its panels. The cost of a part is its
// arithmetic, plus fetching each of its panels and rows once.
int64_t best_row_parts(int64_t rows, int64_t panels, int64_t team, bool packed, bool pixels) {
  const double panel_cost = packed ? 8 : 24;  // in rows of arithmetic
  constexpr double kRowCost = 0.25;           // in panels of arithmetic
  constexpr double kMovingPixels = 1.08;
  int64_t best = 1;
  double least = 0;
  for (int64_t parts = 1; parts <= team; ++parts) {
    const double cost = (static_cast<double>(ceil_div(rows, parts)) + panel_cost) *
                        (static_cast<double>(ceil_div(panels, team / parts)) + kRowCost);
    // A thread that has all the channels of its pixels finds them in its own cache for the next layer.
    const double felt = pixels && parts < team ? cost * kMovingPixels : cost;
    if (parts == 1 || felt < least) {
      best = parts;
      least = felt;
    }
  }
  return best;
}

// How many threads share each matrix, so that a few batches still keep the whole team busy.
int64_t parts_per_batch(int64_t batches, int64_t team) {
  return batches >= 8 * team ? 1 : team / std::gcd(batches, team);
}

Dims format_of(const Backend& backend, int64_t batches, int64_t depth, int64_t columns) {
  return {backend.panel, backend.step_depth, batches, depth, columns};
}

// A constant right operand, without the batches that repeat it.
struct Weight {
  const Backend& backend;
  GemmColumns plain;
  SlimTensor distinct;
  int64_t batches;

  Weight(const Backend& table, const SlimTensor& matrices)
      : backend(table),
        plain(GemmColumns::of(matrices)),
        distinct(plain.batch_stride == 0 && plain.batches > 1 ? select(matrices, 0, 0) : matrices),
        batches(plain.batch_stride == 0 ? 1 : plain.batches) {
    plain.weight = true;
  }
  int64_t batch_bytes() const { return packed_batch_bytes(backend, plain.depth, plain.columns); }
  StorageRef find() const {
    return copies_of(distinct).find(distinct, format_of(backend, batches, plain.depth, plain.columns));
  }
  GemmColumns over(StorageRef packed) const {
    GemmColumns b = plain;
    if (packed) {
      b.data = packed->data();
      b.batch_stride = batches > 1 ? batch_bytes() : 0;
      b.packed = true;
      b.owner = std::move(packed);
    }
    return b;
  }
};

}  // namespace

GemmColumns GemmColumns::of(const SlimTensor& matrices) {
  const bool batched = matrices.dim() == 3;
  const int64_t size = matrices.item_size();
  return {matrices.bytes(),          batched ? matrices.size(0) : 1,          matrices.size(-2),
          matrices.size(-1),         batched ? matrices.stride(0) * size : 0, matrices.stride(-2) * size,
          matrices.stride(-1) * size};
}

GemmColumns GemmColumns::packed_once(const Backend& backend, const SlimTensor& weight, int64_t batches, int64_t depth,
                                     int64_t columns,
                                     const std::function<SlimTensor(int64_t first, int64_t count)>& arrange) {
  const int64_t batch_bytes = packed_batch_bytes(backend, depth, columns);
  const auto fill = [&](std::byte* packed) {
    // A panel at a time, so that no copy of the whole is made on the way.
    const SlimTensor whole = batches == 1 && reads_in_parts(weight) ? SlimTensor() : readable(arrange(0, columns));
    const int64_t panels = ceil_div(columns, backend.panel);
    constexpr int64_t kGrain = 1 << 15;
    parallel_for(batches * panels, kGrain / (depth * backend.panel), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % panels * backend.panel;
        const int64_t count = std::min(backend.panel, columns - column);
        const SlimTensor part =
            whole.defined() ? narrow(whole, whole.dim() - 1, column, count) : readable(arrange(column, count));
        const GemmColumns b = of(part);
        backend.pack(b.data + i / panels * b.batch_stride, b.depth_stride, b.column_stride, depth, count,
                     packed + i / panels * batch_bytes + column * depth * backend.item_size);
      }
    });
  };
  const StorageRef packed = copies_of(weight).get(weight, format_of(backend, batches, depth, columns),
                                                  batches * batch_bytes, std::cref(fill));
  return {packed->data(), batches, depth, columns, batch_bytes, 0, 0, true, true, packed};
}

GemmColumns GemmColumns::for_rows(const Backend& backend, const SlimTensor& matrices, int64_t rows) {
  constexpr int64_t kManyRows = 128;  // with fewer, making the copy costs several times the product
  const Weight w(backend, matrices);
  StorageRef packed = w.find();
  if (!packed &&
      (is_blocked(matrices) || copies_of(matrices).repays(w.distinct, w.batches * w.batch_bytes(), rows > kManyRows))) {
    packed =
        packed_once(backend, w.distinct, w.batches, w.plain.depth, w.plain.columns, [&](int64_t first, int64_t count) {
          return narrow(w.distinct, w.distinct.dim() - 1, first, count);
        }).owner;
  }
  return w.over(std::move(packed));
}

// The weight stays in memory once: as the copy if its own pages could be given back, else as itself.
GemmColumns GemmColumns::for_one_row(const Backend& backend, const SlimTensor& matrices) {
  const Weight w(backend, matrices);
  PackedCopies& copies = copies_of(matrices);
  if (copies.file_backed() && backend.dot_panel != nullptr) {
    return w.over(w.find());
  }
  copies.read_in_place(w.distinct);
  return w.plain;
}

Epilogue GemmOutput::at(int64_t batch, int64_t row, int64_t column_bytes) const {
  Epilogue moved = epilogue;
  const int64_t offset = batch * batch_stride + row * epilogue.out_stride + column_bytes;
  moved.out += offset;
  moved.fusion = advanced(epilogue.fusion, offset);
  if (moved.addend != nullptr) {
    moved.addend += batch * addend_batch_stride + row * epilogue.addend_stride + column_bytes;
  }
  return moved;
}

void gemm(const Backend& backend, const GemmRows& a, const GemmColumns& b, const GemmOutput& out) {
  const int64_t rows = std::reduce(a.sizes.begin(), a.sizes.end(), int64_t{1}, std::multiplies());
  const int64_t panels = ceil_div(b.columns, backend.panel);
  const double products = static_cast<double>(b.batches * std::max(rows, backend.tile_rows)) *
                          static_cast<double>(b.depth * panels * backend.panel);
  const int threads = threads_for(products);
  const int64_t parts = parts_per_batch(b.batches, threads);
  const int64_t row_parts = best_row_parts(rows, panels, parts, b.weight, a.sizes.size() > 1);
  const int64_t panel_parts = parts / row_parts;
  // Every block packs `b` again unless it is a packed weight, so then the blocks are as tall as can be.
  const int64_t fitting = l2_cache_size() / 3 / (b.depth * item_size(backend.lhs_dtype));
  const int64_t most_rows = b.weight ? std::clamp(fitting, kLeastBlockRows, kMostBlockRows) : kMostBlockRows;
  const int64_t part_blocks = ceil_div(ceil_div(rows, row_parts), most_rows);
  const int64_t part_panels = ceil_div(panels, panel_parts);

  // Tasks count through batches, row parts, panel parts, and the blocks and panels of a part.
  Tasks tasks(b.batches * row_parts * panel_parts * part_blocks * part_panels, threads);
  parallel(threads, [&](int thread, int team) {
    const WithoutSubnormals mode(b.weight || a.sizes.size() > 1);
    fetch_row(out.epilogue.addend, b.columns * backend.item_size);
    Worker worker(backend, a, b, out);
    tasks.run(thread, team, [&](int64_t task) {
      const int64_t part = task / (part_blocks * part_panels);
      const int64_t panel = part % panel_parts * part_panels + task % part_panels;
      const int64_t block = part / panel_parts % row_parts * part_blocks + task / part_panels % part_blocks;
      const Range range = share(rows, block, row_parts * part_blocks);
      if (panel < panels && range.begin < range.end) {
        worker.run(part / (panel_parts * row_parts), range, panel);
      }
    });
  });
}

void gemv(const Backend& backend, const std::byte* a, int64_t a_batch_stride, const GemmColumns& b,
          const GemmOutput& out) {
  constexpr int64_t kChunk = 1024;
  constexpr int64_t kReadCost = 16;  // of an element from memory, in multiply-adds
  const bool dots = b.depth_stride == backend.item_size;
  const double products = static_cast<double>(b.batches * kReadCost) * static_cast<double>(b.depth * b.columns);
  parallel(threads_for(products), [&](int thread, int team) {
    const WithoutSubnormals mode(b.weight);
    alignas(kCacheLine) std::array<std::byte, kChunk * sizeof(double)> sums;
    const int64_t parts = parts_per_batch(b.batches, team);
    const Range tasks = share(b.batches * parts, thread, team);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t batch = task / parts;
      const int64_t unit = b.packed ? backend.panel : 1;
      const Range units = share(ceil_div(b.columns, unit), task % parts, parts);
      const int64_t end = std::min(units.end * unit, b.columns);
      const std::byte* row = a + batch * a_batch_stride;
      const std::byte* matrix = b.data + batch * b.batch_stride;
      for (int64_t column = units.begin * unit; column < end; column += kChunk) {
        const int64_t count = std::min(kChunk, end - column);
        if (!b.packed) {
          (dots ? backend.dot_columns : backend.add_rows)(row, matrix + column * b.column_stride,
                                                          dots ? b.column_stride : b.depth_stride, b.depth, count,
                                                          sums.data());
        }
        for (int64_t j = 0; b.packed && j < count; j += unit) {
          const int64_t width = round_up(std::min(unit, count - j), backend.lanes);
          (dots ? backend.dot_panel : backend.add_panel)(row, matrix + (column + j) * b.depth * backend.item_size,
                                                         width * backend.item_size, b.depth, width,
                                                         &sums[j * backend.sum_size]);
        }
        backend.finish(sums.data(), 0, 1, count, out.at(batch, 0, column * backend.item_size));
      }
    }
  });
}

}  // namespace slim::cpu
