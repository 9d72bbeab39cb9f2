// A decoded kernel, and the state that its instructions act on.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "../fault.h"
#include "../formats.h"
#include "../memory.h"
#include "../tally.h"
#include "races.h"

namespace cudasim::ptx {

inline constexpr int kLanes = 32;
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

// Every operand is a row of 32 values, one per lane: registers, immediates and special registers alike.
// The bits of a value above its type's width are arbitrary, so a reader narrows it.
using Row = uint32_t;
enum FixedRow : Row {
  kSink,
  kZero,
  kCarry,
  kTid,
  kNtid = kTid + 3,
  kCtaid = kNtid + 3,
  kNctaid = kCtaid + 3,
  kLaneId = kNctaid + 3,
  kWarpId,
  kLanemaskEq,
  kLanemaskLt,
  kLanemaskLe,
  kLanemaskGt,
  kLanemaskGe,
  kDynamicSharedSize,
  kFixedRows
};

// The small state spaces are windows at the bottom of the generic address space, so an address has the same value in
// its own space and as a generic one. Constant memory is global memory.
enum class Space : uint8_t { kGeneric, kShared, kLocal, kParam, kGlobal };
inline constexpr int kWindowBits = 24;
constexpr uint64_t window(Space space) { return static_cast<uint64_t>(space) << kWindowBits; }
constexpr Space space_of(uint64_t address) {
  return address >= window(Space::kShared) && address < window(Space::kGlobal)
             ? static_cast<Space>(address >> kWindowBits)
             : Space::kGlobal;
}
inline constexpr uint32_t kDynamicSharedOffset = 1 << 16;
inline constexpr uint32_t kDefaultSharedLimit = 48 << 10;

struct Type {
  enum Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat };
  Kind kind = kBits;
  uint8_t bits = 0;   // of one element
  uint8_t count = 1;  // 2 for packed pairs
  Format format{};

  bool is_signed() const { return kind == kSigned; }
  bool is_float() const { return kind == kFloat; }
  uint32_t bytes() const { return bits * count / 8; }
  // Sign- or zero-extends the low `bits` of a value.
  uint64_t extend(uint64_t value) const {
    const uint64_t sign = uint64_t{is_signed()} << (bits - 1);
    return ((value & ~uint64_t{0} >> (64 - bits)) ^ sign) - sign;
  }
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

enum class Flow : uint8_t { kNext, kBranch, kExit, kCollective, kWarpBarrier, kBarrier };

struct Instruction {
  Handler run = nullptr;
  Flow flow = Flow::kNext;
  bool guard_negated = false;
  Row guard = kSink;         // kSink: unguarded
  std::array<Row, 16> op{};  // in source order, with vectors flattened
  Row second = kSink;        // the `p` of a destination `d|p`
  Row members = kSink;       // a collective's member mask; kSink: the whole warp
  uint32_t target = 0;
  std::array<int64_t, 2> offset{};  // of the address operands
  Type type, source;
  Space space = Space::kGeneric;
  Rounding rounding = Rounding::kNearestEven;
  uint8_t count = 1;        // elements of a vector, or whatever else the handler counts
  uint8_t mode = 0;         // the handler's choice among its modifiers
  uint8_t combine = 0;      // how a comparison merges with a predicate
  uint8_t operations = 0;   // on floats, in each lane
  bool is_strong = false;   // a volatile access, or one with a memory order: it may meet another thread's
  bool fences = false;      // it acquires or releases
  bool is_aligned = false;  // a barrier that all the lanes of a warp must reach together
  bool flush = false, saturate = false, relu = false, flag = false;
  Handler rounded = nullptr;  // what `run` calls once it has set the host's rounding mode
  std::string_view text;
};

struct Parameter {
  uint32_t offset, size;
};

struct Program {
  std::string name;
  std::vector<Instruction> code;
  std::vector<std::pair<Row, uint64_t>> constants;
  std::vector<Parameter> parameters;
  Row rows = kFixedRows;
  uint32_t parameter_bytes = 0, shared_bytes = 0, local_bytes = 0;
  uint32_t max_threads = 1024;
  std::array<uint32_t, 3> required_block{};  // zeros: any
};

struct Launch {
  std::array<uint32_t, 3> grid, block;
  uint32_t dynamic_shared_bytes;
  int device;
  std::vector<std::byte> parameters;
};

struct Block {
  const Program& program;
  Launch& launch;
  const Memory& memory;
  std::vector<std::byte> shared;
  Races races{shared.size()};
  Allocation recent{};  // of the last global access
  Tally work{};
};

// A cp.async that has been read but not yet written.
struct AsyncCopy {
  std::byte* destination;
  std::array<std::byte, 16> data;
  uint32_t size, lane, group;
};

struct Warp {
  Block* block;
  int index;
  uint64_t* registers;
  std::byte* local;
  std::vector<AsyncCopy> copies;
  std::array<uint32_t, kLanes> committed_groups;

  uint64_t* operator[](Row row) const { return registers + size_t{row} * kLanes; }
  Mask where(Row predicate) const {
    const uint64_t* values = (*this)[predicate];
    uint64_t mask = 0;
    for (uint64_t lane = 0; lane < kLanes; ++lane) {
      mask |= (values[lane] & 1) << lane;
    }
    return mask;
  }
};

// `for (int lane : Lanes{mask})`
struct Lanes {
  Mask mask;
  Lanes begin() const { return *this; }
  static Lanes end() { return {0}; }
  bool operator==(const Lanes&) const = default;
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
};

// op[0] = f(op[1], op[2], op[3]) in each active lane. For cheap functions that cannot trap: it computes all lanes and
// keeps the active ones, which the compiler vectorises.
template <typename F>
void map_all(Warp& warp, const Instruction& in, Mask mask, F f) {
  uint64_t* d = warp[in.op[0]];
  const uint64_t *a = warp[in.op[1]], *b = warp[in.op[2]], *c = warp[in.op[3]];
#pragma GCC ivdep
  for (uint64_t lane = 0; lane < kLanes; ++lane) {
    const uint64_t keep = (uint64_t{mask} >> lane & 1) - 1;
    d[lane] = (d[lane] & keep) | (static_cast<uint64_t>(f(a[lane], b[lane], c[lane])) & ~keep);
  }
}

// Runs the whole grid. Throws a Fault that names the kernel, the block and the instruction.
Tally execute(const Program& program, Launch& launch, const Memory& memory);

}  // namespace cudasim::ptx
