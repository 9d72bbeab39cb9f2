#include "runner/manifest/expression.h"

#include <charconv>

namespace slim::runner {
namespace {

constexpr std::string_view kOperators = "+-*/%<>=";

int64_t apply(char operation, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflow = false;
  switch (operation) {
    case '+':
      overflow = __builtin_add_overflow(a, b, &result);
      break;
    case '-':
      overflow = __builtin_sub_overflow(a, b, &result);
      break;
    case '*':
      overflow = __builtin_mul_overflow(a, b, &result);
      break;
    case '<':
      return std::min(a, b);
    case '>':
      return std::max(a, b);
    case '=':
      return a == b ? 1 : 0;
    default:
      require(b > 0, "the sizes of the inputs make the model divide by ", b);
      return operation == '/' ? a / b - (a % b < 0 ? 1 : 0) : a % b + (a % b < 0 ? b : 0);
  }
  require(!overflow, "the sizes of the inputs overflow 64 bits");
  return result;
}

}  // namespace

int64_t parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) {
    fail(ErrorKind::Format, "expected an integer, got '", text, "'");
  }
  return value;
}

std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  if (field.empty()) {
    fail(ErrorKind::Format, "a field is missing");
  }
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

Expression::Expression(std::string_view text) : text_(text) {
  size_t depth = 0;
  for (std::string_view rest = text; !rest.empty() && depth < kMostDepth;) {
    std::string_view term = take_field(rest, ',');
    const char kind = term.front();
    if (term.size() == 1 && kOperators.find(kind) != std::string_view::npos) {
      terms_.push_back({kind});
      depth = depth < 2 ? kMostDepth : depth - 1;
      continue;
    }
    if (kind == '@') {
      const int64_t input = parse_integer(take_field(term, '.').substr(1));
      terms_.push_back({kind, input, parse_integer(term)});
    } else {
      terms_.push_back(kind == '$' ? Term{kind, parse_integer(term.substr(1))} : Term{'#', parse_integer(term)});
    }
    ++depth;
  }
  if (depth != 1) {
    fail(ErrorKind::Format, "'", text, "' is not an expression");
  }
}

bool Expression::uses_symbol(size_t symbol) const {
  return std::ranges::any_of(terms_, [&](Term term) { return term.kind == '$' && std::cmp_equal(term.value, symbol); });
}

bool Expression::uses_only(size_t symbol) const {
  return std::ranges::none_of(terms_, [&](Term term) {
    return term.kind == '@' || (term.kind == '$' && std::cmp_not_equal(term.value, symbol));
  });
}

void Expression::validate(std::span<const int64_t> ranks, size_t symbols) const {
  for (const Term& term : terms_) {
    const auto index = static_cast<size_t>(term.value);
    if ((term.kind == '$' && index >= symbols) ||
        (term.kind == '@' && (index >= ranks.size() || term.dim < 0 || term.dim >= ranks[index]))) {
      fail(ErrorKind::Format, "an expression names a size or symbol that does not exist");
    }
  }
}

int64_t Expression::evaluate(std::span<const SlimTensor> inputs, std::span<const int64_t> symbols) const {
  std::array<int64_t, kMostDepth> stack;  // NOLINT(*-member-init)
  stack[0] = 0;
  size_t depth = 0;
  for (const Term& term : terms_) {
    if (term.kind == '#') {
      stack[depth++] = term.value;
    } else if (term.kind == '$') {
      stack[depth++] = symbols[term.value];
    } else if (term.kind == '@') {
      stack[depth++] = inputs[term.value].size(term.dim);
    } else {
      --depth;
      stack[depth - 1] = apply(term.kind, stack[depth - 1], stack[depth]);  // NOLINT(clang-analyzer-core.*): parsed
    }
  }
  return stack[0];
}

}  // namespace slim::runner
