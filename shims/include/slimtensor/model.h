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

/* Below this many bytes, a file's weights are copied: it costs next to nothing, and frees the model of the file. */
enum { SLIM_LEAST_TO_MAP = 8388608 };

/* The bytes as a read-only vector, which the caller deletes. If they are at least that many, a model that is loaded
 * with a part of them among its `weights` reads that in place, and fails once the file is overwritten. */
SLIM_API AOTITorchError slim_map_file(SlimFileRange range, AtenTensorHandle* result);

typedef struct SlimNamedFile {
  const char* name;
  SlimFileRange range;
} SlimNamedFile;

typedef struct SlimNamedTensor {
  const char* name;
  AtenTensorHandle tensor;
} SlimNamedTensor;

/* Replaces what the package records of a dynamic size, on the caller's word. */
typedef struct SlimBound {
  const char* name; /* as in SlimSizeInfo, or a symbol in it; or an input and its axis, as "ids[1]" or "0[1]" */
  int64_t min;
  int64_t max; /* INT64_MAX for no bound */
} SlimBound;

/* Set `struct_size` to sizeof(SlimModelSource), and zero what you do not set. */
typedef struct SlimModelSource {
  size_t struct_size;
  SlimFileRange library;
  const char* manifest; /* the text that describes the library; with a folder, null or newer lines about operators */
  int32_t instances;    /* how many calls may run at once; 0 means 1 */
  int32_t device_index; /* for a CUDA model; -1 means the current device */
  const SlimNamedFile* cubins;
  size_t num_cubins;
  /* For a library that holds no weights: a blob of them all, or tensors by their original names. The model shares
   * those tensors' memory unless it is read-only, and trusts their shapes. The caller must not change it; calls and
   * updates do. For a model that has weights of its own, the tensors replace those, also for a reset. */
  SlimFileRange blob;
  const SlimNamedTensor* weights;
  size_t num_weights;
  /* Asked during the load for each aoti_torch_* function that the model imports and C++ code lacks. It returns one
   * of that signature, which must outlive the model, or null. */
  void* (*resolve)(void* context, const char* name);
  void* resolve_context;
  /* If it is set, this unpacked folder gives the library, manifest, cubins and the model's own weights. */
  const char* folder;
  const char* name; /* of the model, in a source that has several */
  const SlimBound* bounds;
  size_t num_bounds;
  const char* precision; /* "bfloat16", "int8" or "int4": how the unwritten weights of matrix products are held */
  bool cuda_graphs;      /* replay warm calls as CUDA graphs */
  bool own_state;        /* load it although it shares its state with a model that is left out */
  /* If it is set, one for each of `weights`: null, or the same values on the host, which never change. A reset takes
   * them from there, which saves a copy. */
  const AtenTensorHandle* initial_weights;
  /* If it is set, the CRC-32 of the blob, or with no blob of the library. It saves reading that once more. */
  const uint32_t* crc;
  /* It shares each weight that one of these has with the same name, layout and values. None may be running. With a
   * folder, they are its other models, and it shares what they shared in their file. */
  SlimModel* const* share_with;
  size_t num_share_with;
  const char* const*
      keep_float; /* patterns, as for fnmatch(), of what `precision` leaves alone: weights, or "attention" */
  size_t num_keep_float;
} SlimModelSource;

/* Loads a folder that `slimtensor unpack` made, which runs its code. `instances` and `device_index` are as above. The
 * caller deletes the model. One that needs operators written in Python is refused, with their names. */
SLIM_API AOTITorchError slim_model_open(const char* folder, int32_t instances, int32_t device_index, SlimModel** model);

typedef void (*SlimImportVisitor)(void* context, const char* shim, bool built_in, bool is_operator);
/* Runs none of the library's code. It calls visit(), unless that is null, for each aoti_torch_* function that the
 * library imports and each operator that it calls by name, and then fails as a load would before it opens the library.
 */
SLIM_API AOTITorchError slim_model_check(const SlimModelSource* source, SlimImportVisitor visit, void* context);
/* Gives take() a JSON list of what each source's manifest says under its options, or those of one folder's models. It
 * reads no other file, and refuses the options that a manifest rules out. The JSON may change with any version. */
SLIM_API AOTITorchError slim_model_describe(const SlimModelSource* sources, size_t count,
                                            void (*take)(void* context, const char* json), void* context);

/* Loads a compiled library, which runs its code. The caller deletes the model. */
SLIM_API AOTITorchError slim_model_create(const SlimModelSource* source, SlimModel** model);
/* Loads several that have the same options, all or none. Each bound and pattern, and the precision, must take effect in
 * one of them. With `share`, each has those before it as its `share_with`. */
