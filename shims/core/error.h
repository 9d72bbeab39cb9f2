// The one exception type of the library, and helpers that build its message only on failure.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace slim {

// The values are those of SlimErrorKind in slimtensor.h.
enum class ErrorKind : int32_t { Input = 1, Format, Unsupported, Device, OutOfMemory, Run };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A type can appear in a message once it has a to_text() overload.
std::string to_text(std::string_view text);
std::string to_text(double value);
std::string to_text(std::span<const int64_t> values);
template <std::integral T>
std::string to_text(T value) {
  return std::to_string(value);
}

// A borrowed, type-erased part of a message: it keeps formatting code out of the callers.
class TextPart {
 public:
  TextPart(const char* text)
      : value_(text), format_([](const void* v) { return std::string(static_cast<const char*>(v)); }) {}
  template <class T>
    requires(!std::is_convertible_v<const T&, const char*>)
  TextPart(const T& value)
      : value_(&value), format_([](const void* v) { return to_text(*static_cast<const T*>(v)); }) {}
  std::string text() const { return format_(value_); }

 private:
  const void* value_;
  std::string (*format_)(const void*);
};

std::string join(std::initializer_list<TextPart> parts);
[[noreturn, gnu::cold]] void throw_error(ErrorKind kind, std::initializer_list<TextPart> parts);

template <class... Parts>
std::string concat(const Parts&... parts) {
  return join({TextPart(parts)...});
}

template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(ErrorKind kind, const Parts&... parts) {
  throw_error(kind, {TextPart(parts)...});
}

// Checks a caller's argument. The ABI layer puts "[op] " before the message.
template <class... Parts>
[[gnu::always_inline]] inline void require(bool ok, const Parts&... parts) {
  if (!ok) [[unlikely]] {
    fail(ErrorKind::Input, parts...);
  }
}

// The calling thread's most recent failure.
struct LastError {
  ErrorKind kind = ErrorKind::Run;
  std::string message;
  uint64_t count = 0;  // failures so far, which tells whether `message` is new
};
LastError& last_error();

// Stores the exception being handled as the last error, with "[op] " before it unless op is empty.
void record_current_exception(std::string_view op) noexcept;

}  // namespace slim
