// One instruction's text on its way to an Instruction.
#pragma once

#include <initializer_list>
#include <optional>

#include "program.h"

namespace cudasim::ptx {

std::optional<Type> parse_type(std::string_view name);

// A decoder takes the modifiers that it understands. Any that is left over makes the instruction unknown.
struct Statement {
  std::string_view name;
  std::vector<std::string_view> modifiers;
  std::vector<Type> types;
  std::vector<uint8_t> widths;  // rows per operand

  bool take(std::string_view modifier);
  // The position in `choices` of the modifier taken, or -1.
  int take_one(std::initializer_list<std::string_view> choices);
  Space take_space();
};

struct NamedHandler {
  std::string_view name;
  Handler handler;
};

template <size_t N>
Handler find_handler(const NamedHandler (&table)[N], std::string_view name) {
  for (const NamedHandler& entry : table) {
    if (entry.name == name) {
      return entry.handler;
    }
  }
  return nullptr;
}

// Each returns null, having taken nothing, unless the instruction is of its family.
Handler decode_access(Statement& statement, Instruction& in);
Handler decode_collective(Statement& statement, Instruction& in);
Handler decode_comparison(Statement& statement, Instruction& in);
Handler decode_floating(Statement& statement, Instruction& in);
Handler decode_integer(Statement& statement, Instruction& in);

// The host's view of an access by one lane, after checking its space, bounds and alignment.
std::byte* locate(Warp& warp, int lane, Space space, uint64_t address, uint32_t size, bool writes = false);
// Looks for a race with an access that has been located.
void watch(Warp& warp, int lane, const Instruction& in, uint64_t address, uint32_t size, Races::Kind kind);

// __assertfail: the operands are the addresses of its parameters.
void fail_assertion(Warp& warp, const Instruction& in, Mask mask);

// A float operand's value, with a subnormal flushed to zero if `flush`.
double read_float(uint64_t bits, const Type& type, bool flush);

}  // namespace cudasim::ptx
