#include "core/error.h"

#include <array>
#include <charconv>
#include <new>

namespace slim {

std::string to_text(std::string_view text) { return std::string(text); }

std::string to_text(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

std::string to_text(std::span<const int64_t> values) {
  std::string text = "[";
  for (const int64_t value : values) {
    text += (text.size() > 1 ? ", " : "") + std::to_string(value);
  }
  return text + "]";
}

std::string join(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) {
    text += part.text();
  }
  return text;
}

void throw_error(ErrorKind kind, std::initializer_list<TextPart> parts) { throw Error(kind, join(parts)); }

LastError& last_error() {
  thread_local LastError error;
  return error;
}

void record_current_exception(std::string_view op) noexcept {
  LastError& last = last_error();
  ++last.count;
  const auto store = [&](ErrorKind kind, const char* cause) {
    last.kind = kind;
    try {
      last.message = op.empty() ? std::string(cause) : concat("[", op, "] ", cause);
    } catch (const std::bad_alloc&) {
      last.kind = ErrorKind::OutOfMemory;
      last.message = "out of memory";  // short enough to need no allocation
    }
  };
  try {
    throw;
  } catch (const Error& e) {
    store(e.kind(), e.what());
  } catch (const std::bad_alloc&) {
    store(ErrorKind::OutOfMemory, "out of host memory");
  } catch (const std::exception& e) {
    store(ErrorKind::Run, e.what());
  } catch (...) {
    store(ErrorKind::Run, "unknown exception");
  }
}

}  // namespace slim
