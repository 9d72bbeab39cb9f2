// Moves, and integer and bit arithmetic. One handler serves every width: it extends its operands to 64 bits.
#include <algorithm>

#include "statement.h"

namespace cudasim::ptx {
namespace {

using U = uint64_t;
using Wide = __int128;

constexpr U ones(U count) { return count >= 64 ? ~U{0} : (U{1} << count) - 1; }
Wide exact(const Type& type, U value) {
  return type.is_signed() ? Wide{static_cast<int64_t>(type.extend(value))} : Wide{type.extend(value)};
}
U high_product(const Type& type, U a, U b) {
  return static_cast<unsigned __int128>(exact(type, a)) * exact(type, b) >> type.bits;
}
bool less(const Type& type, U a, U b) {
  const U flip = U{!type.is_signed()} << 63;
  return static_cast<int64_t>(type.extend(a) ^ flip) < static_cast<int64_t>(type.extend(b) ^ flip);
}
U clamp_s32(Wide value) { return std::clamp<Wide>(value, INT32_MIN, INT32_MAX); }

U shift_right(const Type& type, U value, uint32_t count) {
  const U extended = type.extend(value), fill = -(extended >> 63 & U{type.is_signed()});
  return (count < 64 ? (extended ^ fill) >> count : 0) ^ fill;
}

U extract_field(const Type& type, U value, uint8_t position, uint8_t length) {
  const U field = shift_right(type, value, position) & ones(length);
  const bool is_negative = type.is_signed() && length != 0 && (shift_right(type, value, position + length - 1) & 1);
  return is_negative ? field | ~ones(length) : field;
}

U insert_field(U field, U base, uint8_t position, uint8_t length) {
  return position >= 64 ? base : (base & ~(ones(length) << position)) | (field & ones(length)) << position;
}

U reverse_bits(const Type& type, U value) {
  U result = 0;
  for (int bit = 0; bit < type.bits; ++bit) {
    result = result << 1 | (value >> bit & 1);
  }
  return result;
}

U find_top_bit(const Instruction& in, U value) {
  value = in.type.extend(value);
  const int top = std::bit_width(less(in.type, value, 0) ? ~value : value) - 1;
  return in.flag && top >= 0 ? in.type.bits - 1 - top : top;
}

// Where the nth set bit is, counting up or down from `base`. With n = 0, only `base` itself is looked at.
U find_nth_bit(uint32_t bits, uint32_t base, int32_t n) {
  int64_t left = std::max<int64_t>(std::abs(int64_t{n}), 1);
  for (uint32_t bit = base; bit < 32 && (n != 0 || bit == base); bit += n < 0 ? -1 : 1) {
    if ((left -= bits >> bit & 1) == 0) {
      return bit;
    }
  }
  return ~U{0};
}

U permute(U low, U high, U selectors) {
  const U bytes = high << 32 | static_cast<uint32_t>(low);
  U result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const U byte = bytes >> (selectors & 7) * 8 & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << i * 8;
  }
  return result;
}

U look_up(U a, U b, U c, U table) {
  U result = 0;
  for (int i = 0; i < 8; ++i) {
    result |= -(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  }
  return result;
}

// A bit count of 32-bit instructions: `flag` is .clamp, otherwise .wrap.
U limited(const Instruction& in, uint32_t count) { return in.flag ? std::min(count, 32U) : count & 31; }

U funnel(const Instruction& in, U low, U high, U count) {
  const U both = high << 32 | static_cast<uint32_t>(low);
  return in.mode == 0 ? both << limited(in, count) >> 32 : both >> limited(in, count);
}

// dp4a, and dp2a, whose `mode` picks the half of b.
U dot(const Instruction& in, U a, U b, U c, int count) {
  const Type left{in.type.kind, static_cast<uint8_t>(32 / count)}, right{in.source.kind, 8};
  for (int i = 0; i < count; ++i) {
    c += left.extend(a >> i * left.bits) * right.extend(b >> (i + 2 * in.mode) * 8);
  }
  return c;
}

// `combine`: 0 add, 1 sub, 2 mad.lo, 3 mad.hi. `mode` says whether the carry is read, `flag` whether it is written.
void with_carry(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    U a = warp[in.op[1]][lane], b = warp[in.op[2]][lane];
    if (in.combine >= 2) {
      a = in.combine == 2 ? a * b : high_product(in.type, a, b);
      b = warp[in.op[3]][lane];
    }
    const Wide addend = Wide{b & ones(in.type.bits)} + (warp[kCarry][lane] & in.mode);
    const Wide sum = (a & ones(in.type.bits)) + (in.combine == 1 ? -addend : addend);
    warp[in.op[0]][lane] = sum;
    warp[kCarry][lane] = in.flag ? U(sum >> in.type.bits & 1) : warp[kCarry][lane];
  }
}

void pack(Warp& warp, const Instruction& in, Mask mask) {
  const int bits = in.type.bits / in.count;
  for (const int lane : Lanes{mask}) {
    U value = 0;
    for (int i = 0; i < in.count; ++i) {
      value |= (warp[in.op[1 + i]][lane] & ones(bits)) << i * bits;
    }
    warp[in.op[0]][lane] = value;
  }
}

void unpack(Warp& warp, const Instruction& in, Mask mask) {
  for (const int lane : Lanes{mask}) {
    const U value = warp[in.op[in.count]][lane];
    for (int i = 0; i < in.count; ++i) {
      warp[in.op[i]][lane] = value >> i * (in.type.bits / in.count);
    }
  }
}

// In an expression, t is the type and a, b, c (and d) are the operands. CHEAP ones are computed in all lanes.
#define CHEAP(name, ...)                                                                                          \
  NamedHandler {                                                                                                  \
    name, [](Warp& warp, const Instruction& in, Mask mask) {                                                      \
      [[maybe_unused]] const Type t = in.type;                                                                    \
      map_all(warp, in, mask, [&](U a, [[maybe_unused]] U b, [[maybe_unused]] U c) -> U { return __VA_ARGS__; }); \
    }                                                                                                             \
  }
#define EACH(name, ...)                                                                                        \
  NamedHandler {                                                                                               \
    name, [](Warp& warp, const Instruction& in, Mask mask) {                                                   \
      [[maybe_unused]] const Type t = in.type;                                                                 \
      for (const int lane : Lanes{mask}) {                                                                     \
        [[maybe_unused]] const U a = warp[in.op[1]][lane], b = warp[in.op[2]][lane], c = warp[in.op[3]][lane], \
                                 d = warp[in.op[4]][lane];                                                     \
        warp[in.op[0]][lane] = static_cast<U>(__VA_ARGS__);                                                    \
      }                                                                                                        \
    }                                                                                                          \
  }

constexpr NamedHandler kHandlers[] = {
    CHEAP("mov", a),
    CHEAP("selp", b ^ ((a ^ b) & -(c & 1))),
    CHEAP("add", a + b),
    CHEAP("sub", a - b),
    CHEAP("neg", -a),
    CHEAP("mad.lo", a* b + c),  // mul has no third operand, so c is zero
    CHEAP("mad.wide", t.extend(a) * t.extend(b) + c),
    CHEAP("and", a& b),
    CHEAP("or", a | b),
    CHEAP("xor", a ^ b),
    CHEAP("not", ~a),
    CHEAP("shl", a << (b & 63) & -U{(b & 0xffffffc0) == 0}),
    CHEAP("shr", shift_right(t, a, b)),
    CHEAP("min", less(t, a, b) ? a : b),
    CHEAP("max", less(t, a, b) ? b : a),
    EACH("mad.hi", high_product(t, a, b) + c),
    EACH("mad24.lo", Type{t.kind, 24}.extend(a) * Type{t.kind, 24}.extend(b) + c),
    EACH("mad24.hi", (Type{t.kind, 24}.extend(a) * Type{t.kind, 24}.extend(b) >> 16) + c),
    EACH("add.sat", clamp_s32(exact(t, a) + exact(t, b))),
    EACH("sub.sat", clamp_s32(exact(t, a) - exact(t, b))),
    EACH("div", t.extend(b) == 0 ? -1 : exact(t, a) / exact(t, b)),
    EACH("rem", t.extend(b) == 0 ? -1 : exact(t, a) % exact(t, b)),
    EACH("abs", less(t, a, 0) ? -a : a),
    EACH("sad", c + (less(t, a, b) ? b - a : a - b)),
    EACH("cnot", t.extend(a) == 0),
    EACH("popc", std::popcount(t.extend(a))),
    EACH("clz", t.bits - std::bit_width(t.extend(a))),
    EACH("brev", reverse_bits(t, a)),
    EACH("bfind", find_top_bit(in, a)),
    EACH("fns", find_nth_bit(a, b, c)),
    EACH("bfe", extract_field(t, a, b, c)),
    EACH("bfi", insert_field(a, b, c, d)),
    EACH("bmsk", ones(limited(in, b)) << limited(in, a)),
    EACH("szext", limited(in, b) == 0 ? 0 : Type{t.kind, static_cast<uint8_t>(limited(in, b))}.extend(a)),
    EACH("shf", funnel(in, a, b, c)),
    EACH("lop3", look_up(a, b, c, d)),
    EACH("prmt", permute(a, b, c)),
    EACH("dp4a", dot(in, a, b, c, 4)),
    EACH("dp2a", dot(in, a, b, c, 2)),
    EACH("isspacep", space_of(a) == in.space),
};

#undef CHEAP
#undef EACH

}  // namespace

