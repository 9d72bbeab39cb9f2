// slim_*: tensor operations that the shims lack, and DLPack.
#include "abi/tensor_info.h"
#include "composite/fill.h"
#include "core/compact.h"
#include "core/copy.h"
#include "core/dlpack.h"
#include "core/views.h"
#include "slimtensor/slimtensor.h"

using namespace slim;
using namespace slim::abi;

AOTITorchError slim_tensor_info(AtenTensorHandle tensor, SlimTensorInfo* info) {
  return guarded([&] { deref(info) = info_of(unwrap(tensor)); });
}

void slim_tensor_delete(AtenTensorHandle tensor) { delete_handle(tensor); }

AOTITorchError slim_tensor_wrap(const SlimTensorInfo* info, SlimRelease release, void* context,
                                AtenTensorHandle* result) {
  const AOTITorchError status = returning(result, [&] { return tensor_of(deref(info, "the tensor's description")); });
  if (status == AOTI_TORCH_SUCCESS) {
    (*result)->tensor.storage()->set_release(release, context);
  } else if (release != nullptr) {
    release(context);
  }
  return status;
}

AOTITorchError slim_tensor_constant(AtenTensorHandle tensor, const char* precision, AtenTensorHandle* result) {
  return returning(result, [&] {
    return as_constant(unwrap(tensor), precision != nullptr ? precision_from_name(precision) : Precision::Exported);
  });
}

AOTITorchError slim_tensor_as_strided(AtenTensorHandle tensor, int64_t dim, const int64_t* sizes,
                                      const int64_t* strides, int64_t offset, AtenTensorHandle* result) {
  return returning(result, [&] { return as_strided(unwrap(tensor), ints(sizes, dim), ints(strides, dim), offset); });
}

AOTITorchError slim_tensor_permute(AtenTensorHandle tensor, int64_t dim, const int64_t* order,
                                   AtenTensorHandle* result) {
  return returning(result, [&] { return permute(unwrap(tensor), ints(order, dim)); });
}

AOTITorchError slim_tensor_reshape(AtenTensorHandle tensor, int64_t dim, const int64_t* sizes,
                                   AtenTensorHandle* result) {
  return returning(result, [&] { return reshape(unwrap(tensor), ints(sizes, dim)); });
}

AOTITorchError slim_tensor_contiguous(AtenTensorHandle tensor, AtenTensorHandle* result) {
  return returning(result, [&] { return contiguous(unwrap(tensor)); });
}

AOTITorchError slim_tensor_to(AtenTensorHandle tensor, int32_t dtype, int32_t device_type, int32_t device_index,
                              AtenTensorHandle* result) {
  return returning(
      result, [&] { return to(unwrap(tensor), dtype_from_code(dtype), device_from_codes(device_type, device_index)); });
}

AOTITorchError slim_tensor_fill(AtenTensorHandle tensor, AtenTensorHandle element) {
  return guarded([&] { composite::fill(unwrap(tensor), unwrap_on(DeviceType::CPU, element)); });
}

AOTITorchError slim_tensor_to_dlpack(AtenTensorHandle tensor, bool versioned, bool copied, void** managed) {
  return guarded([&] {
    void*& slot = deref(managed);
    slot = dlpack::export_tensor(unwrap(tensor), versioned, copied);
  });
}

AOTITorchError slim_tensor_from_dlpack(void* managed, bool versioned, AtenTensorHandle* result) {
  const AOTITorchError status = returning(result, [&] { return dlpack::view(managed, versioned); });
  if (status == AOTI_TORCH_SUCCESS) {
    (*result)->tensor.storage()->set_release(dlpack::deleter(versioned), managed);
  } else {
    slim_dlpack_delete(managed, versioned);
  }
  return status;
}

void slim_dlpack_delete(void* managed, bool versioned) { dlpack::deleter(versioned)(managed); }
