#include "abi/operators.h"

#include "abi/boundary.h"
#include "core/item.h"
#include "dispatch/profile.h"
#include "dispatch/registry.h"
#include "runner/executor.h"

namespace slim::abi {
namespace {

using namespace dispatcher;

// A shim's arguments as checked values. The usual call allocates nothing for them.
class ShimValues {
 public:
  ShimValues(const Operator& op, const uint64_t* words) : used_(op.parameters.size()) {
    for (size_t at = 0; at < op.parameters.size(); ++at) {
      read(values_[at], op.parameters[at], words + op.parameters[at].place);
    }
  }

  const Value* data() const { return values_.data(); }

  Arena arena;

 private:
  template <class T>
  static T at_address(uint64_t address, size_t index) {
    return load_unaligned<T>(std::bit_cast<const std::byte*>(address) + index * sizeof(T));
  }

  // The word for an item of that kind which lies in memory.
  static uint64_t load(Kind kind, uint64_t address, size_t index = 0) {
    const bool narrow = kind == Kind::Bool || kind == Kind::ScalarType || kind == Kind::Enum || kind == Kind::Device;
    return narrow ? word(at_address<int32_t>(address, index)) : at_address<uint64_t>(address, index);
  }

  void read(Value& value, Parameter parameter, const uint64_t* words) {
    value = {};
    if (parameter.has(kOptional) && words[0] == 0) {
      return;
    }
    const uint64_t first = parameter.has(kOptional) ? load(parameter.kind, words[0]) : words[0];
    if (!parameter.has(kList)) {
      read_one(value, parameter.kind, first, parameter.has(kOptional), words);
      return;
    }
    const auto count = static_cast<int64_t>(words[1]);
    require(count >= 0 && (first != 0 || count == 0), "a list of ", count, " items is null or too short");
    require(parameter.kind != Kind::Int || count <= kMaxRank, "a list of ", count,
            " dimensions is outside the limits of 0 and ", kMaxRank);
    Value* items = values_.data() + used_;
    if (used_ + count <= values_.size()) {
      used_ += count;
    } else {
      items = const_cast<Value*>(arena.list(std::vector<Value>(count)).items);
    }
    for (int64_t i = 0; i < count; ++i) {
      items[i] = {};
      if (const uint64_t item = load(parameter.kind, first, i); !parameter.has(kPointers) || item != 0) {
        read_one(items[i], parameter.kind, parameter.has(kPointers) ? load(parameter.kind, item) : item,
                 parameter.has(kAnywhere), words);
      }
    }
    value.kind = SLIM_VALUE_LIST;
    value.items = items;
    value.count = count;
  }

  void read_one(Value& value, Kind kind, uint64_t bits, bool optional, const uint64_t* words) {
    if (kind == Kind::Tensor) {
      auto* handle = std::bit_cast<AtenTensorHandle>(bits);
      if (!optional || (handle != nullptr && handle->tensor.defined())) {
        unwrap(handle);
        value.kind = SLIM_VALUE_TENSOR;
        value.tensor = handle;
      }
    } else if (kind == Kind::Float || kind == Kind::Scalar) {
      value.kind = SLIM_VALUE_FLOAT;
      value.real = std::bit_cast<double>(bits);
    } else if (kind == Kind::ScalarType) {
      value = dtype_value(dtype_from_code(static_cast<int32_t>(bits)));
    } else if (kind == Kind::Device) {
      value = arena.text(to_text(device_from_codes(static_cast<int32_t>(bits), static_cast<int32_t>(words[1]))));
    } else if (kind == Kind::Str) {
      require(bits != 0 || optional, "a string is null");
      value.kind = bits != 0 ? SLIM_VALUE_TEXT : SLIM_VALUE_NONE;
      value.text = std::bit_cast<const char*>(bits);
    } else if (kind != Kind::Generator) {
      value.kind = kind == Kind::Bool ? SLIM_VALUE_BOOL : SLIM_VALUE_INT;
      value.integer = static_cast<int64_t>(bits);
    } else if (bits != 0) {
      fail(ErrorKind::Unsupported, "a torch.Generator cannot be used; call manual_seed instead");
    }
  }

  std::array<Value, 48> values_;  // NOLINT(*-member-init): the arguments, and then the items of their lists
  size_t used_;
};

// For an operator whose kernel is a library's or a callback.
void call_registered(const Operator& op, const char* shim, DeviceType on, ShimValues& values, size_t count,
                     Results& results) {
  const Device device = device_from_codes(static_cast<int32_t>(on), -1);
  const std::span<const Value> arguments(values.data(), op.parameters.size());
  const std::vector<Value> leaves = leaves_of(function_named(shim).call_bound(arguments, values.arena, device));
  const std::vector<Formal>& formals = function_named(shim).schema.value().results;  // NOLINT(bugprone-unchecked-*)
  require(count == 0 || leaves.size() == count, "it gave ", leaves.size(), " results where the model expects ", count);
  for (size_t at = 0; at < count; ++at) {
    if (formals[at].type.base == Type::Tensor) {
      runner::make_own(formals[at].alias.empty() ? leaves[at].tensor : nullptr);
      results.add(runner::as_assumed(leaves[at], at, runner::Executor::assumed_of(shim, at), arguments));
    } else {
      require(leaves[at].kind == SLIM_VALUE_INT, "result ", at, " must be an integer");
      results.add(leaves[at].integer);
    }
  }
}

}  // namespace

AOTITorchError call_shim(const Operator& op, const char* shim, std::optional<DeviceType> device, const uint64_t* words,
                         std::initializer_list<void*> slots) noexcept {
  OperatorTimer timer(shim, device == DeviceType::CUDA);
  return guarded(
      [&] {
        for (void* slot : slots) {
          require(slot != nullptr || op.skippable, "the pointer for the result is null");
        }
        Results results;
        ShimValues values(op, words);
        if (const DeviceType on = device ? *device : device_of(op, values.data()); op.is_built_in(on)) [[likely]] {
          invoke(op, on, values.data(), results);
          if (std::ranges::none_of(op.parameters, [](Parameter each) { return each.has(kViewed); })) {
            std::ranges::for_each(results.all(),
                                  [](const Results::Result& each) { runner::make_own(each.tensor.get()); });
          }
        } else {
          call_registered(op, shim, on, values, slots.size(), results);
        }
        timer.describe({values.data(), op.parameters.size()}, results);
        const auto* slot = slots.begin();
        for (auto& [tensor, integer] : results.all()) {
          if (void* to = *slot++; to != nullptr && tensor) {
            *static_cast<AtenTensorHandle*>(to) = tensor.release();
          } else if (to != nullptr) {
            *static_cast<int64_t*>(to) = integer;
          }
        }
      },
      shim);
}

}  // namespace slim::abi
