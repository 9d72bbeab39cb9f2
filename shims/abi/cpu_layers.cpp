#include "abi/cpu_arguments.h"
#include "cpu/layers.h"
#include "cpu/pooling.h"
#include "slimtensor/ops_cpu_layers.h"

using namespace slim;
using namespace slim::abi;

AOTITorchError aoti_torch_cpu_avg_pool2d(AtenTensorHandle self, const int64_t* kernel_size, int64_t kernel_size_len_,
                                         const int64_t* stride, int64_t stride_len_, const int64_t* padding,
                                         int64_t padding_len_, int32_t ceil_mode, int32_t count_include_pad,
                                         int64_t* divisor_override, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::average_pool(
        cpu::sliding_windows(on_cpu(self), 2, ints(kernel_size, kernel_size_len_), ints(stride, stride_len_),
                             ints(padding, padding_len_), Dims{1}, ceil_mode != 0),
        count_include_pad != 0, optional_of(divisor_override));
  });
}

AOTITorchError aoti_torch_cpu_avg_pool3d(AtenTensorHandle self, const int64_t* kernel_size, int64_t kernel_size_len_,
                                         const int64_t* stride, int64_t stride_len_, const int64_t* padding,
                                         int64_t padding_len_, int32_t ceil_mode, int32_t count_include_pad,
                                         int64_t* divisor_override, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::average_pool(cpu::with_contiguous_result(cpu::sliding_windows(
                                 on_cpu(self), 3, ints(kernel_size, kernel_size_len_), ints(stride, stride_len_),
                                 ints(padding, padding_len_), Dims{1}, ceil_mode != 0)),
                             count_include_pad != 0, optional_of(divisor_override));
  });
}

AOTITorchError aoti_torch_cpu__adaptive_avg_pool2d(AtenTensorHandle self, const int64_t* output_size,
                                                   int64_t output_size_len_, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::average_pool(cpu::adaptive_windows(on_cpu(self), 2, ints(output_size, output_size_len_)));
  });
}

AOTITorchError aoti_torch_cpu__adaptive_avg_pool3d(AtenTensorHandle self, const int64_t* output_size,
                                                   int64_t output_size_len_, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::average_pool(
        cpu::with_contiguous_result(cpu::adaptive_windows(on_cpu(self), 3, ints(output_size, output_size_len_))));
  });
}

AOTITorchError aoti_torch_cpu_max_pool2d_with_indices(AtenTensorHandle self, const int64_t* kernel_size,
                                                      int64_t kernel_size_len_, const int64_t* stride,
                                                      int64_t stride_len_, const int64_t* padding, int64_t padding_len_,
                                                      const int64_t* dilation, int64_t dilation_len_, int32_t ceil_mode,
                                                      AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] {
    return cpu::max_pool(cpu::sliding_windows(on_cpu(self), 2, ints(kernel_size, kernel_size_len_),
                                              ints(stride, stride_len_), ints(padding, padding_len_),
                                              ints(dilation, dilation_len_), ceil_mode != 0));
  });
}

AOTITorchError aoti_torch_cpu_max_pool3d_with_indices(AtenTensorHandle self, const int64_t* kernel_size,
                                                      int64_t kernel_size_len_, const int64_t* stride,
                                                      int64_t stride_len_, const int64_t* padding, int64_t padding_len_,
                                                      const int64_t* dilation, int64_t dilation_len_, int32_t ceil_mode,
                                                      AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] {
    return cpu::max_pool(cpu::sliding_windows(on_cpu(self), 3, ints(kernel_size, kernel_size_len_),
                                              ints(stride, stride_len_), ints(padding, padding_len_),
                                              ints(dilation, dilation_len_), ceil_mode != 0));
  });
}

AOTITorchError aoti_torch_cpu_adaptive_max_pool2d(AtenTensorHandle self, const int64_t* output_size,
                                                  int64_t output_size_len_, AtenTensorHandle* ret0,
                                                  AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] {
    return cpu::max_pool(cpu::adaptive_windows(on_cpu(self), 2, ints(output_size, output_size_len_)));
  });
}

AOTITorchError aoti_torch_cpu_adaptive_max_pool3d(AtenTensorHandle self, const int64_t* output_size,
                                                  int64_t output_size_len_, AtenTensorHandle* ret0,
                                                  AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] {
    return cpu::max_pool(
        cpu::with_contiguous_result(cpu::adaptive_windows(on_cpu(self), 3, ints(output_size, output_size_len_))));
  });
}

