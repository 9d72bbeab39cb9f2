// Multiply-adds of float32 or float64.
#include "cpu/isa/one_row.h"
#include "cpu/isa/tile.h"
#include "cpu/isa/winograd.h"

namespace slim::cpu::SLIM_ISA {
namespace {

// Elements of `b` are widened as they are loaded, so weights stay small in memory.
template <class T>
struct WideningStep : PackedStep {
  using Element = T;
  using Lhs = Sum<T>;
  using Sums = Vector<T>;
  static constexpr int kDepth = 1;
  SLIM_INLINE static Vector<T> load_a(const std::byte* a) { return splat(read<Lhs>(a)); }
  SLIM_INLINE static Vector<T> load_b(const std::byte* b) { return load<T>(b); }
  SLIM_INLINE static Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> sum) { return a * b + sum; }
};

template <class T>
consteval Backend float_backend() {
  Backend backend = packed_backend<WideningStep<T>>();
  backend.finish = finish<T>;
  backend.dot_columns = dot_columns<T>;
  backend.add_rows = add_rows<T>;
  backend.dot_panel = dot_panel<T>;
  backend.add_panel = add_panel<T>;
  if constexpr (std::is_same_v<T, Sum<T>>) {
    backend.winograd2 = kWinograd<T, 2>;
  }
  if constexpr (std::is_same_v<T, float>) {
    backend.activate = activate_rows;
    backend.winograd4 = kWinograd<T, 4>;
  }
  return backend;
}

template <class T>
constexpr Backend kBackend = float_backend<T>();

}  // namespace

void offer_floats(const Abilities& /*has*/, Backends& table) {
  table.float32 = &kBackend<float>;
  table.float64 = &kBackend<double>;
  table.bfloat16 = &kBackend<BFloat16>;
  table.float16 = &kBackend<Half>;
  table.dot_int8_columns = dot_columns<int8_t>;
}

}  // namespace slim::cpu::SLIM_ISA
