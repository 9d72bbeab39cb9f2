// Instructions in which lanes exchange data. When a handler runs, all the members have arrived.
#include <algorithm>
#include <cstring>

#include "statement.h"

namespace cudasim::ptx {
namespace {

using Values = std::array<uint64_t, kLanes>;

// A destination may also be a source.
Values snapshot(const Warp& warp, Row row) {
  Values values;
  std::copy_n(warp[row], kLanes, values.begin());
  return values;
}

Mask peers(const Warp& warp, const Instruction& in, Mask mask, int lane) { return warp[in.members][lane] & mask; }

// Reading a lane that takes no part gives poison.
void shuffle(Warp& warp, const Instruction& in, Mask mask) {
  const Values values = snapshot(warp, in.op[1]);
  for (const int lane : Lanes{mask}) {
    const int b = warp[in.op[2]][lane] & 31, c = warp[in.op[3]][lane] & 0xffff, segment = c >> 8 & 31;
    const int first = lane & segment, bound = first | (c & 31 & ~segment);
    const int sources[] = {lane - b, lane + b, lane ^ b, first | (b & ~segment)};
    const bool in_range = in.mode == 0 ? sources[0] >= bound : sources[in.mode] <= bound;
    const int source = in_range ? sources[in.mode] : lane;
    warp[in.op[0]][lane] = (peers(warp, in, mask, lane) >> source & 1) != 0 ? values[source] : ~uint64_t{0};
    warp[in.second][lane] = in_range;
  }
}

void vote(Warp& warp, const Instruction& in, Mask mask) {
  const Mask votes = warp.where(in.op[1]);
  for (const int lane : Lanes{mask}) {
    const Mask voters = peers(warp, in, mask, lane), yes = votes & voters;
    const Mask results[] = {yes == voters, yes != 0, yes == voters || yes == 0, yes};
    warp[in.op[0]][lane] = results[in.mode];
  }
}

void match(Warp& warp, const Instruction& in, Mask mask) {
  const Values values = snapshot(warp, in.op[1]);
  for (const int lane : Lanes{mask}) {
    const Mask all = peers(warp, in, mask, lane);
    Mask same = 0;
    for (const int other : Lanes{all}) {
      same |= Mask{in.type.extend(values[other] ^ values[lane]) == 0} << other;
    }
    warp[in.op[0]][lane] = in.mode == 0 || same == all ? same : 0;
    warp[in.second][lane] = same == all;
  }
}

void reduce(Warp& warp, const Instruction& in, Mask mask) {
  const Values values = snapshot(warp, in.op[1]);
  for (const int lane : Lanes{mask}) {
    int64_t total = in.type.extend(values[lane]);
    for (const int other : Lanes{peers(warp, in, mask, lane) & ~(Mask{1} << lane)}) {
      const int64_t x = in.type.extend(values[other]);
      const int64_t results[] = {total + x, std::min(total, x), std::max(total, x), total & x, total | x, total ^ x};
      total = results[in.mode];
    }
    warp[in.op[0]][lane] = total;
  }
}

void active_mask(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    warp[in.op[0]][lane] = mask;
  }
}

void require_whole_warp(Mask mask) {
  require(mask == kAllLanes, "a matrix instruction needs all 32 lanes", CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

// Lanes 8i to 8i + 7 point at the rows of matrix i. `flag` is .trans.
void load_matrices(Warp& warp, const Instruction& in, Mask mask) {
  require_whole_warp(mask);
  const Values addresses = snapshot(warp, in.op[in.count]);
  for (int i = 0; i < in.count; ++i) {
    uint16_t tile[8][8];
    for (int row = 0; row < 8; ++row) {
      const uint64_t address = addresses[8 * i + row] + in.offset[0];
      std::memcpy(tile[row], locate(warp, 8 * i + row, in.space, address, 16), 16);
      watch(warp, 8 * i + row, in, address, 16, Races::kRead);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto at = [&](int column) -> uint64_t { return in.flag ? tile[column][lane / 4] : tile[lane / 4][column]; };
      warp[in.op[i]][lane] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
    }
  }
}

// The commonest formats are read and written here, since products take most of a simulation's time.
inline double element(uint64_t bits, const Type& type) {
  if (type.format.exponent_bits == 8 && type.is_float()) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits << (32 - type.bits)) >>
                                (23 - type.format.fraction_bits) << (23 - type.format.fraction_bits));
  }
  if (type.format == kF16 && type.is_float()) {
    static const auto halves = [] {
      std::vector<float> all(1 << 16);
      std::ranges::generate(all, [next = 0]() mutable { return decode(next++, kF16); });
      return all;
    }();
    return halves[bits & 0xffff];
  }
  return type.is_float() ? read_float(bits, type, false) : static_cast<double>(static_cast<int64_t>(type.extend(bits)));
}

inline uint64_t bits_of(double value, const Type& type) {
  return !type.is_float()      ? static_cast<int64_t>(value)
         : type.format == kF32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                               : encode(value, type.format);
}

