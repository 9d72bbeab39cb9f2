// What every entry point needs: checked arguments in, a failure code out.
#pragma once

#include <array>
#include <optional>

#include "abi/profile.h"
#include "core/handle.h"

namespace slim::abi {

// Records the current exception as the last error. A shim's message starts with "[its name] ".
[[gnu::cold]] AOTITorchError report_failure(const char* function) noexcept;

template <class F>
[[gnu::always_inline]] inline AOTITorchError guarded(const F& body,
                                                     const char* function = __builtin_FUNCTION()) noexcept {
  const OperatorTimer timer(function);
  try {
    body();
    return AOTI_TORCH_SUCCESS;
  } catch (...) {
    return report_failure(function);
  }
}

// *pointer, for a pointer argument that is not optional.
template <class T>
T& deref(T* pointer, const char* what = "the pointer for the result") {
  require(pointer != nullptr, what, " is null");
  return *pointer;
}

// The tensor behind a handle, which may be undefined.
inline const SlimTensor& unwrap_any(AtenTensorHandle handle) { return deref(handle, "a tensor handle").tensor; }

inline const SlimTensor& unwrap(AtenTensorHandle handle) {
  const SlimTensor& tensor = unwrap_any(handle);
  require(tensor.defined(), "a tensor is undefined: nothing was assigned to it");
  return tensor;
}

// The same for an operator of one device type.
inline const SlimTensor& unwrap_on(DeviceType type, AtenTensorHandle handle) {
  const SlimTensor& tensor = unwrap(handle);
  if (tensor.device().type != type) [[unlikely]] {
    fail(ErrorKind::Input, "expected a tensor on ", Device{type, -1}, ", got ", tensor, " on ", tensor.device());
  }
  return tensor;
}

// An optional tensor argument: null if it is absent or undefined.
inline const SlimTensor* unwrap_optional_on(DeviceType type, const AtenTensorHandle* handle) {
  const bool present = handle != nullptr && *handle != nullptr && (*handle)->tensor.defined();
  return present ? &unwrap_on(type, *handle) : nullptr;
}

template <class T>
std::optional<T> optional_of(const T* pointer) {
  return pointer != nullptr ? std::optional<T>(*pointer) : std::nullopt;
}

// A list of sizes, strides or dimensions.
inline IntSpan ints(const int64_t* values, int64_t count) {
  require(count >= 0 && count <= kMaxRank, "a list of ", count, " dimensions is outside the limits of 0 and ",
          kMaxRank);
  require(values != nullptr || count == 0, "a list of ", count, " dimensions is null");
  return {values, static_cast<size_t>(count)};
}

// An entry point that gives the caller a new handle to the tensor that make() returns.
template <class Make>
[[gnu::always_inline]] inline AOTITorchError returning(AtenTensorHandle* result, const Make& make,
                                                       const char* function = __builtin_FUNCTION()) noexcept {
  return guarded(
      [&] {
        AtenTensorHandle& slot = deref(result);
        slot = new_handle_from(make);
      },
      function);
}

// The same for a make() that returns std::array<SlimTensor, N>. On failure no result is written.
template <size_t N, class Make>
AOTITorchError returning_all(AtenTensorHandle* const (&results)[N], const Make& make,  // NOLINT(*-c-arrays)
                             const char* function = __builtin_FUNCTION()) noexcept {
  return guarded(
      [&] {
        for (AtenTensorHandle* result : results) {
          deref(result);
        }
        std::array<SlimTensor, N> tensors = make();
        std::array<OwnedHandle, N> handles;
        for (size_t i = 0; i < N; ++i) {
          handles[i].reset(new_handle(std::move(tensors[i])));
        }
        for (size_t i = 0; i < N; ++i) {
          *results[i] = handles[i].release();
        }
      },
      function);
}

}  // namespace slim::abi
