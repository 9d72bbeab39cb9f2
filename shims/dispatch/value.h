// The one form of an operator's arguments and results, whoever calls it. A value carries its own kind.
#pragma once

#include <forward_list>
#include <span>
#include <string>
#include <vector>

#include "core/handle.h"
#include "core/scalar.h"
#include "slimtensor/kernels.h"

namespace slim::dispatcher {

using Value = SlimValue;

inline Value value_of(SlimValueKind kind, int64_t integer = 0) {
  Value value{};
  value.kind = kind;
  value.integer = integer;
  return value;
}

inline Value real_value(double real) {
  Value value = value_of(SLIM_VALUE_FLOAT);
  value.real = real;
  return value;
}

inline Value borrowed_tensor(AtenTensorHandle tensor) {
  Value value = value_of(SLIM_VALUE_TENSOR);
  value.tensor = tensor;
  return value;
}

// An integer that says by its text that it is a dtype, for kernels that have no schema.
inline Value dtype_value(DType dtype) {
  Value value = value_of(SLIM_VALUE_INT, static_cast<int64_t>(dtype));
  value.text = kDTypeInfo[value.integer].name;
  return value;
}

inline bool is_number(const Value& value) { return value.kind >= SLIM_VALUE_BOOL && value.kind <= SLIM_VALUE_COMPLEX; }

// For a value that is a number.
inline Scalar scalar_of(const Value& number) {
  return number.kind == SLIM_VALUE_BOOL    ? Scalar(number.integer != 0)
         : number.kind == SLIM_VALUE_INT   ? Scalar(number.integer)
         : number.kind == SLIM_VALUE_FLOAT ? Scalar(number.real)
                                           : Scalar(Complex<double>{number.real, number.imag});
}

inline std::span<const Value> items_of(const Value& list) { return {list.items, list.count}; }

// Calls visit() with the value, or with each item of a list, at any depth.
template <class Visit>
void for_each_leaf(const Value& value, const Visit& visit) {
  if (value.kind != SLIM_VALUE_LIST) {
    visit(value);
    return;
  }
  for (const Value& item : items_of(value)) {
    for_each_leaf(item, visit);
  }
}

// With the items of lists in their places.
inline std::vector<Value> leaves_of(std::span<const Value> values) {
  std::vector<Value> leaves;
  for (const Value& value : values) {
    for_each_leaf(value, [&](const Value& leaf) { leaves.push_back(leaf); });
  }
  return leaves;
}

// Owns what values point to. Moving it leaves them valid.
class Arena {
 public:
  // None for a null handle or an undefined tensor.
  Value adopt(AtenTensorHandle handle) {
    OwnedHandle owned(handle);
    const bool defined = handle != nullptr && handle->tensor.defined();
    return defined ? borrowed_tensor(handles_.emplace_back(std::move(owned)).get()) : Value{};
  }
  Value tensor(SlimTensor tensor) { return adopt(new_handle(std::move(tensor))); }
  Value text(std::string text) {
    Value value = value_of(SLIM_VALUE_TEXT);
    value.text = texts_.emplace_front(std::move(text)).c_str();
    return value;
  }
  Value list(std::vector<Value> items) {
    Value value = value_of(SLIM_VALUE_LIST);
    value.count = items.size();
    value.items = lists_.emplace_front(std::move(items)).data();
    return value;
  }

 private:
  std::vector<OwnedHandle> handles_;
  std::forward_list<std::string> texts_;
  std::forward_list<std::vector<Value>> lists_;
};

}  // namespace slim::dispatcher
