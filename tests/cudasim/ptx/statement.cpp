#include "statement.h"

#include <algorithm>

namespace cudasim::ptx {

std::optional<Type> parse_type(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"b32", {Type::kBits, 32}},
      {"b64", {Type::kBits, 64}},
      {"b16", {Type::kBits, 16}},
      {"b8", {Type::kBits, 8}},
      {"pred", {Type::kBits, 1}},
      {"u32", {Type::kUnsigned, 32}},
      {"u64", {Type::kUnsigned, 64}},
      {"u16", {Type::kUnsigned, 16}},
      {"u8", {Type::kUnsigned, 8}},
      {"s32", {Type::kSigned, 32}},
      {"s64", {Type::kSigned, 64}},
      {"s16", {Type::kSigned, 16}},
      {"s8", {Type::kSigned, 8}},
      {"f32", {Type::kFloat, 32, 1, kF32}},
      {"f64", {Type::kFloat, 64, 1, kF64}},
      {"tf32", {Type::kFloat, 32, 1, kTf32}},
      {"f16", {Type::kFloat, 16, 1, kF16}},
      {"f16x2", {Type::kFloat, 16, 2, kF16}},
      {"bf16", {Type::kFloat, 16, 1, kBf16}},
      {"bf16x2", {Type::kFloat, 16, 2, kBf16}},
      {"e4m3x2", {Type::kFloat, 8, 2, kE4m3}},
      {"e5m2x2", {Type::kFloat, 8, 2, kE5m2}},
  };
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) {
      return type;
    }
  }
  return std::nullopt;
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end()) {
    return false;
  }
  modifiers.erase(found);
  return true;
}

int Statement::take_one(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) {
      return static_cast<int>(&choice - choices.begin());
    }
  }
  return -1;
}

Space Statement::take_space() {
  constexpr Space kSpaces[] = {Space::kGeneric, Space::kGlobal, Space::kGlobal, Space::kShared, Space::kShared,
                               Space::kLocal,   Space::kParam,  Space::kParam,  Space::kParam};
  return kSpaces[1 + take_one({"global", "const", "shared", "shared::cta", "local", "param", "param::entry",
                               "param::func"})];
}

}  // namespace cudasim::ptx
