// A hand-written kernel that takes and returns slimtensor's tensors: each row divided by its root mean square.
#include <cmath>
#include <slimtensor/guards.hpp>
#include <string>

namespace {

using slimtensor::check;

AtenTensorHandle normalize(AtenTensorHandle matrix, float epsilon) {
  SlimTensorInfo in;
  check(slim_tensor_info(matrix, &in));
  if (in.dim != 2 || in.dtype != aoti_torch_dtype_float32() || in.device_type != aoti_torch_device_type_cpu()) {
    throw std::invalid_argument("rms_norm takes a float32 matrix on the CPU");
  }
  const int64_t rows = in.sizes[0], columns = in.sizes[1], strides[] = {columns, 1};
  AtenTensorHandle result;
  void* out;
  check(aoti_torch_empty_strided(2, in.sizes, strides, in.dtype, in.device_type, in.device_index, &result));
  check(aoti_torch_get_data_ptr(result, &out));

  for (int64_t r = 0; r < rows; ++r) {
    const auto at = [&](int64_t c) {
      return static_cast<const float*>(in.data)[r * in.strides[0] + c * in.strides[1]];
    };
    float squares = 0;
    for (int64_t c = 0; c < columns; ++c) {
      squares += at(c) * at(c);
    }
    const float scale = 1 / std::sqrt(squares / static_cast<float>(columns) + epsilon);
    for (int64_t c = 0; c < columns; ++c) {
      static_cast<float*>(out)[r * columns + c] = at(c) * scale;
    }
  }
  return result;
}

}  // namespace

// Returns null, or why it failed. The caller owns the result.
extern "C" const char* rms_norm(AtenTensorHandle matrix, float epsilon, AtenTensorHandle* result) {
  static thread_local std::string cause;
  try {
    *result = normalize(matrix, epsilon);
    return nullptr;
  } catch (const std::exception& error) {
    return (cause = error.what()).c_str();
  }
}
