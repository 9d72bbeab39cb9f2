#include "cpu/kernels.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "core/dtype.h"

namespace slim::cpu {
namespace {

#ifdef __aarch64__
// The two differ only in their integer back ends.
constexpr std::string_view kNeon = "neon", kNeonWithDot = "neon-dotprod";
#endif

const IsaKernels& choose_isa() {
  const char* variable = std::getenv("SLIMTENSOR_CPU_ISA");  // NOLINT(concurrency-mt-unsafe): nothing here sets it
  const std::string_view widest = widest_isa();
  const std::string_view limit = variable != nullptr && *variable != '\0' ? variable : widest;
#ifdef __aarch64__
  require(limit == "portable" || limit == kNeon || limit == kNeonWithDot,
          "SLIMTENSOR_CPU_ISA must be neon or neon-dotprod, got ", limit);
  static IsaKernels named = portable::kKernels;
  named.name = (limit == kNeonWithDot ? widest : kNeon).data();
  return named;
#else
  require(limit == "portable" || limit == "avx2" || limit == "avx512",
          "SLIMTENSOR_CPU_ISA must be portable, avx2 or avx512, got ", limit);
  if (limit != "portable" && widest != "portable") {
    return widest == "avx512" && limit == "avx512" ? avx512::kKernels : avx2::kKernels;
  }
  return portable::kKernels;
#endif
}

}  // namespace

const char* widest_isa() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")) {
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? "avx512" : "avx2";
  }
  return "portable";
#else
  return ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? kNeonWithDot : kNeon).data();
#endif
}

const IsaKernels& isa() {
  static const IsaKernels& chosen = choose_isa();
  return chosen;
}

const Kernels& kernels_for(DType dtype) {
  const IsaKernels& all = isa();
  switch (dtype) {
    case DType::Float32:
      return all.float32;
    case DType::Float64:
      return all.float64;
    case DType::Float16:
      return all.float16;
    case DType::BFloat16:
      return all.bfloat16;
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
