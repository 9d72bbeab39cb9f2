#include <vector>

#include "abi/cpu_arguments.h"
#include "core/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/shaping.h"
#include "core/views.h"
#include "cpu/arithmetic.h"
#include "slimtensor/ops_cpu_basic.h"

using namespace slim;
using namespace slim::abi;

namespace {

SlimTensor filled(const SlimTensor& tensor, double value) {
  copy(tensor, ops::scalar(value, tensor.dtype(), tensor.device()));
  return tensor;
}

}  // namespace

AOTITorchError aoti_torch_cpu_view_dtype(AtenTensorHandle self, int32_t dtype, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::view_dtype(on_cpu(self), dtype_from_code(dtype)); });
}

AOTITorchError aoti_torch_cpu_view_as_real(AtenTensorHandle self, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::view_as_real(on_cpu(self)); });
}

AOTITorchError aoti_torch_cpu_view_as_complex(AtenTensorHandle self, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::view_as_complex(on_cpu(self)); });
}

AOTITorchError aoti_torch_cpu_reshape(AtenTensorHandle self, const int64_t* shape, int64_t shape_len_,
                                      AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return reshape(on_cpu(self), ints(shape, shape_len_)); });
}

AOTITorchError aoti_torch_cpu_permute(AtenTensorHandle self, const int64_t* dims, int64_t dims_len_,
                                      AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return permute(on_cpu(self), ints(dims, dims_len_)); });
}

AOTITorchError aoti_torch_cpu_squeeze_dim(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::squeeze(on_cpu(self), dim); });
}

AOTITorchError aoti_torch_cpu_slice_Tensor(AtenTensorHandle self, int64_t dim, int64_t* start, int64_t* end,
                                           int64_t step, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::slice(on_cpu(self), dim, optional_of(start), optional_of(end), step); });
}

AOTITorchError aoti_torch_cpu_narrow(AtenTensorHandle self, int64_t dim, int64_t start, int64_t length,
                                     AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::narrow_from_either_end(on_cpu(self), dim, start, length); });
}

AOTITorchError aoti_torch_cpu_cat(const AtenTensorHandle* tensors, int64_t tensors_len_, int64_t dim,
                                  AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    std::vector<SlimTensor> parts;
    for (AtenTensorHandle part : list_of(tensors, tensors_len_)) {
      parts.push_back(on_cpu(part));
    }
    return ops::cat(parts, dim);
  });
}

AOTITorchError aoti_torch_cpu_fill__Scalar(AtenTensorHandle self, double value) {
  return guarded([&] { filled(on_cpu(self), value); });
}

AOTITorchError aoti_torch_cpu_add_Tensor(AtenTensorHandle self, AtenTensorHandle other, double alpha,
                                         AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::add(on_cpu(self), on_cpu(other), alpha); });
}

AOTITorchError aoti_torch_cpu_add_Scalar(AtenTensorHandle self, double other, double alpha, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::add(on_cpu(self), cpu::scalar_beside(on_cpu(self), other), alpha); });
}

AOTITorchError aoti_torch_cpu_mul_Tensor(AtenTensorHandle self, AtenTensorHandle other, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::multiply(on_cpu(self), on_cpu(other)); });
}

AOTITorchError aoti_torch_cpu_mul_Scalar(AtenTensorHandle self, double other, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::multiply(on_cpu(self), cpu::scalar_beside(on_cpu(self), other)); });
}

AOTITorchError aoti_torch_cpu_pow_Tensor_Tensor(AtenTensorHandle self, AtenTensorHandle exponent,
                                                AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::power(on_cpu(self), on_cpu(exponent)); });
}

AOTITorchError aoti_torch_cpu_pow_Tensor_Scalar(AtenTensorHandle self, double exponent, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::power(on_cpu(self), cpu::scalar_beside(on_cpu(self), exponent)); });
}

AOTITorchError aoti_torch_cpu_pow_Scalar(double self, AtenTensorHandle exponent, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::power(cpu::scalar_beside(on_cpu(exponent), self), on_cpu(exponent)); });
}

AOTITorchError aoti_torch_cpu_abs(AtenTensorHandle self, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::magnitude(on_cpu(self)); });
}

AOTITorchError aoti_torch_cpu_angle(AtenTensorHandle self, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::angle(on_cpu(self)); });
}

AOTITorchError aoti_torch_cpu_polar(AtenTensorHandle magnitude, AtenTensorHandle angle, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::polar(on_cpu(magnitude), on_cpu(angle)); });
}

AOTITorchError aoti_torch_aten_subtract_Tensor(AtenTensorHandle self, AtenTensorHandle other, double alpha,
                                               AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::add(on_cpu(self), on_cpu(other), -alpha); });
}

AOTITorchError aoti_torch_aten_narrow(AtenTensorHandle self, int64_t dim, int64_t start, int64_t length,
                                      AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return ops::narrow_from_either_end(unwrap(self), dim, start, length); });
}

AOTITorchError aoti_torch_aten_fill__Scalar(AtenTensorHandle self, double value) {
  return guarded([&] { filled(unwrap(self), value); });
}

AOTITorchError aoti_torch_aten_full(const int64_t* size, int64_t size_len_, double fill_value, int32_t* dtype,
                                    int32_t* layout, int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                    AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return filled(TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Float32),
                  fill_value);
  });
}

AOTITorchError aoti_torch_aten_new_empty(AtenTensorHandle self, const int64_t* size, int64_t size_len_, int32_t* dtype,
                                         int32_t* layout, int32_t* device, int32_t device_index_,
                                         int32_t* /*pin_memory*/, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), unwrap(self).dtype(),
                                                                     unwrap(self).device());
  });
}

AOTITorchError aoti_torch_aten_new_zeros(AtenTensorHandle self, const int64_t* size, int64_t size_len_, int32_t* dtype,
                                         int32_t* layout, int32_t* device, int32_t device_index_,
                                         int32_t* /*pin_memory*/, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return filled(TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), unwrap(self).dtype(),
                                                                            unwrap(self).device()),
                  0);
  });
}
