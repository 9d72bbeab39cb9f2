// What a row's function gets and gives: C++ values, read from checked Values.
#pragma once

#include "composite/entry.h"
#include "dispatch/value.h"

namespace slim::dispatcher {

// Each argument by its position.
class Arguments {
 public:
  Arguments(DeviceType on, const Value* all) : on_(on), all_(all) {}

  DeviceType on() const { return on_; }
  // invoke() has checked the tensors. An absent one in a list is undefined.
  const SlimTensor& tensor(int at) const { return all_[at].tensor->tensor; }
  const SlimTensor* optional_tensor(int at) const { return all_[at].kind != SLIM_VALUE_NONE ? &tensor(at) : nullptr; }
  std::vector<SlimTensor> tensors(int at) const;

  int64_t integer(int at) const { return all_[at].integer; }
  double real(int at) const { return all_[at].real; }
  Scalar scalar(int at) const { return scalar_of(all_[at]); }
  bool flag(int at) const { return integer(at) != 0; }
  DType dtype(int at) const { return static_cast<DType>(integer(at)); }
  std::string_view text(int at) const { return all_[at].text; }
  Dims integers(int at) const;
  // Null for an item that is None.
  std::vector<const double*> real_pointers(int at) const;
  std::optional<Device> device(int at) const;
  // Four arguments: dtype, layout, device and pin_memory.
  composite::TensorOptions options(int at) const;

  std::optional<int64_t> optional_integer(int at) const { return optional(at, &Arguments::integer); }
  std::optional<double> optional_real(int at) const { return optional(at, &Arguments::real); }
  std::optional<Scalar> optional_scalar(int at) const { return optional(at, &Arguments::scalar); }
  std::optional<bool> optional_flag(int at) const { return optional(at, &Arguments::flag); }
  std::optional<DType> optional_dtype(int at) const { return optional(at, &Arguments::dtype); }
  std::optional<std::string_view> optional_text(int at) const { return optional(at, &Arguments::text); }
  std::optional<Dims> optional_integers(int at) const { return optional(at, &Arguments::integers); }

 private:
  template <class T>
  std::optional<T> optional(int at, T (Arguments::*read)(int) const) const {
    return all_[at].kind != SLIM_VALUE_NONE ? std::optional<T>((this->*read)(at)) : std::nullopt;
  }

  DeviceType on_;
  const Value* all_;
};

class Results {
 public:
  struct Result {
    OwnedHandle tensor;  // null for an integer
    int64_t integer;
  };
  static constexpr size_t kMost = 9;

  void add(SlimTensor tensor);
  void add(int64_t integer) { all_.at(count_++).integer = integer; }
  // A list is an operator's only result, and it has no shim.
  void add(std::vector<SlimTensor> tensors) { list = std::move(tensors); }
  template <class Tuple>
    requires requires { std::tuple_size<Tuple>::value; }
  void add(Tuple several) {
    std::apply([this](auto&... each) { (add(std::move(each)), ...); }, several);
  }
  std::span<Result> all() { return {all_.data(), count_}; }

  std::vector<SlimTensor> list;

 private:
  std::array<Result, kMost> all_;  // NOLINT(*-member-init)
  size_t count_ = 0;
};

}  // namespace slim::dispatcher
