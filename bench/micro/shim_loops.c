/* Loops over the shims of any library that has them, so that no time goes to Python. */
#include <dlfcn.h>
#include <slimtensor/shim.h>

#define BIND(name) __typeof__(&aoti_torch_##name) name = (__typeof__(name))dlsym(library, "aoti_torch_" #name)

enum { FLOAT32 = 6, BOOL = 11, CPU = 0, SIDE = 1024 };
static const int64_t sizes[] = {8, 8}, strides[] = {8, 1}, transposed[] = {1, 8};

typedef struct {
  AtenTensorHandle small, other_small, flag, large, other_large, large_transposed;
} Operands;

/* Every function here returns nonzero if a shim failed. */
int make_operands(void* library, Operands* t) {
  BIND(empty_strided);
  BIND(get_data_ptr);
  const int64_t large[] = {SIDE, SIDE}, by_rows[] = {SIDE, 1}, by_columns[] = {1, SIDE}, one = 1;
  const struct {
    AtenTensorHandle* handle;
    int64_t ndim;
    const int64_t *sizes, *strides;
    int32_t dtype;
    size_t nbytes;
  } all[] = {{&t->small, 2, sizes, strides, FLOAT32, 256},
             {&t->other_small, 2, sizes, strides, FLOAT32, 256},
             {&t->flag, 1, &one, &one, BOOL, 1},
             {&t->large, 2, large, by_rows, FLOAT32, 4 * SIDE * SIDE},
             {&t->other_large, 2, large, by_rows, FLOAT32, 4 * SIDE * SIDE},
             {&t->large_transposed, 2, large, by_columns, FLOAT32, 4 * SIDE * SIDE}};
  for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); ++i) {
    void* data;
    if (empty_strided(all[i].ndim, all[i].sizes, all[i].strides, all[i].dtype, CPU, 0, all[i].handle) ||
        get_data_ptr(*all[i].handle, &data)) {
      return 1;
    }
    __builtin_memset(data, 1, all[i].nbytes); /* untouched memory would be one page of zeros, always in cache */
  }
  return 0;
}

int delete_operands(void* library, Operands* t) {
  BIND(delete_tensor_object);
  return delete_tensor_object(t->small) | delete_tensor_object(t->other_small) | delete_tensor_object(t->flag) |
         delete_tensor_object(t->large) | delete_tensor_object(t->other_large) |
         delete_tensor_object(t->large_transposed);
}

static float blob[64];
static bool flag;

#define LOOP(name, shim, ...)                                          \
  int name(void* library, const Operands* t, int64_t count) {          \
    BIND(shim);                                                        \
    BIND(delete_tensor_object);                                        \
    (void)t;                                                           \
    for (int64_t i = 0; i < count; ++i) {                              \
      AtenTensorHandle made = NULL;                                    \
      if (shim(__VA_ARGS__) || (made && delete_tensor_object(made))) { \
        return 1;                                                      \
      }                                                                \
    }                                                                  \
    return 0;                                                          \
  }

LOOP(loop_empty_strided, empty_strided, 2, sizes, strides, FLOAT32, CPU, 0, &made)
LOOP(loop_from_blob, create_tensor_from_blob, blob, 2, sizes, strides, 0, FLOAT32, CPU, 0, &made)
LOOP(loop_reinterpret, _reinterpret_tensor, t->small, 2, sizes, transposed, 0, &made)
LOOP(loop_new_handle, new_tensor_handle, t->small, &made)
LOOP(loop_item_bool, item_bool, t->flag, &flag)
LOOP(loop_small_copy, copy_, t->small, t->other_small, 0)
LOOP(loop_transposing_copy, copy_, t->large, t->large_transposed, 0)
LOOP(loop_plain_copy, copy_, t->large, t->other_large, 0)
