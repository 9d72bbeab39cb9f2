#include "lexer.h"

#include <algorithm>
#include <cctype>

#include "../fault.h"

namespace cudasim::ptx {
namespace {

bool in_word(char c) {
  return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         c == '%' || c == '$';
}

void drop_past(std::string_view& text, std::string_view end) {
  const size_t at = text.find(end);
  text.remove_prefix(at == text.npos ? text.size() : at + end.size());
}

[[noreturn]] void unexpected(std::string_view wanted, std::string_view got) {
  fail(CUDA_ERROR_INVALID_PTX, "expected %s, got '%s'", std::string(wanted).c_str(), std::string(got).c_str());
}

}  // namespace

bool is_number(std::string_view token) { return !token.empty() && std::isdigit(token[0]) != 0; }

std::string_view Lexer::next() {
  while (!rest_.empty()) {
    if (rest_[0] <= ' ') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("//")) {
      drop_past(rest_, "\n");
    } else if (rest_.starts_with("/*")) {
      drop_past(rest_, "*/");
    } else {
      break;
    }
  }
  size_t size = std::min<size_t>(rest_.size(), 1);
  if (rest_.starts_with('"')) {
    size = std::min(rest_.find('"', 1), rest_.size() - 1) + 1;
  } else if (size != 0 && in_word(rest_[0])) {
    while (size < rest_.size()) {
      if (in_word(rest_[size])) {
        ++size;
      } else if (rest_.substr(size).starts_with("::")) {
        size += 2;
      } else {
        break;
      }
    }
  }
  const std::string_view current = token_;
  token_ = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return current;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) {
    return false;
  }
  next();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) {
    unexpected(token, token_);
  }
}

uint64_t Lexer::integer() {
  const bool negative = accept("-");
  if (!is_number(token_)) {
    unexpected("a number", token_);
  }
  const std::string digits(next());
  const int prefix = digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : 0;
  // 0f and 0d give a float's bits.
  const uint64_t value = prefix == 'f' || prefix == 'd' || prefix == 'b'
                             ? std::strtoull(digits.c_str() + 2, nullptr, prefix == 'b' ? 2 : 16)
                             : std::strtoull(digits.c_str(), nullptr, 0);
  return negative ? -value : value;
}

void Lexer::skip_line() {
  drop_past(rest_, "\n");
  next();
}

void Lexer::skip_past(std::string_view token) {
  while (!token_.empty() && token_ != token) {
    next();
  }
  expect(token);
}

void Lexer::skip_braces() {
  for (int depth = 1; depth > 0;) {
    if (rest_.empty()) {
      unexpected("}", "");
    }
    const char c = rest_[0];
    rest_.remove_prefix(1);
    depth += (c == '{') - (c == '}');
    if (c == '/' && rest_.starts_with('/')) {
      drop_past(rest_, "\n");
    }
  }
  next();
}

}  // namespace cudasim::ptx
