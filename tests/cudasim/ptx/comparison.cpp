// setp, set and testp.
#include <cmath>

#include "statement.h"

namespace cudasim::ptx {
namespace {

// A comparison's `mode` is the set of outcomes for which it holds.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
enum Combine : uint8_t { kAlone, kAnd, kOr, kXor };

void compare_integers(Warp& warp, const Instruction& in, Mask mask) {
  const uint64_t shift = 64 - in.source.bits, flip = uint64_t{!in.source.is_signed()} << 63;
  const uint64_t less = in.mode & 1, equal = in.mode >> 1 & 1, greater = in.mode >> 2 & 1;
  map_all(warp, in, mask, [=](uint64_t a, uint64_t b, uint64_t) {
    const int64_t x = a << shift ^ flip, y = b << shift ^ flip;
    return x < y ? less : x == y ? equal : greater;
  });
}

bool holds(const Instruction& in, uint64_t a, uint64_t b) {
  const auto outcome = [](auto x, auto y) { return x < y ? kLess : x == y ? kEqual : x > y ? kGreater : kUnordered; };
  const Type& type = in.source;
  if (type.is_float()) {
    return (in.mode & outcome(read_float(a, type, in.flush), read_float(b, type, in.flush))) != 0;
  }
  const uint64_t flip = uint64_t{type.is_signed()} << 63;
  return (in.mode & outcome(type.extend(a) ^ flip, type.extend(b) ^ flip)) != 0;
}

// `flag` marks set, which writes a number where setp writes predicates.
void compare(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    const uint64_t a = warp[in.op[1]][lane], b = warp[in.op[2]][lane];
    const bool c = (warp[in.op[3]][lane] & 1) != 0, low = holds(in, a, b);
    const auto merge = [&](bool p) { return in.combine == kAnd ? p && c : in.combine == kOr ? p || c : p != c; };
    const bool first = merge(low), second = merge(in.source.count == 2 ? holds(in, a >> 16, b >> 16) : !low);
    if (in.flag) {
      const uint64_t yes = in.type.is_float()     ? encode(1, in.type.format)
                           : in.source.count == 2 ? 0xffff
                                                  : ~uint64_t{0};
      warp[in.op[0]][lane] = (first ? yes : 0) | (in.source.count == 2 && second ? yes << 16 : 0);
    } else {
      warp[in.op[0]][lane] = first;
      warp[in.second][lane] = second;
    }
  }
}

void test_class(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    const double x = read_float(warp[in.op[1]][lane], in.type, false);
    const bool subnormal = x != 0 && read_float(warp[in.op[1]][lane], in.type, true) == 0;
    const bool classes[] = {
        std::isfinite(x), std::isinf(x), !std::isnan(x), std::isnan(x), std::isfinite(x) && !subnormal, subnormal};
    warp[in.op[0]][lane] = classes[in.mode];
  }
}

}  // namespace

Handler decode_comparison(Statement& statement, Instruction& in) {
  if (statement.name == "testp") {
    const int kind = statement.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
    in.mode = kind;
    return kind < 0 ? nullptr : test_class;
  }
  if ((statement.name != "setp" && statement.name != "set") || statement.types.empty()) {
    return nullptr;
  }
  // In the order of their sets of outcomes.
  in.mode = 1 + statement.take_one(
                    {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (in.mode == 0) {
    in.mode = 1 + statement.take_one({"lo", "eq", "ls", "hi", "ne", "hs"});
  }
  in.combine = 1 + statement.take_one({"and", "or", "xor"});
  in.flush = statement.take("ftz");
  in.flag = statement.name == "set";
  const bool is_plain = !in.flag && !in.source.is_float() && in.combine == kAlone && in.second == kSink;
  return in.mode == 0 ? nullptr : is_plain ? compare_integers : compare;
}

}  // namespace cudasim::ptx
