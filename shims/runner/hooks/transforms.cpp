#include "runner/hooks/transforms.h"

#include <algorithm>

#include "core/handle.h"
#include "runner/executor.h"
#include "runner/hooks/call.h"
#include "runner/loader/imports.h"

namespace slim::runner {
namespace {

constexpr std::array kShims{"aoti_torch_cpu__fft_c2c", "aoti_torch_cpu__fft_r2c", "aoti_torch_cuda__fft_c2c",
                            "aoti_torch_cuda__fft_r2c"};

template <size_t kShim>
AOTITorchError transform(AtenTensorHandle input, const int64_t* dims, int64_t count, int64_t normalization,
                         int32_t flag, AtenTensorHandle* result) {
  static auto* const plain = reinterpret_cast<decltype(&transform<kShim>)>(own_symbol(kShims[kShim]));
  if (const AOTITorchError status = plain(input, dims, count, normalization, flag, result);
      status != AOTI_TORCH_SUCCESS) {
    return status;
  }
  OwnedHandle made(std::exchange(*result, nullptr));
  try {
    if (!Executor::assumed_of(kShims[kShim], 0).empty()) {  // only calls with no recorded layout are listed
      require_agreed_layout(input->tensor, IntSpan(dims, count), made->tensor);
    }
    *result = made.release();
    return AOTI_TORCH_SUCCESS;
  } catch (...) {
    record_current_exception(kShims[kShim]);
    return AOTI_TORCH_FAILURE;
  }
}

}  // namespace

// The older ones take a CPU's transform of real numbers to be contiguous, and other transforms to keep their dimensions
// in order.
void require_agreed_layout(const SlimTensor& input, IntSpan dims, const SlimTensor& result) {
  const auto out_of_order = [&](int64_t first, int64_t next) {
    return first > next || input.stride(first) < input.stride(next);
  };
  const bool agreed = input.device().is_cpu() && kind_of(input.dtype()) == DTypeKind::Float
                          ? result.is_contiguous()
                          : std::ranges::adjacent_find(dims, out_of_order) == dims.end();
  if (!agreed) {
    fail(ErrorKind::Unsupported, "the package does not record the layout that it expects of the FFT of ", input,
         " along ", dims,
         ", which differs between releases of torch. Export it with slimtensor.export(), or with "
         "torch 2.13 or later and size_asserts on");
  }
}

const void* transform_replacement_for(std::string_view name) {
  return find_replacement(
      name,
      {{kShims[0], transform<0>}, {kShims[1], transform<1>}, {kShims[2], transform<2>}, {kShims[3], transform<3>}});
}

}  // namespace slim::runner
