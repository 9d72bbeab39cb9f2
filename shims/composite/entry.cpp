#include "composite/entry.h"

#include "slimtensor/shim.h"

namespace slim::composite {

SlimTensor TensorOptions::empty(IntSpan sizes, DType default_dtype, std::optional<Device> default_device) const {
  const std::optional<Device> named = device ? device : default_device;
  return slim::empty(sizes, dtype.value_or(default_dtype),
                     named ? *named : device_from_codes(static_cast<int32_t>(on), -1));
}

SlimTensor TensorOptions::empty_like(const SlimTensor& like, std::optional<int64_t> memory_format) const {
  const int64_t format = memory_format.value_or(aoti_torch_memory_format_preserve_format());
  if (format == aoti_torch_memory_format_contiguous_format()) {
    return empty(like.sizes(), like.dtype(), like.device());
  }
  const bool preserve = format == aoti_torch_memory_format_preserve_format();
  require(preserve || (like.dim() == 4 && format == aoti_torch_memory_format_channels_last()) ||
              (like.dim() == 5 && format == aoti_torch_memory_format_channels_last_3d()),
          "memory format ", format, " does not suit ", like);
  return empty_strided(
      like.sizes(), preserve ? dense_strides_like(like.sizes(), like.strides()) : channels_last_strides(like.sizes()),
      dtype.value_or(like.dtype()), device.value_or(like.device()));
}

}  // namespace slim::composite
