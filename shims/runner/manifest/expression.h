// Integer expressions over the sizes of a call's inputs.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace slim::runner {

class Expression {
 public:
  Expression() = default;
  // Postfix terms, joined by commas: an integer, `@I.D` for size D of input I, `$N` for symbol N, or one of
  // + - * / (rounding down) % < (the lesser) > (the greater) = (1 if equal, else 0).
  explicit Expression(std::string_view text);

  // As it was given.
  const std::string& text() const { return text_; }
  bool empty() const { return terms_.empty(); }
  // Its value, if it is one integer.
  std::optional<int64_t> constant() const {
    return terms_.size() == 1 && terms_[0].kind == '#' ? std::optional(terms_[0].value) : std::nullopt;
  }
  bool uses_symbol(size_t symbol) const;
  // Whether it uses no size, and no other symbol.
  bool uses_only(size_t symbol) const;
  // Checks that every size and symbol that it names exists.
  void validate(std::span<const int64_t> ranks, size_t symbols) const;
  int64_t evaluate(std::span<const SlimTensor> inputs, std::span<const int64_t> symbols) const;

 private:
  struct Term {
    char kind;  // '#' for an integer
    int64_t value = 0, dim = 0;
  };
  static constexpr size_t kMostDepth = 32;
  std::string text_;
  std::vector<Term> terms_;
};

// Both throw a Format error for text that is not as asked.
int64_t parse_integer(std::string_view text);
// Removes and returns the text before the first `separator`, which must not be empty.
std::string_view take_field(std::string_view& text, char separator);

}  // namespace slim::runner
