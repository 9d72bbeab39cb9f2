// The operators that torchao's packages call in place of oneDNN's and libtorch's. Their sums of bytes are exact.
#pragma once

#include <optional>

#include "cpu/ops/frozen.h"
#include "cpu/ops/pooling.h"

namespace slim::cpu {

// A quantized value stands for (value - zero_point) * scale.
struct Scaling {
  double scale = 1;
  int64_t zero_point = 0;
};

// activation(input × weight + bias + other), in `dtype` with the scaling `result`.
struct Quantized {
  const SlimTensor& input;  // uint8 or int8
  Scaling input_scaling;
  const SlimTensor& weight;         // int8, and may be blocked
  const SlimTensor& weight_scales;  // one, or one for each output channel
  const SlimTensor& weight_zero_points;
  const SlimTensor* bias;
  Scaling result;
  std::optional<DType> dtype;  // by default the input's
  Activation activation;
  const SlimTensor* other = nullptr;
  Scaling other_scaling = {};
  bool in_place = false;  // the result is written over `other`, in its dtype, and that is returned
};

// The weight is [in, out].
SlimTensor quantized_linear(const Quantized& op);
// The result is channels-last.
SlimTensor quantized_convolution(const Quantized& op, IntSpan stride, IntSpan padding, IntSpan dilation,
                                 int64_t groups);
SlimTensor quantized_max_pool(const ops::Pooling& op);

// The int32 product of uint8 or int8 and int8 matrices, which wraps. They are checked.
void exact_product(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b);

// While it lives, this thread takes int4 weights as packed for this instruction set: "avx512", "avx2" or "default".
// With an empty name, it is that of ATEN_CPU_CAPABILITY, or else this processor's.
class Int4Layout {
 public:
  explicit Int4Layout(std::string_view name) : outer_(std::exchange(current, name)) {}
  ~Int4Layout() { current = outer_; }
  Int4Layout(const Int4Layout&) = delete;
  Int4Layout& operator=(const Int4Layout&) = delete;

  static constinit inline thread_local std::string_view current;

 private:
  std::string_view outer_;
};

// input[rows, in] times a weight [out, in / 2] in libtorch's packed layout. Each `group` values of it have a scale and
// an offset in scales[in / group, out, 2].
SlimTensor int4_linear(const SlimTensor& input, const SlimTensor& weight, int64_t group, const SlimTensor& scales);

}  // namespace slim::cpu
