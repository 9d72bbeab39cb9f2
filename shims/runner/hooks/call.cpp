#include "runner/hooks/call.h"

#include <cstdio>
#include <streambuf>
#include <utility>

#include "core/parallel.h"

namespace slim::runner {
namespace {

class Capture : public std::streambuf {
  std::streamsize xsputn(const char* text, std::streamsize count) override {
    if (Call* call = Call::current()) {
      call->print({text, static_cast<size_t>(count)});
    } else {
      fwrite(text, 1, count, stderr);
    }
    return count;
  }
  int_type overflow(int_type code) override {
    const char letter = traits_type::to_char_type(code);
    xsputn(&letter, 1);
    return traits_type::not_eof(code);
  }
};

// Inductor's message names its own variables, as in "index out of bounds: 0 <= tmp2 < 30522L".
std::string for_users(std::string_view message) {
  constexpr std::string_view kIndex = "index out of bounds";
  if (message.find(concat(kIndex, ": ")) == std::string_view::npos) {
    return std::string(message.substr(0, message.find_last_not_of("\n ") + 1));
  }
  const std::string_view bound = message.substr(message.rfind(' ') + 1);
  const size_t digits = bound.find_first_not_of("0123456789");
  return concat(kIndex, ": an index is outside a dimension of ",
                digits != 0 ? concat("size ", bound.substr(0, digits)) : "dynamic size");
}

}  // namespace

const void* find_replacement(std::string_view name, std::initializer_list<Replacement> replacements) {
  const auto* found = std::ranges::find(replacements, name, &Replacement::name);
  return found != replacements.end() ? found->address : nullptr;
}

constinit thread_local Call* Call::current_ = nullptr;

Call::Call(const CallContext& context, std::span<const int64_t> symbols)
    : outer_(current_),
      context_(context),
      symbols_(symbols),
      threads_(num_threads()),
      errors_before_(last_error().count) {
  current_ = this;
}

std::ostream& Call::error_stream() {
  static auto* const stream = new std::ostream(new Capture);  // a model can outlive static destructors
  return *stream;
}

void Call::set_failure(const char* message) noexcept {
  if (!failure_) {
    try {
      failure_ = message;
    } catch (const std::bad_alloc&) {
      failure_ = "out of memory";  // short enough to need no allocation
    }
  }
}

void Call::print(std::string_view text) {
  printed_ += text;
  caught_ = std::current_exception();
}

void Call::finish(int32_t status) {
  if (bad_division) {
    fail(ErrorKind::Run, "the compiled code divides an integer by zero, or the least integer by -1");
  }
  if (failure_) {
    fail(ErrorKind::Run, for_users(*failure_));
  }
  if (status == 0) [[likely]] {
    if (!printed_.empty()) {
      fputs(std::exchange(printed_, {}).c_str(), stderr);
    }
    return;
  }
  // For a failed shim the model reports only the text of the call. Its arguments came from the model, not the user.
  if (const LastError& shim = last_error(); shim.count != errors_before_) {
    fail(shim.kind == ErrorKind::Input ? ErrorKind::Run : shim.kind, shim.message);
  }
  try {
    if (caught_) {
      std::rethrow_exception(caught_);
    }
  } catch (const std::bad_alloc&) {
    throw std::bad_alloc();
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    if (checking_input) {  // further lines have advice for those who write operators
      fail(ErrorKind::Input,
           "its inputs do not have the sizes that it was exported for: ", text.substr(0, text.find('\n')));
    }
    fail(ErrorKind::Run, for_users(text));
  } catch (...) {  // NOLINT(bugprone-empty-catch): it has no message
  }
  fail(ErrorKind::Run, "the compiled code failed and gave no cause");
}

}  // namespace slim::runner