AOTITorchError aoti_torch_cpu__embedding_bag(AtenTensorHandle weight, AtenTensorHandle indices,
                                             AtenTensorHandle offsets, int32_t /*scale_grad_by_freq*/, int64_t mode,
                                             int32_t /*sparse*/, AtenTensorHandle* per_sample_weights,
                                             int32_t include_last_offset, int64_t padding_idx, AtenTensorHandle* ret0,
                                             AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3) {
  return returning_all({ret0, ret1, ret2, ret3}, [&] {
    return cpu::embedding_bag({on_cpu(weight), on_cpu(indices), on_cpu(offsets), mode,
                               optional_on_cpu(per_sample_weights), include_last_offset != 0, padding_idx});
  });
}

AOTITorchError aoti_torch_cpu__embedding_bag_forward_only(AtenTensorHandle weight, AtenTensorHandle indices,
                                                          AtenTensorHandle offsets, int32_t /*scale_grad_by_freq*/,
                                                          int64_t mode, int32_t /*sparse*/,
                                                          AtenTensorHandle* per_sample_weights,
                                                          int32_t include_last_offset, int64_t padding_idx,
                                                          AtenTensorHandle* ret0, AtenTensorHandle* ret1,
                                                          AtenTensorHandle* ret2, AtenTensorHandle* ret3) {
  return returning_all({ret0, ret1, ret2, ret3}, [&] {
    return cpu::embedding_bag({on_cpu(weight), on_cpu(indices), on_cpu(offsets), mode,
                               optional_on_cpu(per_sample_weights), include_last_offset != 0, padding_idx});
  });
}

AOTITorchError aoti_torch_cpu_mkldnn_rnn_layer(AtenTensorHandle input, AtenTensorHandle weight0,
                                               AtenTensorHandle weight1, AtenTensorHandle weight2,
                                               AtenTensorHandle weight3, AtenTensorHandle hx, AtenTensorHandle cx,
                                               int32_t reverse, const int64_t* /*batch_sizes*/,
                                               int64_t batch_sizes_len_, int64_t mode, int64_t hidden_size,
                                               int64_t /*num_layers*/, int32_t has_biases, int32_t /*bidirectional*/,
                                               int32_t /*batch_first*/, int32_t /*train*/, AtenTensorHandle* ret0,
                                               AtenTensorHandle* ret1, AtenTensorHandle* ret2, AtenTensorHandle* ret3) {
  return returning_all({ret0, ret1, ret2, ret3}, [&] {
    constexpr int64_t kLstm = 2;
    if (mode != kLstm || batch_sizes_len_ != 0) {
      fail(ErrorKind::Unsupported, "only an LSTM on unpacked sequences is supported, got mode ", mode);
    }
    const bool biased = has_biases != 0;
    auto [out, hidden, cell] =
        cpu::lstm({on_cpu(input), weight_on_cpu(weight0), weight_on_cpu(weight1), biased ? &on_cpu(weight2) : nullptr,
                   biased ? &on_cpu(weight3) : nullptr, on_cpu(hx), on_cpu(cx), hidden_size, reverse != 0});
    return std::array{out, hidden, cell, empty({0}, DType::UInt8)};
  });
}

AOTITorchError aoti_torch_cpu__addmm_activation(AtenTensorHandle self, AtenTensorHandle mat1, AtenTensorHandle mat2,
                                                double beta, double alpha, int32_t use_gelu, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::addmm_activation(on_cpu(self), on_cpu(mat1), on_cpu(mat2), beta, alpha, use_gelu != 0);
  });
}

AOTITorchError aoti_torch_cpu_addmv(AtenTensorHandle self, AtenTensorHandle mat, AtenTensorHandle vec, double beta,
                                    double alpha, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::addmv(on_cpu(self), on_cpu(mat), on_cpu(vec), beta, alpha); });
}

AOTITorchError aoti_torch_cpu_addbmm(AtenTensorHandle self, AtenTensorHandle batch1, AtenTensorHandle batch2,
                                     double beta, double alpha, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::addbmm(on_cpu(self), on_cpu(batch1), on_cpu(batch2), beta, alpha); });
}

AOTITorchError aoti_torch_cpu__int_mm_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2) {
  return guarded([&] { cpu::int_mm(on_cpu(out), on_cpu(self), on_cpu(mat2)); });
}

AOTITorchError aoti_torch_cpu__weight_int8pack_mm(AtenTensorHandle self, AtenTensorHandle mat2, AtenTensorHandle scales,
                                                  AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::weight_int8_mm(on_cpu(self), on_cpu(mat2), on_cpu(scales)); });
}
