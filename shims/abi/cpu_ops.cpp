#include "abi/cpu_arguments.h"
#include "cpu/kernels.h"
#include "cpu/ops.h"
#include "slimtensor/ops_cpu.h"

using namespace slim;
using namespace slim::abi;

AOTITorchError aoti_torch_cpu_mm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2) {
  return guarded([&] { cpu::matmul(ops::check_matmul(2, on_cpu(out), on_cpu(self), on_cpu(mat2))); });
}

AOTITorchError aoti_torch_cpu_bmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2) {
  return guarded([&] { cpu::matmul(ops::check_matmul(3, on_cpu(out), on_cpu(self), on_cpu(mat2))); });
}

AOTITorchError aoti_torch_cpu_addmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat1,
                                        AtenTensorHandle mat2, double beta, double alpha) {
  return guarded(
      [&] { cpu::matmul(ops::check_matmul(2, on_cpu(out), on_cpu(mat1), on_cpu(mat2), &on_cpu(self), beta, alpha)); });
}

AOTITorchError aoti_torch_cpu_baddbmm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle batch1,
                                          AtenTensorHandle batch2, double beta, double alpha) {
  return guarded([&] {
    cpu::matmul(ops::check_matmul(3, on_cpu(out), on_cpu(batch1), on_cpu(batch2), &on_cpu(self), beta, alpha));
  });
}

AOTITorchError aoti_torch_cpu_convolution(AtenTensorHandle input, AtenTensorHandle weight, AtenTensorHandle* bias,
                                          const int64_t* stride, int64_t stride_len_, const int64_t* padding,
                                          int64_t padding_len_, const int64_t* dilation, int64_t dilation_len_,
                                          int32_t transposed, const int64_t* output_padding,
                                          int64_t output_padding_len_, int64_t groups, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::convolution(ops::check_convolution(
        on_cpu(input), on_cpu(weight), optional_on_cpu(bias), ints(stride, stride_len_), ints(padding, padding_len_),
        ints(dilation, dilation_len_), transposed != 0, ints(output_padding, output_padding_len_), groups));
  });
}

AOTITorchError aoti_torch_cpu__scaled_dot_product_flash_attention_for_cpu(
    AtenTensorHandle query, AtenTensorHandle key, AtenTensorHandle value, double dropout_p, int32_t is_causal,
    AtenTensorHandle* attn_mask, double* scale, AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] {
    return cpu::attention(ops::check_attention(on_cpu(query), on_cpu(key), on_cpu(value), dropout_p, is_causal != 0,
                                               optional_on_cpu(attn_mask), optional_of(scale)));
  });
}

const char* slim_cpu_isa() {
  const char* name = nullptr;
  guarded([&] { name = cpu::isa().name; });
  return name;
}
