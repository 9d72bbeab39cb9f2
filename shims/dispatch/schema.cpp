#include "dispatch/schema.h"

#include <algorithm>
#include <charconv>

namespace slim::dispatcher {
namespace {

using Named = std::pair<std::string_view, int64_t>;
constexpr std::array<Named, 17> kTypes{{
    {"Tensor", Type::Tensor},
    {"int", Type::Int},
    {"SymInt", Type::Int},
    {"float", Type::Float},
    {"SymFloat", Type::Float},
    {"bool", Type::Bool},
    {"SymBool", Type::Bool},
    {"Scalar", Type::Scalar},
    {"ScalarType", Type::ScalarType},
    {"Layout", Type::Enum},
    {"MemoryFormat", Type::Enum},
    {"str", Type::Str},
    {"Device", Type::Device},
    {"DeviceIndex", Type::Int},
    {"Generator", Type::Generator},
    {"Handles", Type::Tensor},
    {"Bool", Type::Bool},
}};
// The words that a default may be, with the ABI's codes.
constexpr std::array<Named, 8> kCodes{{{"strided", 0},
                                       {"contiguous_format", 0},
                                       {"preserve_format", 1},
                                       {"channels_last", 2},
                                       {"Mean", 1},
                                       {"long", 4},
                                       {"float", 6},
                                       {"complex", 9}}};

class Reader {
 public:
  Reader(std::string_view text, Arena& arena) : whole_(text), rest_(text), arena_(arena) {}

