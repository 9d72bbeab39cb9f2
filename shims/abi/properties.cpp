// The shims that read a tensor's properties.
#include "abi/boundary.h"
#include "slimtensor/shim.h"

using namespace slim;
using namespace slim::abi;

// NOLINTBEGIN(bugprone-macro-parentheses, *-const-cast): the ABI lends sizes and strides as int64_t*
#define SLIM_GETTER(name, type, value)                                      \
  AOTITorchError aoti_torch_##name(AtenTensorHandle tensor, type* result) { \
    return guarded([&] {                                                    \
      [[maybe_unused]] const SlimTensor& self = unwrap(tensor);             \
      deref(result) = value;                                                \
    });                                                                     \
  }
SLIM_GETTER(get_data_ptr, void*, self.bytes())
SLIM_GETTER(get_storage_size, int64_t, static_cast<int64_t>(self.storage()->nbytes()))
SLIM_GETTER(get_storage_numel, int64_t, static_cast<int64_t>(self.storage()->nbytes()) / self.item_size())
SLIM_GETTER(get_storage_offset, int64_t, self.storage_offset())
SLIM_GETTER(get_dim, int64_t, self.dim())
SLIM_GETTER(get_numel, int64_t, self.numel())
SLIM_GETTER(get_sizes, int64_t*, const_cast<int64_t*>(self.sizes().data()))
SLIM_GETTER(get_strides, int64_t*, const_cast<int64_t*>(self.strides().data()))
SLIM_GETTER(get_dtype, int32_t, static_cast<int32_t>(self.dtype()))
SLIM_GETTER(get_device_type, int32_t, static_cast<int32_t>(self.device().type))
SLIM_GETTER(get_device_index, int32_t, int32_t{self.device().index})
SLIM_GETTER(get_layout, int32_t, aoti_torch_layout_strided())
SLIM_GETTER(is_contiguous, bool, self.is_contiguous())
#undef SLIM_GETTER
// NOLINTEND(bugprone-macro-parentheses, *-const-cast)

AOTITorchError aoti_torch_get_size(AtenTensorHandle tensor, int64_t dim, int64_t* result) {
  return guarded([&] { deref(result) = unwrap(tensor).size(existing_dim(dim, unwrap(tensor).dim())); });
}

AOTITorchError aoti_torch_get_stride(AtenTensorHandle tensor, int64_t dim, int64_t* result) {
  return guarded([&] { deref(result) = unwrap(tensor).stride(existing_dim(dim, unwrap(tensor).dim())); });
}

AOTITorchError aoti_torch_is_defined(AtenTensorHandle tensor, bool* result) {
  return guarded([&] { deref(result) = unwrap_any(tensor).defined(); });
}
