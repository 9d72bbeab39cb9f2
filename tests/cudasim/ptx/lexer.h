#pragma once

#include <cstdint>
#include <string_view>

namespace cudasim::ptx {

// A token is a word (a name, number, directive or opcode with its dots), a quoted string, or one other character.
// The token at the end of the text is empty.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { next(); }

  std::string_view peek() const { return token_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  uint64_t integer();

  // Drops the rest of the line that the next token is on.
  void skip_line();
  // Drops tokens up to and including `token`.
  void skip_past(std::string_view token);
  // Drops a `{ ... }` with all that is nested in it.
  void skip_braces();

 private:
  std::string_view token_, rest_;
};

bool is_number(std::string_view token);

}  // namespace cudasim::ptx
