// The shims that make, view, copy and delete tensors.
#include "abi/boundary.h"
#include "core/blocked.h"
#include "core/copy.h"
#include "core/views.h"
#include "slimtensor/shim.h"

using namespace slim;
using namespace slim::abi;

namespace {

[[gnu::noinline]] void delete_any(AtenTensorHandle tensor) { delete_handle(tensor); }

[[gnu::noinline]] AOTITorchError copy_any(AtenTensorHandle self, AtenTensorHandle* result) {
  return returning(result, [&] { return unwrap_any(self); }, "aoti_torch_new_tensor_handle");
}

}  // namespace

AOTITorchError aoti_torch_empty_strided(int64_t ndim, const int64_t* sizes, const int64_t* strides, int32_t dtype,
                                        int32_t device_type, int32_t device_index, AtenTensorHandle* result) {
  return returning(result, [&] {
    return empty_strided(ints(sizes, ndim), ints(strides, ndim), dtype_from_code(dtype),
                         device_from_codes(device_type, device_index));
  });
}

AOTITorchError aoti_torch_create_tensor_from_blob(void* data, int64_t ndim, const int64_t* sizes,
                                                  const int64_t* strides, int64_t storage_offset, int32_t dtype,
                                                  int32_t device_type, int32_t device_index, AtenTensorHandle* result) {
  return returning(result, [&] {
    return from_blob(data, ints(sizes, ndim), ints(strides, ndim), storage_offset, dtype_from_code(dtype),
                     device_from_codes(device_type, device_index));
  });
}

AOTITorchError aoti_torch_create_tensor_from_blob_v2(void* data, int64_t ndim, const int64_t* sizes,
                                                     const int64_t* strides, int64_t storage_offset, int32_t dtype,
                                                     int32_t device_type, int32_t device_index,
                                                     AtenTensorHandle* result, int32_t layout,
                                                     const uint8_t* opaque_metadata, int64_t opaque_metadata_size) {
  return returning(result, [&] {
    if (layout == aoti_torch_layout__mkldnn()) {
      require(device_from_codes(device_type, device_index).is_cpu() && storage_offset == 0 &&
                  opaque_metadata != nullptr && opaque_metadata_size > 0,
              "an mkldnn tensor must be on the CPU, at offset 0, and have a descriptor");
      return from_blocked_blob(data, ints(sizes, ndim), dtype_from_code(dtype),
                               {opaque_metadata, static_cast<size_t>(opaque_metadata_size)});
    }
    if (layout != aoti_torch_layout_strided()) {
      fail(ErrorKind::Unsupported, "only the strided and mkldnn layouts are supported, got layout ", layout);
    }
    return from_blob(data, ints(sizes, ndim), ints(strides, ndim), storage_offset, dtype_from_code(dtype),
                     device_from_codes(device_type, device_index));
  });
}

AOTITorchError aoti_torch_new_uninitialized_tensor(AtenTensorHandle* result) {
  return returning(result, [] { return SlimTensor(); });
}

AOTITorchError aoti_torch_delete_tensor_object(AtenTensorHandle tensor) {
  if (!delete_handle_quickly(tensor)) {
    delete_any(tensor);
  }
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError aoti_torch_new_tensor_handle(AtenTensorHandle self, AtenTensorHandle* result) {
  if (AtenTensorHandle made = result != nullptr ? copy_handle_quickly(self) : nullptr) {
    *result = made;
    return AOTI_TORCH_SUCCESS;
  }
  return copy_any(self, result);
}

AOTITorchError aoti_torch_assign_tensors_out(AtenTensorHandle src, AtenTensorHandle* result) {
  return returning(result, [&] { return unwrap_any(src); });
}

AOTITorchError aoti_torch_assign_tensors(AtenTensorHandle src, AtenTensorHandle dst) {
  return guarded([&] { assign_handle(&deref(dst, "the destination handle"), unwrap_any(src)); });
}

AOTITorchError aoti_torch__reinterpret_tensor(AtenTensorHandle self, int64_t ndim, const int64_t* sizes,
                                              const int64_t* strides, int64_t offset_increment,
                                              AtenTensorHandle* result) {
  return returning(result,
                   [&] { return reinterpret(unwrap(self), ints(sizes, ndim), ints(strides, ndim), offset_increment); });
}

AOTITorchError aoti_torch_as_strided(AtenTensorHandle self, const int64_t* sizes, const int64_t* strides,
                                     AtenTensorHandle* result) {
  return returning(result, [&] {
    const SlimTensor& tensor = unwrap(self);
    return reinterpret(tensor, ints(sizes, tensor.dim()), ints(strides, tensor.dim()), 0);
  });
}

AOTITorchError aoti_torch__alloc_from_pool(AtenTensorHandle pool, int64_t offset_bytes, int32_t dtype, int64_t ndim,
                                           const int64_t* sizes, const int64_t* strides, AtenTensorHandle* result) {
  return returning(result, [&] {
    return alloc_from_pool(unwrap(pool), offset_bytes, dtype_from_code(dtype), ints(sizes, ndim), ints(strides, ndim));
  });
}

AOTITorchError aoti_torch_copy_(AtenTensorHandle self, AtenTensorHandle src, int32_t non_blocking) {
  return guarded([&] { copy(unwrap(self), unwrap(src), non_blocking != 0); });
}

AOTITorchError aoti_torch_tensor_copy_(AtenTensorHandle src, AtenTensorHandle dst) {
  return guarded([&] { copy(unwrap(dst), unwrap(src)); });
}

AOTITorchError aoti_torch_clone(AtenTensorHandle self, AtenTensorHandle* result) {
  return returning(result, [&] { return clone(unwrap(self)); });
}

AOTITorchError aoti_torch_clone_preserve_strides(AtenTensorHandle self, AtenTensorHandle* result) {
  return returning(result, [&] { return clone_preserve_strides(unwrap(self)); });
}

AOTITorchError aoti_torch_zero_(AtenTensorHandle self) {
  return guarded([&] { zero(unwrap(self)); });
}
