#include "abi/cpu_arguments.h"
#include "abi/index_list.h"
#include "core/copy.h"
#include "cpu/arithmetic.h"
#include "cpu/indexing.h"
#include "cpu/scan.h"
#include "cpu/sort.h"
#include "slimtensor/ops_cpu_indexing.h"

using namespace slim;
using namespace slim::abi;

namespace {

bool searches_right(int32_t right, const char* const* side) {
  const std::string_view name = optional_text(side, right != 0 ? "right" : "left");
  require(name == "right" || (name == "left" && right == 0), "side must be left or right, and agree with `right`; got ",
          name);
  return name == "right";
}

DType position_dtype(int32_t out_int32) { return out_int32 != 0 ? DType::Int32 : DType::Int64; }

}  // namespace

AOTITorchError aoti_torch_cpu_index_Tensor(AtenTensorHandle self, const AtenTensorHandle** indices,
                                           int64_t indices_len_, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::index(on_cpu(self), index_list(indices, indices_len_)); });
}

AOTITorchError aoti_torch_cpu_index_put(AtenTensorHandle self, const AtenTensorHandle** indices, int64_t indices_len_,
                                        AtenTensorHandle values, int32_t accumulate, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    SlimTensor out = clone(on_cpu(self));
    cpu::index_put(out, out, index_list(indices, indices_len_), on_cpu(values), accumulate != 0);
    return out;
  });
}

AOTITorchError aoti_torch_cpu_index_reduce(AtenTensorHandle self, int64_t dim, AtenTensorHandle index,
                                           AtenTensorHandle source, const char* reduce, int32_t include_self,
                                           AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::index_reduce(on_cpu(self), dim, on_cpu(index), on_cpu(source), ops::reduce_from_name(text(reduce)),
                             include_self != 0);
  });
}

AOTITorchError aoti_torch_cpu_scatter_src_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                              AtenTensorHandle index, AtenTensorHandle src) {
  return guarded([&] { cpu::scatter(ops::begin_scatter(on_cpu(out), on_cpu(self), dim, on_cpu(index), on_cpu(src))); });
}

AOTITorchError aoti_torch_cpu_scatter_value_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                AtenTensorHandle index, double value) {
  return guarded([&] { cpu::scatter(ops::begin_scatter(on_cpu(out), on_cpu(self), dim, on_cpu(index), value)); });
}

AOTITorchError aoti_torch_cpu_scatter_reduce_two_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                     AtenTensorHandle index, AtenTensorHandle src, const char* reduce,
                                                     int32_t include_self) {
  return guarded([&] {
    cpu::scatter(ops::begin_scatter(on_cpu(out), on_cpu(self), dim, on_cpu(index), on_cpu(src),
                                    ops::reduce_from_name(text(reduce)), include_self != 0));
  });
}

AOTITorchError aoti_torch_cpu_nonzero(AtenTensorHandle self, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::nonzero(on_cpu(self)); });
}

AOTITorchError aoti_torch_cpu_nonzero_static(AtenTensorHandle self, int64_t size, int64_t fill_value,
                                             AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::nonzero_static(on_cpu(self), size, fill_value); });
}

AOTITorchError aoti_torch_cpu_masked_select(AtenTensorHandle self, AtenTensorHandle mask, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::masked_select(on_cpu(self), on_cpu(mask)); });
}

AOTITorchError aoti_torch_cpu_masked_scatter(AtenTensorHandle self, AtenTensorHandle mask, AtenTensorHandle source,
                                             AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::masked_scatter(on_cpu(self), on_cpu(mask), on_cpu(source)); });
}

AOTITorchError aoti_torch_cpu_repeat_interleave_Tensor(AtenTensorHandle repeats, int64_t* output_size,
                                                       AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::repeat_interleave(on_cpu(repeats), optional_of(output_size)); });
}

AOTITorchError aoti_torch_cpu_sort(AtenTensorHandle self, int64_t dim, int32_t descending, AtenTensorHandle* ret0,
                                   AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cpu::sort(ops::check_sort(on_cpu(self), dim, descending != 0)); });
}

AOTITorchError aoti_torch_cpu_sort_stable(AtenTensorHandle self, int32_t* /*stable*/, int64_t dim, int32_t descending,
                                          AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cpu::sort(ops::check_sort(on_cpu(self), dim, descending != 0)); });
}

AOTITorchError aoti_torch_cpu_topk(AtenTensorHandle self, int64_t k, int64_t dim, int32_t largest, int32_t /*sorted*/,
                                   AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cpu::sort(ops::check_topk(on_cpu(self), k, dim, largest != 0)); });
}

AOTITorchError aoti_torch_cpu_kthvalue(AtenTensorHandle self, int64_t k, int64_t dim, int32_t keepdim,
                                       AtenTensorHandle* ret0, AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cpu::kthvalue(on_cpu(self), k, dim, keepdim != 0); });
}

AOTITorchError aoti_torch_cpu_searchsorted_Tensor(AtenTensorHandle sorted_sequence, AtenTensorHandle self,
                                                  int32_t out_int32, int32_t right, const char** side,
                                                  AtenTensorHandle* sorter, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::searchsorted(on_cpu(sorted_sequence), on_cpu(self), searches_right(right, side),
                             optional_on_cpu(sorter), position_dtype(out_int32));
  });
}

AOTITorchError aoti_torch_cpu_searchsorted_Scalar(AtenTensorHandle sorted_sequence, double self, int32_t out_int32,
                                                  int32_t right, const char** side, AtenTensorHandle* sorter,
                                                  AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    const SlimTensor& sequence = on_cpu(sorted_sequence);
    return cpu::searchsorted(sequence, cpu::scalar_beside(sequence, self), searches_right(right, side),
                             optional_on_cpu(sorter), position_dtype(out_int32));
  });
}

AOTITorchError aoti_torch_cpu_bucketize_Tensor(AtenTensorHandle self, AtenTensorHandle boundaries, int32_t out_int32,
                                               int32_t right, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    require(on_cpu(boundaries).dim() == 1, "the boundaries must be a vector, got ", on_cpu(boundaries));
    return cpu::searchsorted(on_cpu(boundaries), on_cpu(self), right != 0, nullptr, position_dtype(out_int32));
  });
}

AOTITorchError aoti_torch_cpu_cumsum(AtenTensorHandle self, int64_t dim, int32_t* dtype, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::cumsum(ops::check_scan(on_cpu(self), dim, optional_dtype(dtype))); });
}

AOTITorchError aoti_torch_cpu_cumprod(AtenTensorHandle self, int64_t dim, int32_t* dtype, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::cumprod(ops::check_scan(on_cpu(self), dim, optional_dtype(dtype))); });
}

AOTITorchError aoti_torch_cpu_logcumsumexp(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0) {
  return returning(ret0, [&] { return cpu::logcumsumexp(ops::check_scan(on_cpu(self), dim, {})); });
}

AOTITorchError aoti_torch_cpu_cummax(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0,
                                     AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1},
                       [&] { return cpu::running_extreme(ops::check_scan(on_cpu(self), dim, {}), true); });
}

AOTITorchError aoti_torch_cpu_cummin(AtenTensorHandle self, int64_t dim, AtenTensorHandle* ret0,
                                     AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1},
                       [&] { return cpu::running_extreme(ops::check_scan(on_cpu(self), dim, {}), false); });
}
