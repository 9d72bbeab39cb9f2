#include "dispatch/boxes.h"

#include <bit>

namespace slim::dispatcher {
namespace {

template <class T>
std::unique_ptr<T> owned(uint64_t box) {
  require(box != 0, "a list or a string is null");
  return std::unique_ptr<T>(std::bit_cast<T*>(box));
}

}  // namespace

void require_boxable(const Schema& schema) {
  for (const auto* formals : {&schema.parameters, &schema.results}) {
    for (const Formal& formal : *formals) {
      if (formal.type.base == Type::Scalar) {
        fail(ErrorKind::Unsupported, "the stable ABI cannot pass a Scalar, which '", formal.name, "' is");
      }
    }
  }
}

uint64_t to_box(Type type, const Value& value) {
  if (type.is_optional()) {  // libraries for torch before 2.13 free this with their own `delete`
    return value.kind == SLIM_VALUE_NONE ? 0 : std::bit_cast<uint64_t>(new uint64_t(to_box(type.inner(), value)));
  }
  if (type.is_list()) {
    auto list = std::make_unique<StableListOpaque>();
    for (const Value& item : items_of(value)) {
      list->items.push_back(to_box(type.inner(), item));
    }
    return std::bit_cast<uint64_t>(list.release());
  }
  switch (type.base) {
    case Type::Tensor:
      return std::bit_cast<uint64_t>(new_handle(value.tensor != nullptr ? value.tensor->tensor : SlimTensor()));
    case Type::Float:
      return std::bit_cast<uint64_t>(value.real);
    case Type::Str:
      return std::bit_cast<uint64_t>(new StringOpaque{value.text});
    case Type::Device: {
      const auto [code, index] = parse_device(value.text);
      return static_cast<uint64_t>(code) << 32 | static_cast<uint32_t>(index);
    }
    default:
      return value.integer;
  }
}

Value from_box(Type type, uint64_t box, Arena& arena) {
  if (type.is_optional()) {
    return box == 0 ? Value{} : from_box(type.inner(), *owned<uint64_t>(box), arena);
  }
  if (type.is_list()) {
    const auto list = owned<StableListOpaque>(box);
    std::vector<Value> items(list->items.size());
    std::ranges::transform(list->items, items.begin(),
                           [&](uint64_t item) { return from_box(type.inner(), item, arena); });
    return arena.list(std::move(items));
  }
  switch (type.base) {
    case Type::Tensor:
      return arena.adopt(std::bit_cast<AtenTensorHandle>(box));
    case Type::Float:
      return real_value(std::bit_cast<double>(box));
    case Type::Bool:
      return value_of(SLIM_VALUE_BOOL, static_cast<int64_t>(static_cast<uint8_t>(box) != 0));
    case Type::Str:
      return arena.text(std::move(owned<StringOpaque>(box)->text));
    case Type::Device: {
      const auto index = static_cast<int32_t>(box);
      const uint64_t code = box >> 32;
      return arena.text(concat(code == 0   ? "cpu"
                               : code == 1 ? "cuda"
                                           : concat("type ", code),
                               index >= 0 ? concat(":", index) : ""));
    }
    case Type::ScalarType:
    case Type::Enum:
      return value_of(SLIM_VALUE_INT, static_cast<int32_t>(box));
    default:
      return value_of(SLIM_VALUE_INT, static_cast<int64_t>(box));
  }
}

}  // namespace slim::dispatcher
