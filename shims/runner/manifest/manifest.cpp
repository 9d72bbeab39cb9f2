#include "runner/manifest/manifest.h"

#include <charconv>
#include <limits>

namespace slim::runner {
namespace {

constexpr int64_t kVersion = 4;
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// Which of two words the next field is.
bool take_choice(std::string_view& line, std::string_view no, std::string_view yes) {
  const std::string_view word = take_field(line, ' ');
  if (word != no && word != yes) {
    fail(ErrorKind::Format, "expected ", no, " or ", yes, ", got '", word, "'");
  }
  return word == yes;
}

// Text with %XX for some bytes, as in a URL.
std::string unquoted(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = text[at];
    if (byte == '%') {
      const char* digits = text.data() + at + 1;
      if (at + 2 >= text.size() || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
        fail(ErrorKind::Format, "a % is not followed by two hexadecimal digits");
      }
      at += 2;
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

// As "NAME=VALUE".
std::pair<std::string, std::string> read_pair(std::string_view line) {
  const size_t mark = line.find('=');
  if (mark == std::string_view::npos) {
    fail(ErrorKind::Format, "expected NAME=VALUE");
  }
  return {unquoted(line.substr(0, mark)), unquoted(line.substr(mark + 1))};
}

OutputRule read_output(std::string_view line) {
  OutputRule rule;
  if (const std::string_view name = take_field(line, ' '); name != "?") {
    rule.name = unquoted(name);
  }
  if (const std::string_view dtype = take_field(line, ' '); dtype != "?") {
    rule.dtype = dtype_from_name(dtype);
    while (!line.empty()) {
      rule.sizes.emplace_back(take_field(line, ' '));
    }
  }
  return rule;
}

DimRule read_dim(std::string_view line) {
  DimRule dim;
  dim.label = take_field(line, ' ');
  dim.lowest = parse_integer(take_field(line, ' '));
  dim.highest = parse_integer(take_field(line, ' '));
  if (const std::string_view size = take_field(line, ' '); size != "?") {
    dim.size = Expression(size);
  }
  dim.stride = Expression(line);
  return dim;
}

}  // namespace

DeviceType take_device(std::string_view& line) {
  return take_choice(line, "cpu", "cuda") ? DeviceType::CUDA : DeviceType::CPU;
}

Dims take_list(std::string_view& line) {
  std::string_view text = take_field(line, ' ');
  if (!text.starts_with('[') || !text.ends_with(']') || std::ranges::count(text, ',') >= kMaxRank) {
    fail(ErrorKind::Format, "expected a list of sizes, got '", text, "'");
  }
  Dims values;
  for (text = text.substr(1, text.size() - 2); !text.empty();) {
    values.push_back(parse_integer(take_field(text, ',')));
  }
  return values;
}

Manifest::Manifest(std::string_view text, std::span<const Bound> bounds) {
  constexpr std::string_view kMagic = "slimtensor-manifest ";
  if (!text.starts_with(kMagic)) {
    fail(ErrorKind::Format, "the manifest does not start with '", kMagic, "'");
  }
  version = parse_integer(take_field(text, '\n').substr(kMagic.size()));
  if (version < 1 || version > kVersion) {
    fail(ErrorKind::Unsupported, "the manifest has version ", version, ", which needs a newer slimtensor");
  }
  for (int line = 2; !text.empty(); ++line) {
    try {
      read_line(take_field(text, '\n'));
    } catch (const Error& error) {
      fail(ErrorKind::Format, "line ", line, " of the manifest: ", error.what());
    }
  }
  if (version == 1) {  // it has no such lines, and code with parallel regions was compiled for 2 threads or more
    teams.emplace_back("", 2);
  }
  validate();
  for (const Bound& bound : bounds) {
    if (has_size(bound.name)) {
      replace(bound);
    }
  }
}

std::string_view Manifest::kept_name(std::string_view weight) const {
  const auto found = tied.find(weight);
  return found != tied.end() ? found->second : weight;
}

void Manifest::read_line(std::string_view line) {
  const std::string_view key = take_field(line, ' ');
  if (key == "name") {
    name = line;
  } else if (key == "device") {
    device = take_device(line);
  } else if (key == "cpu-feature") {
    cpu_features.emplace_back(line);
  } else if (key == "gpu") {
    gpu = line;
  } else if (key == "checks-itself") {
    checks_itself = true;
  } else if (key == "keeps-all-weights") {
    keeps_all_weights = true;
  } else if (key == "scales-weights") {
    scales_weights = true;
  } else if (key == "int4-layout") {
    int4_layout = line;
  } else if (key == "unused") {
    unused.insert(unquoted(line));
  } else if (key == "symbol") {
    const std::string_view symbol = take_field(line, ' ');
    const int64_t input = parse_integer(take_field(line, ' '));
    symbols.push_back({std::string(symbol), input, Expression(line)});
  } else if (key == "input") {
    const DType dtype = dtype_from_name(take_field(line, ' '));
    const DeviceType type = take_device(line);
    const Use use = line == "written"                       ? Use::Written
                    : line == "scratch"                     ? Use::Scratch
                    : take_choice(line, "any", "unwritten") ? Use::Unwritten
                                                            : Use::Any;
    inputs.push_back({dtype, type, use, {}, {}});
  } else if (key == "require") {
    Expression holds(take_field(line, ' '));
    guards.push_back({std::move(holds), std::string(line)});
  } else if (key == "output") {
    output_rules.push_back(read_output(line));
  } else if (key == "team") {
    const int64_t threads =
        std::clamp<int64_t>(parse_integer(take_field(line, ' ')), 1, std::numeric_limits<int>::max());
    teams.emplace_back(line, threads);
  } else if (key == "call" || key == "shim" || key == "gives") {
    calls.push_back(concat(key, " ", line));
  } else if (key == "tied") {
    tied.insert(read_pair(line));
  } else if (key == "metadata") {
    metadata.insert(read_pair(line));
  } else if (key == "outputs") {
    outputs = parse_integer(line);
  } else if (key == "weight") {
    const bool is_written = take_choice(line, "unwritten", "written");
    written.emplace(line, is_written);
  } else if (key == "shares-state") {
    partners.emplace_back(line);
  } else if (key == "lists-operands") {
    operands.emplace();
  } else if (key == "operand" && operands) {
    const auto kind = std::ranges::find(Operand::kKinds, take_field(line, ' ')) - Operand::kKinds.begin();
    require(kind < std::ssize(Operand::kKinds), "the kind of operand is not known");
    operands->push_back(
        {static_cast<Operand::Kind>(kind), dtype_from_name(take_field(line, ' ')), take_list(line), unquoted(line)});
  } else if (key == "doubt") {
    doubts.emplace_back(line);
  } else if (key == "note") {
    notes.emplace_back(line);
  } else {
    read_input_line(key, line);
  }
}

// The lines that add to the last input.
void Manifest::read_input_line(std::string_view key, std::string_view line) {
  InputRule* input = inputs.empty() ? nullptr : &inputs.back();
  DimRule* dim = input == nullptr || input->dims.empty() ? nullptr : &input->dims.back();
  if (key == "called" && input != nullptr) {
    input->name = unquoted(line);
  } else if (key == "unusual-layout" && input != nullptr) {
    input->unusual_layout = true;
  } else if (key == "dim" && input != nullptr && input->dims.size() < kMaxRank) {
    input->dims.push_back(read_dim(line));
  } else if (key == "may-be" && dim != nullptr) {
    dim->among.emplace_back(line);
  } else if (key == "guessed-stride" && dim != nullptr) {
    dim->stride_guessed = true;
  } else if (key == "untried-below" && dim != nullptr) {
    dim->untried_below = parse_integer(line);
  } else if (key == "exact-bounds" && dim != nullptr) {
    dim->exact = true;
  } else {
    fail(ErrorKind::Format, "'", key, "' is not expected here");
  }
}

// Null unless the text names a dynamic size by its input and axis.
const DimRule* Manifest::dim_at(std::string_view place) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto rank = std::ssize(inputs[i].dims);
    for (int64_t axis = -rank; axis < rank; ++axis) {
      const DimRule& dim = inputs[i].dims[(axis + rank) % rank];
      if ((place == concat(i, "[", axis, "]") || place == concat(inputs[i].name, "[", axis, "]")) &&
          !dim.size.constant()) {
        return &dim;
      }
    }
  }
  return nullptr;
}

bool Manifest::has_size(std::string_view size) const {
  return dim_at(size) != nullptr || std::ranges::find(symbols, size, &SymbolRule::name) != symbols.end() ||
         std::ranges::any_of(inputs, [&](const InputRule& input) {
           return std::ranges::any_of(input.dims, [&](const DimRule& dim) {
             return dim.label == size && !dim.size.empty() && !dim.size.constant();
           });
         });
}

// A size that is worked out from the symbol follows it. Export allows only those that grow with it.
void Manifest::replace(const Bound& bound) {
  require(bound.lowest >= 0 && bound.lowest <= bound.highest, "the bounds of ", bound.name,
          " must be a least size from 0 up and a greatest that is no smaller, got ", bound.lowest, " and ",
          bound.highest);
  const DimRule* const placed = dim_at(bound.name);
  if (placed != nullptr && !placed->size.empty() && placed->label != bound.name) {
    replace({placed->label, bound.lowest, bound.highest});
    return;
  }
  if (placed != nullptr && placed->among.empty()) {
    doubts.clear();
  }
  const auto symbol = static_cast<size_t>(std::ranges::find(symbols, bound.name, &SymbolRule::name) - symbols.begin());
  const auto size_at = [&](const DimRule& dim, int64_t value) {
    return value == kNoLimit ? kNoLimit : dim.size.evaluate({}, std::vector<int64_t>(symbols.size(), value));
  };
  for (InputRule& input : inputs) {
    for (DimRule& dim : input.dims) {
      if (dim.label == bound.name || &dim == placed) {
        dim.lowest = bound.lowest;
        dim.highest = bound.highest;
      } else if (dim.size.uses_symbol(symbol)) {
        const bool alone = dim.size.uses_only(symbol);
        dim.lowest = alone ? std::max<int64_t>(size_at(dim, bound.lowest), 0) : 0;
        dim.highest = alone ? size_at(dim, bound.highest) : kNoLimit;
      } else if (std::ranges::any_of(dim.among, [&](const Expression& e) { return e.uses_symbol(symbol); })) {
        dim.lowest = std::min(dim.lowest, bound.lowest);
        dim.highest = std::max(dim.highest, bound.highest);
      } else {
        continue;
      }
      dim.untried_below = 0;
      dim.exact = true;
    }
  }
}

void Manifest::validate() const {
  std::vector<int64_t> ranks;
  ranks.reserve(inputs.size());
  for (const InputRule& input : inputs) {
    ranks.push_back(std::ssize(input.dims));
  }
  for (size_t i = 0; i < symbols.size(); ++i) {
    symbols[i].value.validate(ranks, i);
  }
  for (const Guard& guard : guards) {
    guard.holds.validate(ranks, symbols.size());
  }
  if (outputs < 0 || (!output_rules.empty() && std::ssize(output_rules) != outputs)) {
    fail(ErrorKind::Format, "the manifest describes ", output_rules.size(), " of ", outputs, " outputs");
  }
  for (const InputRule& input : inputs) {
    for (const DimRule& dim : input.dims) {
      dim.size.validate(ranks, symbols.size());
      dim.stride.validate(ranks, symbols.size());
      for (const Expression& choice : dim.among) {
        choice.validate(ranks, symbols.size());
      }
    }
  }
}

}  // namespace slim::runner
