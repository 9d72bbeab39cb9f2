/* Times the products, convolutions and attentions of a loaded model where they run, with the caches as the model leaves
 * them. It points the model's table of imports at wrappers, so it serves any library that has the shims. */
#define _GNU_SOURCE
#include <link.h>
#include <slimtensor/ops.h>
#include <slimtensor/shim.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MOST_RECORDS = 4096, MOST_DIMS = 5 };
enum Kind { PRODUCT, CONVOLUTION, ATTENTION, CAUSAL_ATTENTION };

struct {
  int64_t kind, nanoseconds, sizes[3][MOST_DIMS]; /* of the two operands and the result, then zeros */
} records[MOST_RECORDS];
int64_t record_count;

static __typeof__(&aoti_torch_get_dim) dim_of;
static __typeof__(&aoti_torch_get_sizes) sizes_of;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void record(enum Kind kind, int64_t nanoseconds, const AtenTensorHandle tensors[3]) {
  __typeof__(&records[0]) entry = &records[record_count++ % MOST_RECORDS];
  *entry = (__typeof__(*entry)){kind, nanoseconds, {{0}}};
  for (int i = 0; i < 3; ++i) {
    int64_t dim, *sizes;
    if (!dim_of(tensors[i], &dim) && !sizes_of(tensors[i], &sizes) && dim <= MOST_DIMS) {
      memcpy(entry->sizes[i], sizes, dim * sizeof(*sizes));
    }
  }
}

typedef AtenTensorHandle T;
typedef const int64_t* Ints;

/* X(shim, kind, result, parameters, arguments). Each names its operands a and b. */
#define SHIMS(X)                                                                                                 \
  X(mm_out, PRODUCT, c, (T c, T a, T b), (c, a, b))                                                              \
  X(bmm_out, PRODUCT, c, (T c, T a, T b), (c, a, b))                                                             \
  X(addmm_out, PRODUCT, c, (T c, T bias, T a, T b, double beta, double alpha), (c, bias, a, b, beta, alpha))     \
  X(convolution, CONVOLUTION, *c,                                                                                \
    (T a, T b, T * bias, Ints s, int64_t ns, Ints p, int64_t np, Ints d, int64_t nd, int32_t transposed, Ints o, \
     int64_t no, int64_t groups, T* c),                                                                          \
    (a, b, bias, s, ns, p, np, d, nd, transposed, o, no, groups, c))                                             \
  X(_scaled_dot_product_flash_attention_for_cpu, causal ? CAUSAL_ATTENTION : ATTENTION, *c,                      \
    (T a, T b, T value, double dropout, int32_t causal, T* mask, double* scale, T* c, T* sums),                  \
    (a, b, value, dropout, causal, mask, scale, c, sums))

#define DEFINE(shim, kind, result, parameters, arguments)     \
  static __typeof__(&aoti_torch_cpu_##shim) real_##shim;      \
  static AOTITorchError timed_##shim parameters {             \
    const int64_t start = now();                              \
    const AOTITorchError error = real_##shim arguments;       \
    if (!error) {                                             \
      record(kind, now() - start, (const T[]){a, b, result}); \
    }                                                         \
    return error;                                             \
  }
SHIMS(DEFINE)

static void* timed(void* address) {
#define CHOOSE(shim, ...) address == (void*)real_##shim ? (void*)timed_##shim:
  return SHIMS(CHOOSE) NULL;
}

/* Stops the search at the model, with 1 if all went well. */
static int redirect(struct dl_phdr_info* library, size_t size, void* unused) {
  (void)size, (void)unused;
  void* handle = dlopen(library->dlpi_name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == NULL || dlsym(handle, "AOTInductorModelContainerRun") == NULL) {
    return 0;
  }
  for (const ElfW(Phdr)* segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; ++segment) {
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_W)) { /* the first such holds the imports */
      const uintptr_t begin = library->dlpi_addr + segment->p_vaddr, end = begin + segment->p_filesz;
      const uintptr_t page = begin & -(uintptr_t)getpagesize();
      if (mprotect((void*)page, end - page, PROT_READ | PROT_WRITE)) {
        return -1;
      }
      for (void** word = (void**)(begin & -sizeof(void*)); word < (void**)end; ++word) {
        if (timed(*word) != NULL) {
          *word = timed(*word);
        }
      }
      return 1;
    }
  }
  return -1;
}

/* The model must have run, so that its imports are bound. Returns nonzero on failure. */
int start_timing(void* shims) {
  dim_of = dlsym(shims, "aoti_torch_get_dim");
  sizes_of = dlsym(shims, "aoti_torch_get_sizes");
#define FIND(shim, ...) real_##shim = dlsym(shims, "aoti_torch_cpu_" #shim);
  SHIMS(FIND)
  return dl_iterate_phdr(redirect, NULL) != 1;
}
