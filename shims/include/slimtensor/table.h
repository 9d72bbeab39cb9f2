/* What the table of operators says of each one, and the switches of their kernels. All of it is thread-safe. */
#ifndef SLIMTENSOR_TABLE_H
#define SLIMTENSOR_TABLE_H

#include <slimtensor/types.h>

SLIM_EXTERN_C_BEGIN

typedef enum SlimServed {
  SLIM_SERVED_NO = 0,
  SLIM_SERVED_NATIVE = 1,
  SLIM_SERVED_HOST = 2,   /* by the CPU's kernel, through copies */
  SLIM_SERVED_PYTHON = 3, /* by a kernel from slim_register_kernel() */
  SLIM_SERVED_LIBRARY = 4
} SlimServed;

/* The texts live for ever. */
typedef struct SlimOperatorInfo {
  const char* schema; /* in PyTorch's notation */
  const char* shim;   /* what follows aoti_torch_cpu_ or another prefix */
  SlimServed cpu, cuda;
  uint64_t writes; /* bit N is set if the shim writes the tensor that is its argument N */
  uint64_t views;  /* the same, if a result may share that tensor's memory */
} SlimOperatorInfo;

/* Each returns false if there is no such operator. A name is a shim's whole name, or as "aten::sort.stable". */
SLIM_API bool slim_operator_at(size_t index, SlimOperatorInfo* info);
SLIM_API bool slim_operator_named(const char* name, SlimOperatorInfo* info);

/* How an operator or an operator's shim would be served now, on a type of device. A shim's name may give its own. */
SLIM_API AOTITorchError slim_operator_served(const char* name, int32_t device_type, SlimServed* served);

/* The instruction set that the CPU's operators use: "avx512", "avx2" or "portable". The environment variable
 * SLIMTENSOR_CPU_ISA can name a lower one; if it names none of them, the result is null and the operators fail. */
SLIM_API const char* slim_cpu_isa(void);

/* Lets a GPU's products and convolutions round float32 factors to TF32, on all threads. It is off at first. */
SLIM_API AOTITorchError slim_cuda_allow_tf32(int32_t allowed);
/* The same for convolutions alone. */
SLIM_API AOTITorchError slim_cuda_allow_convolution_tf32(int32_t allowed);

/* The faster paths of a GPU's operators, each of which has a plain one behind it. All are on at first, but those that
 * the environment variable SLIMTENSOR_CUDA_PLAIN lists between commas. Past the last, the name is null. */
SLIM_API AOTITorchError slim_cuda_fast_path_at(size_t index, const char** name, int32_t* enabled);
SLIM_API AOTITorchError slim_cuda_set_fast_path(const char* name, int32_t enabled);
/* Has the operators choose their tiles as for a GPU with so many multiprocessors, so that small tests reach the kernels
 * that are meant for large inputs. 0 goes back to the GPU's own count. */
SLIM_API AOTITorchError slim_cuda_assume_multiprocessors(int32_t count);
/* A copy of a GPU's tensor that a replayed CUDA graph has made, as one makes a model's results. It checks that path. */
SLIM_API AOTITorchError slim_cuda_clone_by_graph(AtenTensorHandle tensor, AtenTensorHandle* result);

SLIM_EXTERN_C_END

#endif
