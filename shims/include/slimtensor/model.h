/* Running compiled models. Every function but slim_model_delete() is thread-safe. */
#ifndef SLIMTENSOR_MODEL_H
#define SLIMTENSOR_MODEL_H

#include <slimtensor/types.h>

SLIM_EXTERN_C_BEGIN

typedef struct SlimModel SlimModel;

/* A part of an open file. The descriptor is only borrowed for the call. */
typedef struct SlimFileRange {
  int fd;
  uint64_t offset;
  uint64_t size;
} SlimFileRange;

/* Set `struct_size` to sizeof(SlimModelSource), and zero what you do not set. */
typedef struct SlimModelSource {
  size_t struct_size;
  SlimFileRange library;
  const char* manifest; /* the text that describes the library */
  int32_t instances;    /* how many calls may run at once; 0 means 1 */
} SlimModelSource;

/* Loads a compiled library, which runs its code. The caller deletes the model. */
SLIM_API AOTITorchError slim_model_create(const SlimModelSource* source, SlimModel** model);
/* Waits for running calls and frees all that the model holds; later calls fail. Results stay valid. */
SLIM_API AOTITorchError slim_model_close(SlimModel* model);
/* No other thread may be using the model. Null is accepted. */
SLIM_API void slim_model_delete(SlimModel* model);

typedef struct SlimModelInfo {
  size_t num_inputs;
  size_t num_outputs;
  int32_t device_type;
  int32_t device_index;
} SlimModelInfo;
SLIM_API AOTITorchError slim_model_info(SlimModel* model, SlimModelInfo* info);

/* Checks the inputs, converts those that need it, and runs the model. The caller deletes each output; one that is
 * None is null. No output shares memory with an input or a weight. */
SLIM_API AOTITorchError slim_model_run(SlimModel* model, const AtenTensorHandle* inputs, size_t num_inputs,
                                       AtenTensorHandle* outputs, size_t num_outputs);

typedef struct SlimResult {
  AtenTensorHandle handle; /* which the caller deletes; null for None */
  SlimTensorInfo info;
} SlimResult;

/* The same for plain arrays, with results in host memory. Unless `data` is null, data[i] replaces inputs[i].data,
 * so that one description serves many calls. */
SLIM_API AOTITorchError slim_model_run_arrays(SlimModel* model, const SlimTensorInfo* inputs, void* const* data,
                                              size_t num_inputs, SlimResult* outputs, size_t num_outputs);

SLIM_EXTERN_C_END

#endif
