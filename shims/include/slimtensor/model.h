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

/* The CRC-32 that a zip archive records for these bytes. */
SLIM_API AOTITorchError slim_crc32(SlimFileRange range, uint32_t* result);

typedef struct SlimNamedFile {
  const char* name;
  SlimFileRange range;
} SlimNamedFile;

typedef struct SlimNamedTensor {
  const char* name;
  AtenTensorHandle tensor;
} SlimNamedTensor;

/* Set `struct_size` to sizeof(SlimModelSource), and zero what you do not set. */
typedef struct SlimModelSource {
  size_t struct_size;
  SlimFileRange library;
  const char* manifest; /* the text that describes the library */
  int32_t instances;    /* how many calls may run at once; 0 means 1 */
  int32_t device_index; /* for a CUDA model; -1 means the current device */
  const SlimNamedFile* cubins;
  size_t num_cubins;
  /* For a library that holds no weights: a blob of them all, or tensors by their original names. The model shares
   * those tensors' memory, which the caller must not change, and trusts their shapes. */
  SlimFileRange blob;
  const SlimNamedTensor* weights;
  size_t num_weights;
  /* Asked during the load for each aoti_torch_* function that the model imports and slimtensor lacks. It returns one
   * of that signature, which must outlive the model, or null. */
  void* (*resolve)(void* context, const char* name);
  void* resolve_context;
  /* If it is set, this unpacked folder gives the library, manifest, cubins and weights. */
  const char* folder;
} SlimModelSource;

/* Loads a folder that `slimtensor unpack` made, which runs its code. `instances` and `device_index` are as above. The
 * caller deletes the model. One that needs operators written in Python is refused, with their names. */
SLIM_API AOTITorchError slim_model_open(const char* folder, int32_t instances, int32_t device_index, SlimModel** model);

typedef void (*SlimImportVisitor)(void* context, const char* shim, bool built_in, bool is_operator);
/* Runs none of the library's code. It calls visit(), unless that is null, for each aoti_torch_* function that the
 * library imports, and then fails as a load would before it opens the library. */
SLIM_API AOTITorchError slim_model_check(const SlimModelSource* source, SlimImportVisitor visit, void* context);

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

typedef struct SlimInputInfo {
  int32_t dtype;
  int32_t device_type;
  int32_t dim;
} SlimInputInfo;
SLIM_API AOTITorchError slim_model_input(SlimModel* model, size_t input, SlimInputInfo* info);

/* A fixed size has min == max. Dynamic sizes that name the same symbol must agree. */
typedef struct SlimSizeInfo {
  int64_t min;
  int64_t max; /* INT64_MAX if it has no bound */
  const char*
      name; /* such as "16", "s21", "2*s6", or "?" if only the bounds are known; it lives as long as the model */
} SlimSizeInfo;
SLIM_API AOTITorchError slim_model_input_size(SlimModel* model, size_t input, int32_t dimension, SlimSizeInfo* info);

/* Checks the inputs, converts those that need it, and runs the model. The caller deletes each output; one that is
 * None is null. No output shares memory with an input or a weight. */
SLIM_API AOTITorchError slim_model_run(SlimModel* model, const AtenTensorHandle* inputs, size_t num_inputs,
                                       AtenTensorHandle* outputs, size_t num_outputs);

typedef struct SlimResult {
  AtenTensorHandle handle; /* which the caller deletes; null for None */
  SlimTensorInfo info;
} SlimResult;

/* The same for plain arrays, with results in host memory. */
SLIM_API AOTITorchError slim_model_run_arrays(SlimModel* model, const SlimTensorInfo* inputs, size_t num_inputs,
                                              SlimResult* outputs, size_t num_outputs);

/* For a function that `resolve` gave, while a model calls it: writes up to `room` values of that call's dynamic
 * sizes, in the order of the manifest's symbols, and returns how many it wrote. */
SLIM_API size_t slim_model_symbols(int64_t* values, size_t room);

/* ---- Weights, by the names that they had in the exported module */

/* Calls visit(context, name) for each. */
SLIM_API AOTITorchError slim_model_list_weights(SlimModel* model, void (*visit)(void* context, const char* name),
                                                void* context);
/* A copy, which the caller deletes. */
SLIM_API AOTITorchError slim_model_read_weight(SlimModel* model, const char* name, AtenTensorHandle* result);
/* Copies the tensors, after checking their names, shapes and dtypes. It waits for running calls, and changes all
 * the weights or none. */
SLIM_API AOTITorchError slim_model_update_weights(SlimModel* model, const SlimNamedTensor* weights, size_t count);

SLIM_EXTERN_C_END

#endif
