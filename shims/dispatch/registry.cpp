#include "dispatch/registry.h"

#include <map>

#include "core/blocked.h"
#include "core/copy.h"
#include "core/mutex.h"
#include "core/replay.h"
#include "dispatch/boxes.h"
#include "dispatch/profile.h"

namespace slim::dispatcher {
namespace {

constexpr std::string_view kAten = "aten::";
constexpr std::string_view kShim = "aoti_torch_";

constinit Mutex mutex;

std::map<std::string, Function, std::less<>>& functions() {
  static auto* const kept = new std::map<std::string, Function, std::less<>>;  // calls can outlive static destructors
  return *kept;
}

// One name for "aten::median.dim", "aten::median_dim" and the shim "aoti_torch_cpu_median_dim".
std::string callback_key(std::string_view name) {
  std::string key(name);
  if (name.starts_with(kShim)) {
    name.remove_prefix(kShim.size());
    const bool prefixed = name.starts_with("cpu_") || name.starts_with("cuda_") || name.starts_with("aten_");
    key = concat(kAten, name.substr(prefixed ? name.find('_') + 1 : 0));
  }
  if (key.starts_with(kAten)) {
    std::ranges::replace(key, '.', '_');
  }
  return key;
}

Function& entry_for(std::string_view name) {
  const auto [found, is_new] = functions().try_emplace(std::string(name));
  Function& function = found->second;
  if (is_new) {
    function.name = name;
    function.row = find_operator(name);
    if (function.row == nullptr && name.starts_with(kAten)) {  // with an underscore before the overload
      function.row = find_operator(concat(kShim, "aten_", name.substr(kAten.size())));
    }
    function.schema_text = function.row != nullptr ? function.row->schema : "";
  }
  return function;
}

// An overload is also served by its plain name.
std::shared_ptr<Callback> callback_of(const Function& function) {
  const std::string key = callback_key(function.name);
  const std::scoped_lock lock(mutex);
  for (const std::string_view name : {std::string_view(key), std::string_view(key).substr(0, key.find('.'))}) {
    if (const auto found = functions().find(name); found != functions().end() && found->second.callback) {
      return found->second.callback;
    }
  }
  return function.row != nullptr && function.row->on(DeviceType::CPU) == Served::Python ? entry_for("").callback
                                                                                        : nullptr;
}

// The one that a `device` argument names, or else the first GPU that has a tensor, or else the CPU if that has one.
std::optional<Device> place_of(const Function& function, std::span<const Value> values) {
  std::optional<Device> place;
  for (size_t at = 0; at < values.size(); ++at) {
    if (function.schema && function.schema->parameters[at].type.base == Type::Device &&
        values[at].kind == SLIM_VALUE_TEXT) {
      const auto [type, index] = parse_device(values[at].text);
      return device_from_codes(type, index);
    }
    for_each_leaf(values[at], [&](const Value& leaf) {
      if (leaf.kind == SLIM_VALUE_TENSOR && leaf.tensor != nullptr && leaf.tensor->tensor.defined() &&
          (!place || place->is_cpu())) {
        place = leaf.tensor->tensor.device();
      }
    });
  }
  return place;
}

std::vector<Value> call_row(const Operator& row, const Schema& schema, DeviceType on, std::span<const Value> values,
                            Arena& arena) {
  Results made;
  invoke(row, on, values.data(), made);
  std::vector<Value> results;
  auto next = made.all().begin();
  for (const Formal& result : schema.results) {
    if (result.written) {
      const auto same = std::ranges::find(schema.parameters, result.alias, &Formal::alias);
      results.push_back(arena.tensor(values[same - schema.parameters.begin()].tensor->tensor));
    } else if (result.type.is_list()) {
      std::vector<Value> items(made.list.size());
      std::ranges::transform(made.list, items.begin(), [&](const SlimTensor& item) { return arena.tensor(item); });
      results.push_back(arena.list(std::move(items)));
    } else if (auto& [tensor, integer] = *next++; result.type.base == Type::Tensor) {
      results.push_back(arena.adopt(tensor.release()));
    } else {
      results.push_back(value_of(result.type.base == Type::Bool ? SLIM_VALUE_BOOL : SLIM_VALUE_INT, integer));
    }
  }
  return results;
}

std::vector<Value> call_kernel(const Function& function, const Schema& schema, DeviceType on,
                               std::span<const Value> values, Arena& arena) {
  BoxedKernel kernel = function.kernels[static_cast<size_t>(on)];
  if (kernel != nullptr && on == DeviceType::CUDA && !function.missing.empty()) {
    fail(ErrorKind::Device, "its CUDA kernel needs ", function.missing, ", which was not found when it was loaded");
  }
  kernel = kernel != nullptr ? kernel : function.kernels[Registration::kAnyDevice].load();
  require_boxable(schema);
  if (on == DeviceType::CPU || !function.replayable) {
    note_host_work(concat("calls ", function.name, on == DeviceType::CPU ? " on the host" : kMayUseHost));
  }
  for (size_t at = 0; at < values.size(); ++at) {
    for_each_leaf(values[at], [&](const Value& leaf) {
      if (leaf.kind == SLIM_VALUE_TENSOR) {
        require(!is_blocked(leaf.tensor->tensor), "'", schema.parameters[at].name, "' has the mkldnn layout");
        if (schema.parameters[at].written) {
          require_writable(leaf.tensor->tensor);
        }
      }
    });
  }
  std::vector<uint64_t> stack(std::max(values.size(), schema.results.size()));
  for (size_t at = 0; at < values.size(); ++at) {
    stack[at] = to_box(schema.parameters[at].type, values[at]);
  }
  kernel(stack.data(), values.size(), schema.results.size());
  std::vector<Value> results(schema.results.size());
  for (size_t at = 0; at < results.size(); ++at) {
    results[at] = from_box(schema.results[at].type, stack[at], arena);
  }
  return results;
}

std::vector<Value> call_back(const Function& function, std::span<const Value> arguments, Device place, Arena& arena) {
  const std::shared_ptr<Callback> callback = callback_of(function);
  if (!callback) {
    fail(ErrorKind::Unsupported, "it has no kernel for ", Device{place.type, -1});
  }
  note_host_work(concat("calls ", function.name, " in Python"));
  SlimKernelResults results{{}, arena, place};
  const std::string name(function.row != nullptr ? function.row->name() : function.name);
  if (callback->kernel(callback->context, name.c_str(), arguments.data(), arguments.size(), &results) != 0) {
    fail(ErrorKind::Run, "its kernel failed");
  }
  return std::move(results.values);
}

// `for_callback` are the values in the form that a callback should get.
std::vector<Value> run(const Function& function, const Schema& schema, std::span<const Value> values,
                       const std::function<std::vector<Value>()>& for_callback, Arena& arena, Device home) {
  if (const Operator* row = function.row) {
    if (const DeviceType on = device_of(*row, values.data()); row->is_built_in(on)) {
      return call_row(*row, schema, on, values, arena);
    }
  }
  const Device place = place_of(function, values).value_or(home);
  return function.served(place.type) == Served::Library ? call_kernel(function, schema, place.type, values, arena)
                                                        : call_back(function, for_callback(), place, arena);
}

// The positional parameters' values, and with their names those keyword-only ones that the caller gave.
std::vector<Value> as_given(const Schema& schema, std::span<const Value> values, std::span<const Value> arguments) {
  std::vector<Value> given;
  for (size_t at = 0; at < values.size(); ++at) {
    const Formal& parameter = schema.parameters[at];
    const auto names_it = [&](const Value& each) { return each.keyword != nullptr && parameter.name == each.keyword; };
    if (!parameter.keyword_only || std::ranges::any_of(arguments, names_it)) {
      given.emplace_back(values[at]).keyword = parameter.keyword_only ? parameter.name.c_str() : nullptr;
    }
  }
  return given;
}

}  // namespace

Callback::~Callback() {
  if (release != nullptr) {
    release(context);
  }
}

void register_callback(std::string_view name, std::shared_ptr<Callback> callback) {
  const std::scoped_lock lock(mutex);
  entry_for(callback_key(name)).callback.swap(callback);  // the one before is released after the lock
}

Served Function::served(DeviceType on) const {
  if (row != nullptr && row->is_built_in(on)) {
    return row->on(on);
  }
  if (kernels[static_cast<size_t>(on)] != nullptr || kernels[Registration::kAnyDevice] != nullptr) {
    return Served::Library;
  }
  return callback_of(*this) ? Served::Python : Served::No;
}

std::vector<Value> Function::call(std::span<const Value> arguments, Arena& arena, Device home) const {
  try {
    const std::vector<Value> values =
        schema ? schema->bind(arguments, arena) : std::vector<Value>(arguments.begin(), arguments.end());
    const Device place = place_of(*this, values).value_or(home);
    const OperatorTimer timer(name.c_str(), !place.is_cpu());
    if (!schema) {
      return call_back(*this, values, place, arena);
    }
    return run(*this, *schema, values, [&] { return as_given(*schema, values, arguments); }, arena, home);
  } catch (const Error& error) {
    fail(error.kind(), "[", name, "] ", error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail(ErrorKind::Run, "[", name, "] ", error.what());
  }
}

std::vector<Value> Function::call_bound(std::span<const Value> values, Arena& arena, Device home) const {
  const auto by_position = [&] { return std::vector<Value>(values.begin(), values.end()); };
  return run(*this, schema.value(), values, by_position, arena, home);  // NOLINT(bugprone-unchecked-optional-access)
}

void register_all(std::span<const Registration> registrations) {
  const std::scoped_lock lock(mutex);
  for (const Registration& each : registrations) {
    const Function& known = entry_for(each.name);
    const BoxedKernel before = known.kernels[each.device];
    if (known.row != nullptr && known.row->run != nullptr) {
      fail(ErrorKind::Unsupported, "slimtensor has the operator ", each.name, " already");
    }
    require(each.kernel == nullptr || before == nullptr || before == each.kernel, "another library has a kernel for ",
            each.name, " already");
    require(
        each.schema.empty() || known.schema_text.empty() || known.row != nullptr || each.schema == known.schema_text,
        each.name, " is defined already, as ", known.schema_text);
  }
  for (const Registration& each : registrations) {
    Function& function = entry_for(each.name);
    function.replayable = function.replayable || each.replayable;
    if (each.kernel != nullptr) {
      if (!each.missing.empty()) {
        function.missing = each.missing;
      }
      function.kernels[each.device] = each.kernel;
    } else if (function.schema_text.empty()) {
      function.schema_text = each.schema;
    }
  }
}

const Function& function_named(std::string_view name) {
  const std::scoped_lock lock(mutex);
  Function& function = entry_for(name);
  if (!function.schema && !function.schema_text.empty()) {
    function.schema.emplace(function.schema_text);
  }
  if (!function.schema && std::ranges::any_of(function.kernels, [](const auto& kernel) { return kernel != nullptr; })) {
    fail(ErrorKind::Unsupported, "the library that has a kernel for ", name,
         " leaves its schema to other code; give it with define_op(), or slim_define_operator() in C");
  }
  return function;
}

const Function& function_with_kernel(std::string_view name) {
  const Function& function = function_named(name);
  if (function.served(DeviceType::CPU) != Served::No || function.served(DeviceType::CUDA) != Served::No) {
    return function;
  }
  const std::string_view base = name.substr(0, name.find('.'));
  std::string others;
  for (const Operator& row : operators()) {
    if (row.name().substr(0, row.name().find('.')) == base && row.name() != name) {
      others += concat(others.empty() ? "; it has " : ", ", row.name());
    }
  }
  fail(ErrorKind::Unsupported, "neither slimtensor nor a loaded library has the operator ", name, others);
}

}  // namespace slim::dispatcher

SlimValue SlimKernelResults::kept(const SlimValue& value) {
  using namespace slim;
  if (value.kind == SLIM_VALUE_LIST) {
    std::vector<SlimValue> items(value.count);
    std::ranges::transform(dispatcher::items_of(value), items.begin(), [&](const auto& item) { return kept(item); });
    return arena.list(std::move(items));
  }
  if (value.kind == SLIM_VALUE_TENSOR) {
    require(value.tensor != nullptr && value.tensor->tensor.defined(), "a tensor is null or undefined");
    return arena.tensor(to(value.tensor->tensor, value.tensor->tensor.dtype(), device));
  }
  return value.kind == SLIM_VALUE_TEXT && value.text != nullptr ? arena.text(value.text) : value;
}
