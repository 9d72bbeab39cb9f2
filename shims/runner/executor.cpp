#include "runner/executor.h"

#include "runner/hooks/call.h"
#include "runner/hooks/transforms.h"

namespace slim::runner {
namespace {

using namespace dispatcher;

bool is_passed_later(const Value& value) { return value.kind == SLIM_VALUE_INT && value.count == 1; }

template <class T>
T take(std::span<const T>& passed) {
  if (passed.empty()) {
    fail(ErrorKind::Format, "the model passes fewer arguments than its package lists");
  }
  const T first = passed.front();
  passed = passed.subspan(1);
  return first;
}

// Puts what a call passes into the arguments that its package lists.
struct Passed {
  std::span<const int64_t> integers;
  std::span<const AtenTensorHandle> tensors;
  int64_t sizes_left;  // the integers that are known only now
  Arena arena;

  // The model passes each integer of a parameter that is an int or a Scalar, also one that never changes. With no
  // schema, one counts as passed if it is the next and is not needed as a size.
  Value fill(const Value& value, const Type* type) {
    if (value.kind == SLIM_VALUE_LIST) {
      std::vector<Value> items(value.count);
      std::ranges::transform(items_of(value), items.begin(), [&](const Value& item) { return fill(item, type); });
      return arena.list(std::move(items));
    }
    if (value.kind == SLIM_VALUE_TENSOR) {
      AtenTensorHandle handle = take(tensors);
      return handle != nullptr && handle->tensor.defined() ? borrowed_tensor(handle) : Value{};
    }
    if (value.kind != SLIM_VALUE_INT || sizes_left == 0) {
      return value;
    }
    const bool counted = type != nullptr ? type->base == Type::Int || type->base == Type::Scalar
                                         : is_passed_later(value) || (std::ssize(integers) > sizes_left &&
                                                                      !value.text && integers[0] == value.integer);
    if (is_passed_later(value) ? !counted : counted && take(integers) != value.integer) {
      fail(ErrorKind::Unsupported, "the integers that the model passes do not match the operator's schema");
    }
    sizes_left -= is_passed_later(value) ? 1 : 0;
    return is_passed_later(value) ? value_of(SLIM_VALUE_INT, take(integers)) : value;
  }
};

std::vector<Value> arguments_of(const Function& function, const WrittenCall& written, Passed& passed) {
  std::vector<Value> arguments;
  if (!function.schema) {
    for (const Value& argument : written.arguments) {
      const char* keyword = arguments.size() < written.positional ? nullptr : argument.keyword;
      arguments.emplace_back(passed.fill(argument, nullptr)).keyword = keyword;
    }
    return arguments;
  }
  const std::vector<Value> arranged = function.schema->arrange(written.arguments);
  for (size_t at = 0; at < arranged.size(); ++at) {
    const Formal& parameter = function.schema->parameters[at];
    const Value value = passed.fill(arranged[at], &parameter.type);
    if (std::ranges::any_of(written.arguments, [&](const Value& each) { return parameter.name == each.keyword; })) {
      arguments.emplace_back(value).keyword = parameter.name.c_str();
    }
  }
  return arguments;
}

}  // namespace

Executor::Executor(const Manifest& manifest, Device device) : device_(device) {
  Site* site = nullptr;
  for (std::string_view line : manifest.calls) {
    const std::string_view key = take_field(line, ' ');
    if (key != "gives") {
      site = &(key == "call" ? calls_ : shims_).emplace_back();
      site->target = take_field(line, ' ');
      site->readable = line != "?";
      site->written = key == "call" && site->readable ? parse_arguments(line, arena_) : WrittenCall();
    } else if (site != nullptr) {
      site->results.emplace_back(line, manifest.symbols.size());
    } else {
      fail(ErrorKind::Format, "the manifest gives a result before any call");
    }
  }
}

std::vector<std::string> Executor::operators() const {
  std::vector<std::string> names(calls_.size());
  std::ranges::transform(calls_, names.begin(), &Site::target);
  return names;
}

std::vector<std::string> Executor::lacking() const {
  std::vector<std::string> names;
  for (const Site& call : calls_) {
    const Function& function = function_named(call.target);
    // A model for a GPU may have some tensors on the CPU.
    if (function.served(device_.type) == Served::No && function.served(DeviceType::CPU) == Served::No) {
      names.push_back(call.target);
    } else if (!call.readable) {
      fail(ErrorKind::Unsupported, "its call of ", call.target,
           " has an argument of a kind that slimtensor cannot pass");
    } else if (function.schema) {
      try {
        function.schema->arrange(call.written.arguments);
      } catch (const Error& error) {
        fail(ErrorKind::Unsupported, "its call does not suit ", function.schema_text, ": ", error.what());
      }
    }
  }
  return names;
}

std::vector<const Assumed*> Executor::assumed_of(std::string_view shim, size_t result) {
  std::vector<const Assumed*> choices;
  if (const Call* call = Call::current()) {
    for (const Site& site : call->context().executor->shims_) {
      if (site.target == shim && result < site.results.size()) {
        choices.push_back(&site.results[result]);
      }
    }
  }
  return choices;
}

void Executor::run(const Site& call, std::span<const int64_t> integers,
                   std::span<const AtenTensorHandle> tensors) const {
  const Function& function = function_named(call.target);
  Passed passed{integers, tensors, std::ranges::count_if(leaves_of(call.written.arguments), is_passed_later), {}};
  const std::vector<Value> arguments = arguments_of(function, call.written, passed);
  const std::vector<Value> leaves = leaves_of(function.call(arguments, passed.arena, device_));
  for (size_t at = 0; at < call.results.size() && !passed.tensors.empty(); ++at) {
    // The handle of an argument that the operator wrote is defined already.
    AtenTensorHandle handle = call.results[at].is_tensor ? take(passed.tensors) : nullptr;
    if (handle == nullptr || handle->tensor.defined()) {
      continue;
    }
    try {
      require(leaves.size() == call.results.size(), "it gave ", leaves.size(), " results where the model expects ",
              call.results.size());
      if (call.target.starts_with("aten::_fft_") && !assumed_of(call.target, 0).empty()) {
        Dims dims;
        for (const Value& dim : items_of(arguments[1])) {
          dims.push_back(dim.integer);
        }
        require_agreed_layout(arguments[0].tensor->tensor, dims, leaves[at].tensor->tensor);
      }
      if (!function.schema || std::ranges::all_of(function.schema->results, &std::string::empty, &Formal::alias)) {
        make_own(leaves[at].tensor);
      }
      assign_handle(handle, as_assumed(leaves[at], at, {&call.results[at]}, arguments));
    } catch (const Error& error) {
      fail(error.kind(), "[", call.target, "] ", error.what());
    }
  }
}

AOTITorchError Executor::entry(void* executor, int call, int count, int64_t* integers, int tensor_count,
                               AtenTensorHandle* tensors) noexcept {
  try {
    const auto& self = *static_cast<const Executor*>(executor);
    require(call >= 0 && call < std::ssize(self.calls_), "the model makes call ", call,
            ", which its package does not list");
    self.run(self.calls_[call], {integers, static_cast<size_t>(count)}, {tensors, static_cast<size_t>(tensor_count)});
    return AOTI_TORCH_SUCCESS;
  } catch (...) {
    record_current_exception("");
    return AOTI_TORCH_FAILURE;
  }
}

}  // namespace slim::runner