Handler decode_integer(Statement& statement, Instruction& in) {
  std::string name(statement.name);
  if (name == "cvta" || name == "isspacep") {
    statement.take("to");
    in.space = statement.take_space();
    return find_handler(kHandlers, name == "cvta" ? "mov" : name);
  }
  if (statement.types.empty() || statement.widths.size() < 2 ||
      (in.type.is_float() && name != "mov" && name != "selp")) {
    return nullptr;
  }
  if (name == "mov" && statement.widths[0] + statement.widths[1] > 2) {
    in.count = std::max(statement.widths[0], statement.widths[1]);
    return statement.widths[0] > 1 ? unpack : pack;
  }
  const bool reads_carry = name == "addc" || name == "subc" || name == "madc";
  in.flag = statement.take("cc");
  if (reads_carry || in.flag) {
    in.mode = reads_carry;
    in.combine = name.starts_with("mad") ? 2 + statement.take_one({"lo", "hi"}) : name.starts_with("sub");
    return with_carry;
  }
  if (name.starts_with("mul")) {
    name.replace(0, 3, "mad");
  }
  if (name == "shf" || name == "dp2a") {
    in.mode = statement.take_one({"r", "hi"}) >= 0;
    statement.take_one({"l", "lo"});
  }
  for (const char* variant : {"lo", "hi", "wide", "sat"}) {
    if (statement.take(variant)) {
      name.append(".").append(variant);
    }
  }
  in.flag = statement.take_one({"wrap", "clamp", "shiftamt"}) > 0;
  return find_handler(kHandlers, name);
}

}  // namespace cudasim::ptx
