#include "abi/cpu_arguments.h"

#include "slimtensor/shim.h"

namespace slim::abi {
namespace {

SlimTensor make(const TensorOptions& options, IntSpan sizes, IntSpan strides, DType dtype, Device device) {
  if (options.layout != nullptr && *options.layout != aoti_torch_layout_strided()) {
    fail(ErrorKind::Unsupported, "only the strided layout is supported, got layout ", *options.layout);
  }
  return empty_strided(sizes, strides, optional_dtype(options.dtype).value_or(dtype),
                       options.device != nullptr ? device_from_codes(*options.device, options.device_index) : device);
}

}  // namespace

const SlimTensor& on_cpu(AtenTensorHandle handle) {
  const SlimTensor& tensor = unwrap_on(DeviceType::CPU, handle);
  require(!is_blocked(tensor), tensor, " has the mkldnn layout, which only the weight of a fused operator may have");
  return tensor;
}

const SlimTensor* optional_on_cpu(const AtenTensorHandle* handle) {
  return unwrap_optional_on(DeviceType::CPU, handle) != nullptr ? &on_cpu(*handle) : nullptr;
}

std::optional<DType> optional_dtype(const int32_t* code) {
  return code != nullptr ? std::optional(dtype_from_code(*code)) : std::nullopt;
}

std::string_view text(const char* characters) { return &deref(characters, "a string"); }

std::string_view optional_text(const char* const* characters, std::string_view otherwise) {
  return characters != nullptr && *characters != nullptr ? *characters : otherwise;
}

SlimTensor TensorOptions::empty(IntSpan sizes, DType default_dtype, Device default_device) const {
  return make(*this, sizes, contiguous_strides(sizes), default_dtype, default_device);
}

SlimTensor TensorOptions::empty_like(const SlimTensor& like, const int32_t* memory_format) const {
  const int32_t format = memory_format != nullptr ? *memory_format : aoti_torch_memory_format_preserve_format();
  if (format == aoti_torch_memory_format_contiguous_format()) {
    return empty(like.sizes(), like.dtype(), like.device());
  }
  const bool preserve = format == aoti_torch_memory_format_preserve_format();
  require(preserve || (like.dim() == 4 && format == aoti_torch_memory_format_channels_last()) ||
              (like.dim() == 5 && format == aoti_torch_memory_format_channels_last_3d()),
          "memory format ", format, " does not suit ", like);
  return make(*this, like.sizes(),
              preserve ? dense_strides_like(like.sizes(), like.strides()) : channels_last_strides(like.sizes()),
              like.dtype(), like.device());
}

}  // namespace slim::abi
