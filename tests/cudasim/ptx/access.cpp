// Loads, stores, atomics and asynchronous copies.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "statement.h"

namespace cudasim::ptx {
namespace {

[[noreturn]] void out_of_bounds(const char* space, uint64_t offset, uint32_t size, uint64_t limit) {
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "%u bytes at offset %ld are out of bounds of %lu bytes of %s memory", size, offset,
       limit, space);
}

inline std::byte* within(const char* space, std::byte* start, uint64_t offset, uint32_t size, uint64_t limit) {
  if (offset + size > limit) {
    out_of_bounds(space, offset, size, limit);
  }
  return start + offset;
}

[[gnu::always_inline]] inline std::byte* checked(Warp& warp, int lane, Space space, uint64_t address, uint32_t size,
                                                 bool writes) {
  Block& block = *warp.block;
  if (space != Space::kGeneric && space != Space::kGlobal) {
    address = static_cast<uint32_t>(address);  // it may come from a 32-bit register
  }
  if ((address & (size - 1)) != 0) {
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "%#lx is misaligned for an access of %u bytes", address, size);
  }
  const Space actual = space_of(address);
  // A device function's parameters are in local memory.
  if (space != actual && space != Space::kGeneric && !(space == Space::kParam && actual == Space::kLocal)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "%#lx is out of bounds of the instruction's state space", address);
  }
  const uint64_t offset = address - window(actual);
  switch (actual) {
    case Space::kShared:
      block.work.shared_bytes[writes] += size;
      return offset < kDynamicSharedOffset
                 ? within("static shared", block.shared.data(), offset, size, block.program.shared_bytes)
                 : within("dynamic shared", block.shared.data() + kDynamicSharedOffset, offset - kDynamicSharedOffset,
                          size, block.launch.dynamic_shared_bytes);
    case Space::kLocal:
      return within("local", warp.local + size_t{block.program.local_bytes} * lane, offset, size,
                    block.program.local_bytes);
    case Space::kParam:
      return within("parameter", block.launch.parameters.data(), offset, size, block.program.parameter_bytes);
    default:
      block.work.global_bytes[writes] += size;
      if (!block.recent.holds(address, size)) {
        block.recent = block.memory.reach(address, size, block.launch.device, CUDA_ERROR_ILLEGAL_ADDRESS);
      }
      return block.recent.bytes + (address - block.recent.address);
  }
}

template <typename T>
void load(Warp& warp, const Instruction& in, Mask mask) {
  const uint64_t* base = warp[in.op[in.count]];
  const uint64_t sign = uint64_t{in.type.is_signed()} << (8 * sizeof(T) - 1);
  for (const int lane : Lanes{mask}) {
    const std::byte* from = checked(warp, lane, in.space, base[lane] + in.offset[0], sizeof(T) * in.count, false);
    watch(warp, lane, in, base[lane] + in.offset[0], sizeof(T) * in.count, Races::kRead);
    for (int i = 0; i < in.count; ++i) {
      T value;
      std::memcpy(&value, from + i * sizeof(T), sizeof(T));
      warp[in.op[i]][lane] = (value ^ sign) - sign;
    }
  }
}

template <typename T>
void store(Warp& warp, const Instruction& in, Mask mask) {
  const uint64_t* base = warp[in.op[0]];
  for (const int lane : Lanes{mask}) {
    std::byte* to = checked(warp, lane, in.space, base[lane] + in.offset[0], sizeof(T) * in.count, true);
    bool changes = false;
    for (int i = 0; i < in.count; ++i) {
      changes |= std::memcmp(to + i * sizeof(T), &warp[in.op[1 + i]][lane], sizeof(T)) != 0;
      std::memcpy(to + i * sizeof(T), &warp[in.op[1 + i]][lane], sizeof(T));
    }
    watch(warp, lane, in, base[lane] + in.offset[0], sizeof(T) * in.count, changes ? Races::kWrite : Races::kIdleWrite);
  }
}

enum Atomic : uint8_t { kAdd, kAnd, kOr, kXor, kExchange, kCompareAndSwap, kMin, kMax, kIncrement, kDecrement };

