#include "runner/hooks/folding.h"

#include <tuple>

#include "core/blocked.h"
#include "core/handle.h"
#include "core/packed.h"
#include "runner/hooks/call.h"
#include "slimtensor/ops.h"
#include "slimtensor/shim.h"

namespace slim::runner {
namespace {

AOTITorchError listing(AOTITorchError status, const AtenTensorHandle* result) noexcept {
  if (const Call* call = Call::current(); call != nullptr && call->made != nullptr && status == AOTI_TORCH_SUCCESS)
      [[unlikely]] {
    try {
      call->made->push_back((*result)->tensor.storage());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is then no constant, which costs only time
    }
  }
  return status;
}

AOTITorchError make(int64_t dim, const int64_t* sizes, const int64_t* strides, int32_t dtype, int32_t device_type,
                    int32_t device_index, AtenTensorHandle* result) {
  return listing(aoti_torch_empty_strided(dim, sizes, strides, dtype, device_type, device_index, result), result);
}

AOTITorchError make_clone(AtenTensorHandle tensor, AtenTensorHandle* result) {
  return listing(aoti_torch_clone(tensor, result), result);
}

bool scales_channels(const SlimTensor& weight, const SlimTensor& scales) {
  return is_constant(weight) && !is_blocked(weight) && weight.dtype() == DType::Float32 && weight.dim() >= 3 &&
         weight.is_dense() && weight.numel() > 0 && weight.stride(0) * weight.size(0) == weight.numel() &&
         scales.dtype() == DType::Float32 && scales.dim() == weight.dim() && scales.size(0) == weight.size(0) &&
         scales.numel() == weight.size(0) && scales.is_dense();
}

// The product is worked out only when the convolution packs it, so the weight is held once.
AOTITorchError multiply(AtenTensorHandle weight, AtenTensorHandle scales, AtenTensorHandle* result) {
  const Call* call = Call::current();
  if (call == nullptr || !call->context().code->scales_weights || !scales_channels(weight->tensor, scales->tensor)) {
    return aoti_torch_cpu_mul_Tensor(weight, scales, result);
  }
  try {
    *result = new_handle(copies_of(weight->tensor).scaled(weight->tensor, scales->tensor));
    return AOTI_TORCH_SUCCESS;
  } catch (...) {
    record_current_exception("aoti_torch_cpu_mul_Tensor");
    return AOTI_TORCH_FAILURE;
  }
}

// Generated code takes that product for a temporary, and may write another over it once its convolution has run. As it
// lies on the weight's own memory, the convolution takes it out of the handle, and leaves fresh memory in its place.
template <auto kShim, size_t kWeight, class... Args>
AOTITorchError convolve(Args... args) {
  AtenTensorHandle& weight = std::get<kWeight>(std::tie(args...));
  if (!is_scaled(weight->tensor)) {
    return kShim(args...);
  }
  AtenTensorOpaque product{weight->tensor};
  try {
    assign_handle(weight, empty_strided(product.tensor.sizes(), product.tensor.strides(), DType::Float32, kCpu));
  } catch (...) {
    record_current_exception("a convolution with a folded batch norm");
    return AOTI_TORCH_FAILURE;
  }
  weight = &product;
  return kShim(args...);
}

template <auto kShim, size_t kWeight>
constexpr decltype(kShim) kConvolve = convolve<kShim, kWeight>;

}  // namespace

const void* folding_replacement_for(std::string_view name) {
  return find_replacement(name, {{"aoti_torch_empty_strided", make},
                                 {"aoti_torch_clone", make_clone},
                                 {"aoti_torch_cpu_mul_Tensor", multiply},
                                 {"aoti_torch_cpu_mkldnn__convolution_pointwise",
                                  kConvolve<aoti_torch_cpu_mkldnn__convolution_pointwise, 1>},
                                 {"aoti_torch_cpu_mkldnn__convolution_pointwise_binary",
                                  kConvolve<aoti_torch_cpu_mkldnn__convolution_pointwise_binary, 2>},
                                 {"aoti_torch_cpu_mkldnn__convolution_pointwise_binary_",
                                  kConvolve<aoti_torch_cpu_mkldnn__convolution_pointwise_binary_, 2>}});
}

}  // namespace slim::runner
