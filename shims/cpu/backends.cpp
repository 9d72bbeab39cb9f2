#include "cpu/backends.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <array>
#include <cstdlib>
#include <string_view>

#include "core/dtype.h"

// Declares the files of cpu/isa/backends/ for an instruction set, and lists them.
#define SLIM_OFFERS(isa, list)                                                                 \
  namespace isa {                                                                              \
  Offer offer_floats, offer_pairs, offer_exact, offer_bytes, offer_blocks;                     \
  }                                                                                            \
  constexpr std::array list {                                                                  \
    isa::offer_floats, isa::offer_pairs, isa::offer_exact, isa::offer_bytes, isa::offer_blocks \
  }

namespace slim::cpu {

SLIM_OFFERS(portable, kPortableOffers);
#ifdef __x86_64__
SLIM_OFFERS(avx2, kAvx2Offers);
SLIM_OFFERS(avx512, kAvx512Offers);
#else
namespace dotprod {
Offer offer_exact, offer_bytes, offer_blocks;
}  // namespace dotprod
#endif

namespace {

#ifdef __x86_64__
bool allows(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing here sets it
  return value == nullptr || std::string_view(value) != "0";
}

bool has_avx_vnni() {
  constexpr unsigned kAvxVnni = 1U << 4;  // of leaf 7, subleaf 1
  std::array<unsigned, 4> registers{};
  auto& [a, b, c, d] = registers;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 &&
         (a & kAvxVnni) != 0;
}
#endif

Backends choose_backends() {
  Backends chosen{};
  const auto take = [&](const auto& offers, Abilities abilities) {
    for (Offer* offer : offers) {
      offer(abilities, chosen);
    }
  };
#ifdef __x86_64__
  const bool bytes = allows("SLIMTENSOR_CPU_VNNI");
  const bool pairs = allows("SLIMTENSOR_CPU_BF16");
  if (&isa() == &avx512::kKernels) {
    // Only AMD's cores run a bfloat16 dot product at the rate of a multiply-add.
    take(kAvx512Offers, {bytes && __builtin_cpu_supports("avx512vnni"),
                         pairs && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")});
  } else if (&isa() == &avx2::kKernels) {
    take(kAvx2Offers, {bytes && has_avx_vnni(), false});
  } else {
    take(kPortableOffers, {true, pairs});  // it imitates both instructions, so any processor can test their loops
  }
#else
  take(kPortableOffers, {});
  if (std::string_view(isa().name) == "neon-dotprod") {
    take(std::array{dotprod::offer_exact, dotprod::offer_bytes, dotprod::offer_blocks}, {});
  }
#endif
  return chosen;
}

}  // namespace

const Backends& backends() {
  static const Backends chosen = choose_backends();
  return chosen;
}

const Backend& product_backend(DType dtype, bool even_depth) {
  const Backends& all = backends();
  switch (dtype) {
    case DType::Float32:
      return *all.float32;
    case DType::Float64:
      return *all.float64;
    case DType::Float16:
      return *all.float16;
    case DType::BFloat16:
      return even_depth && all.bfloat16_pairs != nullptr ? *all.bfloat16_pairs : *all.bfloat16;
    default:
      fail(ErrorKind::Unsupported, "dtype ", dtype, " is not supported");
  }
}

const CompactBackend& compact_backend(CompactFormat format) { return *backends().compact[static_cast<int>(format)]; }

}  // namespace slim::cpu