uint64_t updated(const Instruction& in, uint64_t old, uint64_t b, uint64_t c) {
  const Type& type = in.type;
  if (type.is_float()) {
    uint64_t sum = 0;
    for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
      sum |= encode(decode(old >> shift, type.format) + decode(b >> shift, type.format), type.format) << shift;
    }
    return sum;
  }
  old = type.extend(old);
  b = type.extend(b);
  const bool less = type.is_signed() ? static_cast<int64_t>(old) < static_cast<int64_t>(b) : old < b;
  const uint64_t results[] = {old + b,
                              old & b,
                              old | b,
                              old ^ b,
                              b,
                              old == b ? c : old,
                              less ? old : b,
                              less ? b : old,
                              less ? old + 1 : 0,
                              old == 0 || old > b ? b : old - 1};
  return results[in.mode];
}

void atomic(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    std::byte* at = locate(warp, lane, in.space, warp[in.op[1]][lane] + in.offset[0], in.type.bytes(), true);
    uint64_t old = 0;
    std::memcpy(&old, at, in.type.bytes());
    const uint64_t value = updated(in, old, warp[in.op[2]][lane], warp[in.op[3]][lane]);
    std::memcpy(at, &value, in.type.bytes());
    watch(warp, lane, in, warp[in.op[1]][lane] + in.offset[0], in.type.bytes(), Races::kWrite);
    warp[in.op[0]][lane] = old;
  }
}

void watch_copy(Warp& warp, const AsyncCopy& copy, Races::Kind kind) {
  Block& block = *warp.block;
  block.races.shared({warp.index, static_cast<int>(copy.lane)}, copy.destination - block.shared.data(), copy.size,
                     kind);
}

// The destination holds poison until the copy is waited for. The source must be aligned even if none of it is read.
void start_copy(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    const uint32_t size = warp[in.op[2]][lane], available = warp[in.op[3]][lane];
    require((size == 4 || size == 8 || size == 16) && available <= size, "bad copy size",
            CUDA_ERROR_ILLEGAL_INSTRUCTION);
    AsyncCopy copy{locate(warp, lane, Space::kShared, warp[in.op[0]][lane] + in.offset[0], size, true),
                   {},
                   size,
                   static_cast<uint32_t>(lane),
                   warp.committed_groups[lane]};
    const uint64_t from = warp[in.op[1]][lane] + in.offset[1];
    require(from % size == 0, "the source is misaligned", CUDA_ERROR_MISALIGNED_ADDRESS);
    if (available != 0) {
      Block& block = *warp.block;
      if (!block.recent.holds(from, available)) {
        block.recent = block.memory.reach(from, available, block.launch.device, CUDA_ERROR_ILLEGAL_ADDRESS);
      }
      std::memcpy(copy.data.data(), block.recent.bytes + (from - block.recent.address), available);
      block.work.global_bytes[0] += available;
      block.races.global(from, available / 4 * 4, Races::kRead);
    }
    watch_copy(warp, copy, Races::kCopyStarted);
    std::memset(copy.destination, kPoison, size);
    warp.copies.push_back(copy);
  }
}

void commit_copies(Warp& warp, const Instruction&, Mask mask) {
  for (const int lane : Lanes{mask}) {
    ++warp.committed_groups[lane];
  }
}

// `flag` marks wait_all, which also commits.
void await_copies(Warp& warp, const Instruction& in, Mask mask) {
  commit_copies(warp, in, in.flag ? mask : 0);
  std::erase_if(warp.copies, [&](const AsyncCopy& copy) {
    const bool is_due =
        (mask >> copy.lane & 1) != 0 && copy.group + warp[in.op[0]][copy.lane] < warp.committed_groups[copy.lane];
    if (is_due) {
      std::memcpy(copy.destination, copy.data.data(), copy.size);
      watch_copy(warp, copy, Races::kIdleWrite);
    }
    return is_due;
  });
}

void nothing(Warp&, const Instruction&, Mask) {}

void fence(Warp& warp, const Instruction&, Mask) { warp.block->races.trust_blocks(); }

