#include "cpu/kernels.h"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "core/dtype.h"

namespace slim::cpu {
namespace {

const IsaKernels& choose_isa() {
  const char* variable = std::getenv("SLIMTENSOR_CPU_ISA");  // NOLINT(concurrency-mt-unsafe): nothing here sets it
  const std::string_view limit = variable != nullptr && *variable != '\0' ? variable : "avx512";
  require(limit == "portable" || limit == "avx2" || limit == "avx512",
          "SLIMTENSOR_CPU_ISA must be portable, avx2 or avx512, got ", limit);
#ifdef __x86_64__
  if (limit != "portable" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide && limit == "avx512" ? avx512::kKernels : avx2::kKernels;
  }
#endif
  return portable::kKernels;
}

// Only AMD's cores run a bfloat16 dot product at the rate of a multiply-add.
bool has_fast_pairs() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace

const IsaKernels& isa() {
  static const IsaKernels& chosen = choose_isa();
  return chosen;
}

const Kernels& kernels_for(DType dtype, bool even_depth) {
  const IsaKernels& all = isa();
  switch (dtype) {
    case DType::Float32:
      return all.float32;
    case DType::Float64:
      return all.float64;
    case DType::Float16:
      return all.float16;
    case DType::BFloat16:
      return even_depth && all.bfloat16_pairs != nullptr && has_fast_pairs() ? *all.bfloat16_pairs : all.bfloat16;
    default:
      fail(ErrorKind::Unsupported, "dtype ", dtype, " is not supported");
  }
}

int64_t l2_cache_size() {
  constexpr int64_t kIfUnknown = int64_t{512} << 10;
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : kIfUnknown;
}

}  // namespace slim::cpu
