/* run_model FOLDER [SIZE]: runs an unpacked model on tensors of ones, and prints its results. No Python is involved.
 * SIZE is used for every dynamic size. */
#include <inttypes.h>
#include <slimtensor/slimtensor.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostDims = 64, kMostShown = 8 };

static void check(AOTITorchError status) {
  if (status != AOTI_TORCH_SUCCESS) {
    fprintf(stderr, "run_model: %s\n", slim_last_error());
    exit(1);
  }
}

static void print_type(const char* role, size_t index, const SlimTensorInfo* info) {
  const char* dtype;
  check(slim_dtype_name(info->dtype, &dtype));
  printf("%s %zu: %s[", role, index, dtype);
  for (int32_t d = 0; d < info->dim; ++d) {
    printf("%s%" PRId64, d == 0 ? "" : ", ", info->sizes[d]);
  }
  printf("]");
}

/* The host will do, and so will any strides: the runner copies an input that is not as the model wants it. */
static AtenTensorHandle make_input(SlimModel* model, size_t index, int64_t dynamic_size) {
  SlimInputInfo input;
  int64_t sizes[kMostDims], strides[kMostDims], count = 1;
  check(slim_model_input(model, index, &input));
  for (int32_t d = input.dim - 1; d >= 0; --d) {
    SlimSizeInfo size;
    check(slim_model_input_size(model, index, d, &size));
    sizes[d] = size.min == size.max ? size.min : dynamic_size;
    strides[d] = count;
    count *= sizes[d];
  }
  AtenTensorHandle tensor, one;
  SlimTensorInfo info;
  check(aoti_torch_empty_strided(input.dim, sizes, strides, input.dtype, aoti_torch_device_type_cpu(), -1, &tensor));
  check(aoti_torch_scalar_to_tensor_float32(1, &one));
  check(aoti_torch_copy_(tensor, one, 0));
  check(aoti_torch_delete_tensor_object(one));
  check(slim_tensor_info(tensor, &info));
  print_type("input", index, &info);
  printf("\n");
  return tensor;
}

static void print_output(size_t index, AtenTensorHandle output) {
  AtenTensorHandle on_host, values;
  SlimTensorInfo info;
  int64_t count;
  check(slim_tensor_info(output, &info));
  print_type("output", index, &info);
  check(slim_tensor_to(output, aoti_torch_dtype_float64(), aoti_torch_device_type_cpu(), -1, &on_host));
  check(slim_tensor_contiguous(on_host, &values));
  check(slim_tensor_info(values, &info));
  check(aoti_torch_get_numel(values, &count));
  printf(" =");
  for (int64_t i = 0; i < count && i < kMostShown; ++i) {
    printf(" %.7g", ((const double*)info.data)[i]);
  }
  printf("%s\n", count > kMostShown ? " ..." : "");
  check(aoti_torch_delete_tensor_object(values));
  check(aoti_torch_delete_tensor_object(on_host));
}

int main(int argc, char** argv) {
  const int64_t dynamic_size = argc > 2 ? atoi(argv[2]) : 4;
  if (argc < 2 || argc > 3 || dynamic_size < 1) {
    fprintf(stderr, "usage: run_model FOLDER [SIZE]\n");
    return 2;
  }
  SlimModel* model;
  SlimModelInfo info;
  check(slim_model_open(argv[1], 1, -1, &model));
  check(slim_model_info(model, &info));

  AtenTensorHandle* inputs = calloc(info.num_inputs + info.num_outputs + 1, sizeof *inputs);
  if (inputs == NULL) {
    return 1;
  }
  AtenTensorHandle* outputs = inputs + info.num_inputs;
  for (size_t i = 0; i < info.num_inputs; ++i) {
    inputs[i] = make_input(model, i, dynamic_size);
  }
  check(slim_model_run(model, inputs, info.num_inputs, outputs, info.num_outputs));
  for (size_t i = 0; i < info.num_outputs; ++i) {
    if (outputs[i] != NULL) { /* which stands for None */
      print_output(i, outputs[i]);
      check(aoti_torch_delete_tensor_object(outputs[i]));
    }
  }
  for (size_t i = 0; i < info.num_inputs; ++i) {
    check(aoti_torch_delete_tensor_object(inputs[i]));
  }
  free(inputs);
  slim_model_delete(model);
  return 0;
}