SLIM_API AOTITorchError slim_model_create_together(const SlimModelSource* sources, size_t count, bool share,
                                                   SlimModel** models);
/* Loads every model of `source->folder`, sharing the weights and state that they shared in their file. Once all have
 * loaded it gives each to take(), and the caller deletes them. A name is "" if the folder has only one. */
SLIM_API AOTITorchError slim_model_create_all(const SlimModelSource* source,
                                              void (*take)(void* context, const char* name, SlimModel* model),
                                              void* context);
/* Another model on the same weights, with its own copy of the present state. It may outlive the first. */
SLIM_API AOTITorchError slim_model_clone(SlimModel* model, SlimModel** clone);
/* The same for several at once. State that they share, their clones share. */
SLIM_API AOTITorchError slim_model_clone_all(SlimModel* const* models, size_t count, SlimModel** clones);
/* Puts the state back as it was at load, also for the models that share it. */
SLIM_API AOTITorchError slim_model_reset(SlimModel* model);
SLIM_API AOTITorchError slim_model_reset_all(SlimModel* const* models, size_t count);
/* Makes the present state the one to which a reset returns. */
SLIM_API AOTITorchError slim_model_keep_state(SlimModel* model);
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

/* The texts that these give live as long as the model. A name is null if the file does not have it. */
SLIM_API AOTITorchError slim_model_input_name(SlimModel* model, size_t input, const char** name);

typedef struct SlimOutputInfo {
  const char* name;
  int32_t dtype; /* this and `dim` are -1 if they are not known */
  int32_t dim;
} SlimOutputInfo;
SLIM_API AOTITorchError slim_model_output(SlimModel* model, size_t output, SlimOutputInfo* info);
/* Such as "16", "2*batch", or "?" if it depends on the data. */
SLIM_API AOTITorchError slim_model_output_size(SlimModel* model, size_t output, int32_t dimension, const char** size);

/* The value is null if the package's metadata has no such key. */
SLIM_API AOTITorchError slim_model_metadata(SlimModel* model, const char* key, const char** value);
SLIM_API AOTITorchError slim_model_list_metadata(SlimModel* model, void (*visit)(void* context, const char* key),
                                                 void* context);

/* A manifest's rules for inputs, for a caller that runs several models in a row. The caller deletes them. */
typedef struct SlimInputRules SlimInputRules;
SLIM_API AOTITorchError slim_input_rules_create(const char* manifest, SlimInputRules** rules);
SLIM_API void slim_input_rules_delete(SlimInputRules* rules);
/* Checks inputs as a run would. It gives each on its own device and otherwise as the rules want it, but one that is
 * `written` as it is. The caller deletes those. */
SLIM_API AOTITorchError slim_input_rules_check(const SlimInputRules* rules, const AtenTensorHandle* inputs,
                                               size_t count, AtenTensorHandle* checked);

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

/* ---- Weights, by the names that they had in the exported module */

/* Calls visit(context, name) for each. */
SLIM_API AOTITorchError slim_model_list_weights(SlimModel* model, void (*visit)(void* context, const char* name),
                                                void* context);

typedef struct SlimWeightInfo {
  int32_t dtype;
  int32_t dim;
  const int64_t* sizes; /* valid until the model is closed */
  bool is_parameter;    /* and not a buffer or a constant */
  bool is_state;        /* a call may change it */
} SlimWeightInfo;
SLIM_API AOTITorchError slim_model_weight_info(SlimModel* model, const char* name, SlimWeightInfo* info);
/* A copy, which the caller deletes. */
SLIM_API AOTITorchError slim_model_read_weight(SlimModel* model, const char* name, AtenTensorHandle* result);
/* For writing folders: a weight's memory as read-only bytes, and their offset in the library or the blob, or -1. */
SLIM_API AOTITorchError slim_model_stored_weight(SlimModel* model, const char* name, int64_t* offset,
                                                 AtenTensorHandle* result);
/* The bytes in which a weight is held at the model's precision, for convolutions, or for products that use it as it is
 * or transposed; none if it is not held so. */
SLIM_API AOTITorchError slim_model_compact_weight(SlimModel* model, const char* name, bool transposed,
                                                  AtenTensorHandle* result);
/* Copies the tensors into the weights' memory, after checking their names, shapes and dtypes. Every model that shares
 * a weight sees the change. It waits for their running calls, and changes all the weights or none. */
SLIM_API AOTITorchError slim_model_update_weights(SlimModel* model, const SlimNamedTensor* weights, size_t count);
/* The same as one step for several models. Each takes the names that it has. */
SLIM_API AOTITorchError slim_model_update_all(SlimModel* const* models, size_t num_models,
                                              const SlimNamedTensor* weights, size_t count);

SLIM_EXTERN_C_END

#endif
