#include "module.h"

#include <cstring>

#include "statement.h"

namespace cudasim::ptx {

Declaration parse_declaration(Lexer& lexer) {
  Declaration result;
  uint64_t elements = 1;
  bool is_pointer = false;
  while (lexer.peek().starts_with('.')) {
    const std::string_view word = lexer.next().substr(1);
    if (word == "align") {
      const uint64_t alignment = lexer.integer();
      result.alignment = is_pointer ? result.alignment : alignment;  // after .ptr it is the pointee's
    } else if (word == "v2" || word == "v4") {
      elements = word[1] - '0';
    } else if (const auto type = parse_type(word)) {
      result.type = *type;
    }
    is_pointer |= word.starts_with("ptr");
  }
  require(result.type.bits != 0, "a declaration has no known type", CUDA_ERROR_INVALID_PTX);
  result.name = lexer.next();
  result.size = elements * result.type.bytes();
  result.alignment = std::max<uint32_t>(result.alignment, result.size);
  while (lexer.accept("[")) {
    result.size *= lexer.peek() == "]" ? 0 : lexer.integer();
    lexer.expect("]");
  }
  return result;
}

Module::Module(std::string text, Memory& memory, int device)
    : text_(std::move(text)), memory_(memory), device_(device) {
  Lexer lexer(text_);
  while (!lexer.peek().empty()) {
    if (lexer.peek() == "{") {
      lexer.skip_braces();
      continue;
    }
    const std::string_view word = lexer.next();
    if (word == ".entry" || word == ".func") {
      index_function(lexer, word == ".entry");
    } else if (word == ".global" || word == ".const" || word == ".shared") {
      const Declaration declaration = parse_declaration(lexer);
      variables.insert({declaration.name, {word == ".shared", declaration, lexer}});
    }
  }
}

Module::~Module() {
  for (const auto& [name, variable] : variables) {
    if (variable.address != 0) {
      memory_.release(variable.address);
    }
  }
}

void Module::index_function(Lexer& lexer, bool is_kernel) {
  const Lexer header = lexer;
  if (lexer.accept("(")) {
    lexer.skip_past(")");
  }
  const std::string_view name = lexer.next();
  while (!lexer.peek().empty() && lexer.peek() != "{" && lexer.peek() != ";") {
    if (lexer.next() == ".pragma") {
      lexer.skip_past(";");
    }
  }
  if (lexer.peek() == "{") {
    functions.insert({name, {is_kernel, header}});
  }
}

const Program& Module::kernel(std::string_view name) {
  const auto found = functions.find(name);
  if (found == functions.end() || !found->second.is_kernel) {
    fail(CUDA_ERROR_NOT_FOUND, "the module has no kernel %s", std::string(name).c_str());
  }
  if (!kernels_.contains(name)) {
    kernels_[found->first] = decode_kernel(*this, found->second);
  }
  return kernels_.at(name);
}

uint64_t Module::address_of(Variable& variable) {
  if (variable.address != 0) {
    return variable.address;
  }
  const Allocation& storage = memory_.allocate(std::max<uint64_t>(variable.declaration.size, 1), device_, true);
  variable.address = storage.address;
  std::memset(storage.bytes, 0, storage.size);
  const size_t size = variable.declaration.type.bytes();
  Lexer lexer = variable.initializer;
  for (size_t offset = 0; lexer.peek() != ";" && !lexer.peek().empty();) {
    uint64_t value = 0;
    if (is_number(lexer.peek()) || lexer.peek() == "-") {
      value = lexer.integer();
      require(lexer.peek() != "(", "masked addresses in initialisers are not simulated", CUDA_ERROR_INVALID_PTX);
    } else if (const auto other = variables.find(lexer.next()); other != variables.end()) {
      lexer.accept(")");
      value = address_of(other->second) + (lexer.accept("+") ? lexer.integer() : 0);
    } else {
      continue;  // punctuation, or `generic`
    }
    require(offset + size <= storage.size, "an initialiser is longer than its variable", CUDA_ERROR_INVALID_PTX);
    std::memcpy(storage.bytes + offset, &value, size);
    offset += size;
  }
  return variable.address;
}

}  // namespace cudasim::ptx