  bool take(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(bool ok, const char* what) const {
    if (!ok) {
      fail(ErrorKind::Format, "cannot read ", whole_, ": expected ", what, " at '", rest_.substr(0, 20), "'");
    }
  }

  // May be empty.
  std::string_view word(std::string_view also = "") {
    skip_spaces();
    const auto* end = std::ranges::find_if_not(rest_, [&](unsigned char letter) {
      return isalnum(letter) != 0 || letter == '_' || also.find(static_cast<char>(letter)) != std::string_view::npos;
    });
    return next(end - rest_.begin());
  }

  // Calls read() for each item up to the closing bracket.
  template <class Read>
  void items(std::string_view close, const Read& read) {
    for (bool first = true; !take(close); first = false) {
      expect(first || take(","), "a comma");
      read();
    }
  }

  Formal formal() {
    skip_spaces();
    const std::string_view start = rest_;
    const std::string_view name = word(".");
    const auto* known = std::ranges::find(kTypes, name, &Named::first);
    if (name.empty() || known == kTypes.end()) {
      fail(ErrorKind::Unsupported, "slimtensor cannot pass the type at '", start.substr(0, 30), "' in ", whole_);
    }
    Formal formal{{static_cast<Type::Base>(known->second), {}}, {}, {}, {}, false, false, {}};
    std::string wrappers = name == "Handles" ? "?[" : "";
    while (suffix(formal, wrappers)) {
    }
    formal.type.wrappers = arena_.text(wrappers).text;
    formal.spelling = start.substr(0, start.find_last_not_of(' ', start.size() - rest_.size() - 1) + 1);
    formal.name = word();
    if (take("=")) {
      formal.preset = value();
    }
    return formal;
  }

  Value value(int depth = 0) {
    expect(depth < 8, "fewer brackets");
    if (take("[")) {
      std::vector<Value> list;
      items("]", [&] { list.push_back(value(depth + 1)); });
      return arena_.list(std::move(list));
    }
    if (take("<")) {
      Value number = value_of(SLIM_VALUE_COMPLEX);
      number.real = value(depth + 1).real;
      expect(take(","), "a comma");
      number.imag = value(depth + 1).real;
      expect(take(">"), "'>'");
      return number;
    }
    if (take("@")) {
      return borrowed_tensor(nullptr);
    }
    if (take("dtype.")) {
      return dtype_value(dtype_from_name(word()));
    }
    if (take("$")) {
      Value later = value_of(SLIM_VALUE_INT);
      later.count = 1;
      return later;
    }
    return take("\"") ? text('"') : take("'") ? text('\'') : literal(word(".+-"));
  }

  bool done() {
    skip_spaces();
    return rest_.empty();
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }

  std::string_view next(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool suffix(Formal& formal, std::string& wrappers) {
    if (take("(")) {
      formal.alias = word();
      formal.written = next(rest_.find(')')).find('!') != std::string_view::npos;
      expect(take(")"), "')'");
    } else if (take("!")) {
      formal.written = true;
    } else if (take("?")) {
      wrappers += '?';
    } else if (take("[")) {
      const std::string_view length = word();
      formal.type.length = length.empty() ? 0 : std::clamp<int64_t>(literal(length).integer, 0, kMaxRank);
      expect(take("]"), "']'");
      wrappers += '[';
    } else {
      return false;
    }
    return true;
  }

  Value text(char quote) {
    std::string plain;
    for (std::string_view letter = next(1); letter != std::string_view(&quote, 1); letter = next(1)) {
      expect(!letter.empty(), "a closing quote");
      if (letter != "\\") {
        plain += letter;
      } else if (const std::string_view escaped = next(1); escaped == "x") {
        const std::string_view digits = next(2);
        unsigned char byte = 0;
        expect(std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end(), "two hexadecimal digits");
        plain += static_cast<char>(byte);
      } else {
        plain += escaped == "n" ? "\n" : escaped == "t" ? "\t" : escaped;
      }
    }
    return arena_.text(std::move(plain));
  }

  Value literal(std::string_view text) const {
    if (text == "None") {
      return {};
    }
    if (text == "True" || text == "False") {
      return value_of(SLIM_VALUE_BOOL, static_cast<int64_t>(text == "True"));
    }
    if (const auto* code = std::ranges::find(kCodes, text, &Named::first); code != kCodes.end()) {
      return value_of(SLIM_VALUE_INT, code->second);
    }
    const auto reads_as = [&](auto& number) {
      const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
      return end == text.end() && error == std::errc();
    };
    if (int64_t integer = 0; reads_as(integer)) {
      return value_of(SLIM_VALUE_INT, integer);
    }
    double real = 0;
    expect(reads_as(real), "a value");
    return real_value(real);
  }

  std::string_view whole_, rest_;
  Arena& arena_;
};

// Nothing if the value is not of the type.
std::optional<Value> converted_leaf(Type::Base base, const Value& value, Arena& arena) {
  const bool whole = value.kind == SLIM_VALUE_INT || value.kind == SLIM_VALUE_BOOL;
  const bool text = value.kind == SLIM_VALUE_TEXT && value.text != nullptr;
  const auto when = [](bool ok, const Value& result) { return ok ? std::optional(result) : std::nullopt; };
  switch (base) {
    case Type::Tensor:
      return is_number(value)
                 ? arena.tensor(scalar_of(value).operand())
                 : when(value.kind == SLIM_VALUE_TENSOR && value.tensor != nullptr && value.tensor->tensor.defined(),
                        value);
    case Type::Float:
      return whole ? real_value(static_cast<double>(value.integer)) : when(value.kind == SLIM_VALUE_FLOAT, value);
    case Type::Bool:
      return when(whole, value_of(SLIM_VALUE_BOOL, static_cast<int64_t>(value.integer != 0)));
    case Type::Scalar: {
      Value number = value;
      number.real = whole ? static_cast<double>(value.integer) : value.real;
      return when(is_number(value), number);
    }
    case Type::ScalarType:
      if (whole && std::in_range<int32_t>(value.integer) && is_dtype_code(static_cast<int32_t>(value.integer))) {
        return dtype_value(static_cast<DType>(value.integer));
      }
      return text ? std::optional(dtype_value(dtype_from_name(value.text))) : std::nullopt;
    case Type::Str:
      return when(text, value);
    case Type::Device:
      return when(text && parse_device(value.text).first >= 0, value);
    case Type::Generator:
      fail(ErrorKind::Unsupported, "a torch.Generator cannot be used; call manual_seed instead");
    default:
      return when(whole, value_of(SLIM_VALUE_INT, value.integer));
  }
}

std::optional<Value> converted(Type type, const Value& value, Arena& arena) {
  if (type.is_optional()) {
    return value.kind == SLIM_VALUE_NONE ? value : converted(type.inner(), value, arena);
  }
  if (!type.is_list()) {
    return converted_leaf(type.base, value, arena);
  }
  std::vector<Value> items(type.length, value);
  if (value.kind == SLIM_VALUE_LIST && (value.items != nullptr || value.count == 0)) {
    items.assign(value.items, value.items + value.count);
  } else if (items.empty()) {
    return {};
  }
  for (Value& item : items) {
    const std::optional<Value> made = converted(type.inner(), item, arena);
    if (!made) {
      return {};
    }
    item = *made;
  }
  return arena.list(std::move(items));
}

const char* kind_name(const Value& value) {
  constexpr std::array kNames{"None",
                              "a bool",
                              "an int",
                              "a float",
                              "a complex number",
                              "a string",
                              "a tensor",
                              "a list that does not suit it"};
  return static_cast<size_t>(value.kind) < kNames.size() ? kNames[value.kind] : "a value of no known kind";
}

}  // namespace

Schema::Schema(std::string_view text) {
  Reader reader(text, arena_);
  reader.expect(!reader.word(":.").empty() && reader.take("("), "a name and '('");
  bool keywords = false;
  reader.items(")", [&] {
    if (reader.take("*")) {
      keywords = true;
    } else {
      parameters.emplace_back(reader.formal()).keyword_only = keywords;
    }
  });
  reader.expect(reader.take("->"), "'->'");
  if (reader.take("(")) {
    reader.items(")", [&] { results.push_back(reader.formal()); });
  } else {
    results.push_back(reader.formal());
  }
  reader.expect(reader.done(), "the end");
}

std::vector<Value> Schema::arrange(std::span<const Value> arguments) const {
  std::vector<Value> values(parameters.size());
  std::vector<bool> given(parameters.size());
  size_t positional = 0;
  for (const Value& argument : arguments) {
    size_t at = positional;
    if (argument.keyword != nullptr) {
      at = std::ranges::find(parameters, std::string_view(argument.keyword), &Formal::name) - parameters.begin();
      require(at < parameters.size(), "there is no parameter '", argument.keyword, "'");
    } else {
      require(at < parameters.size() && !parameters[at].keyword_only, "it takes at most ", at,
              " arguments by position");
      ++positional;
    }
    require(!given[at], "'", parameters[at].name, "' is given twice");
    given[at] = true;
    values[at] = argument;
    values[at].keyword = nullptr;
  }
  for (size_t at = 0; at < parameters.size(); ++at) {
    const std::optional<Value>& preset = parameters[at].preset;
    require(given[at] || preset.has_value(), "the argument '", parameters[at].name, "' is missing");
    values[at] = given[at] ? values[at] : preset.value_or(Value{});
  }
  return values;
}

std::vector<Value> Schema::bind(std::span<const Value> arguments, Arena& arena) const {
  std::vector<Value> values = arrange(arguments);
  for (size_t at = 0; at < values.size(); ++at) {
    const Formal& parameter = parameters[at];
    const std::optional<Value> value = converted(parameter.type, values[at], arena);
    if (!value || (parameter.written && is_number(values[at]))) {
      fail(ErrorKind::Input, "expected ", parameter.spelling, " for '", parameter.name, "', got ",
           kind_name(values[at]));
    }
    values[at] = *value;
  }
  return values;
}

WrittenCall parse_arguments(std::string_view text, Arena& arena) {
  Reader reader(text, arena);
  WrittenCall call;
  bool keywords = false;
  reader.expect(reader.take("("), "'('");
  reader.items(")", [&] {
    if (reader.take("*")) {
      keywords = true;
      return;
    }
    const char* keyword = arena.text(std::string(reader.word())).text;
    reader.expect(reader.take("="), "'='");
    call.arguments.emplace_back(reader.value()).keyword = keyword;
    call.positional += keywords ? 0 : 1;
  });
  reader.expect(reader.done(), "the end");
  return call;
}

std::pair<int32_t, int32_t> parse_device(std::string_view text) {
  const std::string_view type = text.substr(0, text.find(':'));
  int32_t index = -1;
  const bool indexed = type.size() < text.size();
  require((type == "cpu" || type == "cuda") &&
              (!indexed || (std::from_chars(type.end() + 1, text.end(), index).ptr == text.end() && index >= 0)),
          "expected a device such as cpu, cuda or cuda:1, got '", text, "'");
  return {static_cast<int32_t>(type == "cpu" ? DeviceType::CPU : DeviceType::CUDA), index};
}

}  // namespace slim::dispatcher
