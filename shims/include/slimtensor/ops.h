// The operators that compiled models call under one name for every device. `out` must have the sizes and dtype of
// `self`, and may be `self`. All of these are thread-safe.
#pragma once

#include "slimtensor/types.h"

SLIM_EXTERN_C_BEGIN

// A null handle among the indices keeps its dimension whole.
SLIM_API AOTITorchError aoti_torch_index_put_out(AtenTensorHandle out, AtenTensorHandle self,
                                                 const AtenTensorHandle* indices, uint32_t num_indices,
                                                 AtenTensorHandle values, bool accumulate);
SLIM_API AOTITorchError aoti_torch_scatter_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                               AtenTensorHandle index, AtenTensorHandle src);
SLIM_API AOTITorchError aoti_torch_scatter_reduce_out(AtenTensorHandle out, AtenTensorHandle self, int64_t dim,
                                                      AtenTensorHandle index, AtenTensorHandle src, const char* reduce,
                                                      int32_t include_self);

SLIM_EXTERN_C_END
