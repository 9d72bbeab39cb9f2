#include "abi/cpu_arguments.h"
#include "cpu/frozen.h"
#include "slimtensor/ops_cpu_frozen.h"

using namespace slim;
using namespace slim::abi;

namespace {

cpu::Activation activation(std::string_view name, const double* const* scalars, int64_t count,
                           const char* const* algorithm) {
  return cpu::activation_from_name(name, list_of(scalars, count), optional_text(algorithm, ""));
}

cpu::FusedConvolution binary_convolution(AtenTensorHandle input, AtenTensorHandle other, AtenTensorHandle weight,
                                         AtenTensorHandle* bias, IntSpan padding, IntSpan stride, IntSpan dilation,
                                         int64_t groups, const char* binary_attr, double* alpha,
                                         const char** unary_attr, const double** unary_scalars,
                                         int64_t unary_scalars_len_, const char** unary_algorithm) {
  return {on_cpu(input),
          weight_on_cpu(weight),
          optional_on_cpu(bias),
          padding,
          stride,
          dilation,
          groups,
          {activation(optional_text(unary_attr, "none"), unary_scalars, unary_scalars_len_, unary_algorithm),
           &on_cpu(other), cpu::residual_factor_from_name(text(binary_attr), optional_of(alpha))}};
}

}  // namespace

AOTITorchError aoti_torch_cpu__linear_pointwise(AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias,
                                                const char* attr, const double** scalars, int64_t scalars_len_,
                                                const char** algorithm, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fused_linear(on_cpu(input), weight_on_cpu(weight), optional_on_cpu(bias),
                             {activation(text(attr), scalars, scalars_len_, algorithm)});
  });
}

AOTITorchError aoti_torch_cpu_mkldnn__convolution_pointwise(AtenTensorHandle input, AtenTensorHandle weight,
                                                            AtenTensorHandle* bias, const int64_t* padding,
                                                            int64_t padding_len_, const int64_t* stride,
                                                            int64_t stride_len_, const int64_t* dilation,
                                                            int64_t dilation_len_, int64_t groups, const char* attr,
                                                            const double** scalars, int64_t scalars_len_,
                                                            const char** algorithm, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fused_convolution({on_cpu(input),
                                   weight_on_cpu(weight),
                                   optional_on_cpu(bias),
                                   ints(padding, padding_len_),
                                   ints(stride, stride_len_),
                                   ints(dilation, dilation_len_),
                                   groups,
                                   {activation(text(attr), scalars, scalars_len_, algorithm)}});
  });
}

AOTITorchError aoti_torch_cpu_mkldnn__convolution_transpose_pointwise(
    AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias, const int64_t* padding,
    int64_t padding_len_, const int64_t* output_padding, int64_t output_padding_len_, const int64_t* stride,
    int64_t stride_len_, const int64_t* dilation, int64_t dilation_len_, int64_t groups, const char* attr,
    const double** scalars, int64_t scalars_len_, const char** algorithm, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fused_transposed_convolution({on_cpu(input),
                                              weight_on_cpu(weight),
                                              optional_on_cpu(bias),
                                              ints(padding, padding_len_),
                                              ints(stride, stride_len_),
                                              ints(dilation, dilation_len_),
                                              groups,
                                              {activation(text(attr), scalars, scalars_len_, algorithm)}},
                                             ints(output_padding, output_padding_len_));
  });
}

AOTITorchError aoti_torch_cpu__linear_pointwise_binary(AtenTensorHandle input, AtenTensorHandle other,
                                                       AtenTensorHandle weight, AtenTensorHandle* bias,
                                                       const char* attr, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fused_linear(on_cpu(input), weight_on_cpu(weight), optional_on_cpu(bias),
                             {{}, &on_cpu(other), cpu::residual_factor_from_name(text(attr), {})});
  });
}

AOTITorchError aoti_torch_cpu_mkldnn__convolution_pointwise_binary(
    AtenTensorHandle input, AtenTensorHandle other, AtenTensorHandle weight, AtenTensorHandle* bias,
    const int64_t* padding, int64_t padding_len_, const int64_t* stride, int64_t stride_len_, const int64_t* dilation,
    int64_t dilation_len_, int64_t groups, const char* binary_attr, double* alpha, const char** unary_attr,
    const double** unary_scalars, int64_t unary_scalars_len_, const char** unary_algorithm, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fused_convolution(binary_convolution(input, other, weight, bias, ints(padding, padding_len_),
                                                     ints(stride, stride_len_), ints(dilation, dilation_len_), groups,
                                                     binary_attr, alpha, unary_attr, unary_scalars, unary_scalars_len_,
                                                     unary_algorithm));
  });
}

AOTITorchError aoti_torch_cpu_mkldnn__convolution_pointwise_binary_(
    AtenTensorHandle other, AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias,
    const int64_t* padding, int64_t padding_len_, const int64_t* stride, int64_t stride_len_, const int64_t* dilation,
    int64_t dilation_len_, int64_t groups, const char* binary_attr, double* alpha, const char** unary_attr,
    const double** unary_scalars, int64_t unary_scalars_len_, const char** unary_algorithm, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fused_convolution_in_place(binary_convolution(input, other, weight, bias, ints(padding, padding_len_),
                                                              ints(stride, stride_len_), ints(dilation, dilation_len_),
                                                              groups, binary_attr, alpha, unary_attr, unary_scalars,
                                                              unary_scalars_len_, unary_algorithm));
  });
}

AOTITorchError aoti_torch_cpu__mkl_linear(AtenTensorHandle input, AtenTensorHandle /*weight*/,
                                          AtenTensorHandle plain_weight, AtenTensorHandle* bias,
                                          int64_t /*prepack_batch_size*/, AtenTensorHandle* ret0) {
  return returning(ret0,
                   [&] { return cpu::fused_linear(on_cpu(input), on_cpu(plain_weight), optional_on_cpu(bias), {}); });
}