// Memory is sequentially consistent and has no cache, so orderings, scopes and hints change no value.
void drop_hints(Statement& statement, Instruction& in) {
  std::erase_if(statement.modifiers,
                [](std::string_view word) { return word.starts_with("L1::") || word.starts_with("L2"); });
  const int order = statement.take_one({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  in.is_strong = order >= 1;
  in.fences = order >= 3;
  statement.take_one({"cta", "gpu", "gl", "sys"});
  statement.take_one({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  statement.take("nc");
}

Handler decode_copy(Statement& statement, Instruction& in) {
  if (statement.take("commit_group")) {
    return commit_copies;
  }
  if (const int wait = statement.take_one({"wait_group", "wait_all"}); wait >= 0) {
    in.flag = wait == 1;
    return await_copies;
  }
  if (statement.widths.size() - statement.take("L2::cache_hint") == 3) {
    in.op[3] = in.op[2];
  }
  drop_hints(statement, in);
  return statement.take_space() == Space::kGlobal && statement.take_space() == Space::kShared ? start_copy : nullptr;
}

}  // namespace

std::byte* locate(Warp& warp, int lane, Space space, uint64_t address, uint32_t size, bool writes) {
  return checked(warp, lane, space, address, size, writes);
}

void watch(Warp& warp, int lane, const Instruction& in, uint64_t address, uint32_t size, Races::Kind kind) {
  Races& races = warp.block->races;
  address = in.space == Space::kGeneric || in.space == Space::kGlobal ? address : static_cast<uint32_t>(address);
  if (in.is_strong) {
    if (in.fences) {
      races.trust_blocks();
    }
  } else if (space_of(address) == Space::kShared) {
    races.shared({warp.index, lane}, address - window(Space::kShared), size, kind);
  } else if (space_of(address) == Space::kGlobal) {
    races.global(address, size, kind);
  }
}

void fail_assertion(Warp& warp, const Instruction& in, Mask mask) {
  const int lane = *Lanes{mask};
  const auto argument = [&](int i, uint32_t size) {
    uint64_t value = 0;
    std::memcpy(&value, locate(warp, lane, Space::kParam, warp[in.op[i]][lane], size), size);
    return value;
  };
  // Triton's strings have no terminator of their own, so one also ends with its variable.
  const auto text = [&](int i) {
    const uint64_t address = argument(i, 8);
    const Allocation* found = warp.block->memory.find(address);
    if (found == nullptr) {
      return std::string();
    }
    const auto* start = reinterpret_cast<const char*>(found->bytes);
    return std::string(start + (address - found->address), start + found->size);
  };
  fail(CUDA_ERROR_ASSERT, "%s:%lu: assertion `%s` failed", text(1).c_str(), argument(2, 4), text(0).c_str());
}

Handler decode_access(Statement& statement, Instruction& in) {
  const std::string_view name = statement.name;
  if (name == "cp" && statement.take("async")) {
    return decode_copy(statement, in);
  }
  if (name == "membar" || name == "fence" || name == "prefetch" || name == "createpolicy" || name == "nanosleep") {
    statement.modifiers.clear();
    return name == "membar" || name == "fence" ? fence : nothing;
  }
  const bool is_load = name == "ld" || name == "ldu", is_atomic = name == "atom" || name == "red";
  if ((!is_load && !is_atomic && name != "st") || in.type.bytes() == 0 || statement.widths.size() < 2) {
    return nullptr;
  }
  drop_hints(statement, in);
  in.space = statement.take_space();
  if (is_atomic) {
    if (name == "red") {
      in.op = {kSink, in.op[0], in.op[1]};
    }
    statement.take("noftz");
    const int operation = statement.take_one({"add", "and", "or", "xor", "exch", "cas", "min", "max", "inc", "dec"});
    in.mode = operation;
    in.is_strong = true;
    return operation < 0 || (in.type.is_float() && operation != kAdd) ? nullptr : atomic;
  }
  in.count = 1 << (1 + statement.take_one({"v2", "v4", "v8"}));
  constexpr Handler kLoads[] = {load<uint8_t>, load<uint16_t>, load<uint32_t>, load<uint64_t>};
  constexpr Handler kStores[] = {store<uint8_t>, store<uint16_t>, store<uint32_t>, store<uint64_t>};
  return statement.widths[is_load ? 0 : 1] != in.count
             ? nullptr
             : (is_load ? kLoads : kStores)[std::countr_zero(in.type.bytes())];
}

}  // namespace cudasim::ptx