// D = A B + C for m16n8kK. `type` is that of C and D, `source` that of A, `count` is K, and `mode` is B's kind.
// A lane's group (lane / 4) picks its row of A and C and its column of B; its place in the group picks the rest.
void multiply_matrices(Warp& warp, const Instruction& in, Mask mask) {
  require_whole_warp(mask);
  Type b_type = in.source;
  b_type.kind = static_cast<Type::Kind>(in.mode);
  const int per_register = 32 / in.source.bits, b_registers = in.count / (4 * per_register);
  const int packed = 32 / in.type.bits, c_registers = 4 / packed;
  const Row *a_rows = &in.op[c_registers], *b_rows = a_rows + 2 * b_registers, *c_rows = b_rows + b_registers;
  warp.block->work.tensor_operations += 2 * 16 * 8 * in.count;
  double a[16][32], b[32][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < b_registers; ++i) {
      for (int e = 0; e < per_register; ++e) {
        const int k = (4 * i + lane % 4) * per_register + e, shift = e * in.source.bits;
        a[lane / 4][k] = element(warp[a_rows[2 * i]][lane] >> shift, in.source);
        a[lane / 4 + 8][k] = element(warp[a_rows[2 * i + 1]][lane] >> shift, in.source);
        b[k][lane / 4] = element(warp[b_rows[i]][lane] >> shift, b_type);
      }
    }
  }
  double products[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < in.count; ++k) {
#pragma GCC unroll 8
      for (int column = 0; column < 8; ++column) {
        products[row][column] += a[row][k] * b[k][column];
      }
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    uint64_t results[4] = {};
    for (int i = 0; i < 4; ++i) {
      const int shift = i % packed * in.type.bits;
      double sum = element(warp[c_rows[i / packed]][lane] >> shift, in.type);
      sum += products[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
      sum = in.saturate ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum;
      results[i / packed] |= bits_of(sum, in.type) << shift;
    }
    for (int i = 0; i < c_registers; ++i) {
      warp[in.op[i]][lane] = results[i];
    }
  }
}

Handler decode_mma(Statement& statement, Instruction& in) {
  const int shape = statement.take_one({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  if (shape < 0 || statement.types.size() != 4 || !statement.take("row") || !statement.take("col") ||
      in.type.bits != in.source.bits || in.type.bits > 32 || in.type.bits < 16) {
    return nullptr;
  }
  in.count = 4 << shape;
  in.source = statement.types[1];
  in.mode = statement.types[2].kind;
  in.saturate = statement.take("satfinite");
  const uint8_t c = in.type.bits / 8, b = in.count * in.source.bits / 128, a = 2 * b;
  return statement.widths == std::vector<uint8_t>{c, a, b, c} ? multiply_matrices : nullptr;
}

// The executor does a barrier's work. It wants the operands as: number, thread count, predicate, result.
Handler decode_barrier(Statement& statement, Instruction& in) {
  statement.take("cta");
  in.is_aligned = statement.take("aligned") || statement.name == "bar";
  const int kind = statement.take_one({"sync", "arrive", "red"});
  in.flow = Flow::kBarrier;
  in.flag = kind == 1;
  if (statement.take("warp")) {
    in.flow = Flow::kWarpBarrier;
    in.members = in.op[0];
  } else if (kind == 2) {
    in.mode = std::max(statement.take_one({"popc", "and", "or"}), 0);
    const bool has_count = statement.widths.size() == 4;
    in.op = {in.op[1], has_count ? in.op[2] : kZero, in.op[has_count ? 3 : 2], in.op[0]};
  } else {
    in.op = {in.op[0], in.op[1], kZero, kSink};
  }
  return kind < 0 ? nullptr : +[](Warp&, const Instruction&, Mask) {};
}

}  // namespace

Handler decode_collective(Statement& statement, Instruction& in) {
  const std::string_view name = statement.name;
  if (name == "activemask") {
    return active_mask;
  }
  if (name == "bar" || name == "barrier") {
    return decode_barrier(statement, in);
  }
  if (statement.widths.empty() || !statement.take("sync")) {
    return nullptr;
  }
  in.flow = Flow::kCollective;
  if (name == "mma" && statement.take("aligned")) {
    return decode_mma(statement, in);
  }
  if (name == "ldmatrix" && statement.take("aligned") && statement.take("m8n8")) {
    in.count = 1 << std::max(statement.take_one({"x1", "x2", "x4"}), 0);
    in.flag = statement.take("trans");
    in.space = statement.take_space();
    return load_matrices;
  }
  in.members = in.op[statement.widths.size() - 1];
  const auto choose = [&](Handler handler, std::initializer_list<std::string_view> modes) {
    const int mode = statement.take_one(modes);
    in.mode = mode;
    return mode < 0 || in.type.is_float() ? nullptr : handler;
  };
  return name == "shfl"    ? choose(shuffle, {"up", "down", "bfly", "idx"})
         : name == "vote"  ? choose(vote, {"all", "any", "uni", "ballot"})
         : name == "match" ? choose(match, {"any", "all"})
         : name == "redux" ? choose(reduce, {"add", "min", "max", "and", "or", "xor"})
                           : nullptr;
}

}  // namespace cudasim::ptx
