#include "cuda/ops/blas_lt.h"

#include <bit>
#include <map>
#include <mutex>

#include "core/copy.h"
#include "core/dynamic_library.h"
#include "core/views.h"
#include "cuda/libraries.h"
#include "cuda/ops/blas.h"
#include "cuda/options.h"

namespace slim::cuda {
namespace {

// The part of cuBLASLt's interface that is used, so that building needs none of its headers.
using Handle = struct cublasLtContext*;
using Object = void*;  // a description of a product or a matrix, or preferences
enum Attribute : int {
  kTransposeA = 3,
  kTransposeB = 4,
  kEpilogue = 7,
  kBias = 8,
  kScaleA = 17,
  kScaleB = 18,
  kScalingOfA = 31,
  kScalingOfB = 32
};
enum Preference : int { kWorkspaceBytes = 1, kReductions = 3, kAlignmentOfA = 5 };  // then of B, C and D
constexpr uint32_t kAddBias = 4;
constexpr uint32_t kReduceInComputeType = 2;
constexpr int32_t kVectorsOfScales = 3;
constexpr int kNotSupported = 15;

using Algorithm = std::array<uint64_t, 8>;
struct Heuristic {
  Algorithm algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};
static_assert(sizeof(Heuristic) == 96);

struct CublasLt {
  int (*Create)(Handle*);
  int (*MatmulDescCreate)(Object*, int compute, cudaDataType scalars);
  int (*MatmulDescSetAttribute)(Object, int attribute, const void* value, size_t nbytes);
  int (*MatmulDescDestroy)(Object);
  int (*MatrixLayoutCreate)(Object*, cudaDataType, uint64_t rows, uint64_t columns, int64_t leading);
  int (*MatrixLayoutDestroy)(Object);
  int (*MatmulPreferenceCreate)(Object*);
  int (*MatmulPreferenceSetAttribute)(Object, int attribute, const void* value, size_t nbytes);
  int (*MatmulPreferenceDestroy)(Object);
  int (*MatmulAlgoGetHeuristic)(Handle, Object product, Object a, Object b, Object c, Object d, Object preferences,
                                int wanted, Heuristic*, int* found);
  int (*Matmul)(Handle, Object product, const void* alpha, const void* a, Object, const void* b, Object,
                const void* beta, const void* c, Object, void* d, Object, const Algorithm*, void* workspace,
                size_t workspace_bytes, cudaStream_t);
};

std::optional<CublasLt> open_cublas_lt() {
  std::string problem;
  void* library = open_library("cublasLt", {"libcublasLt.so.13", "libcublasLt.so.12"}, problem);
  CublasLt functions{};
#define SLIM_BIND(name) try_bind_symbol(library, "cublasLt" #name, functions.name)
  const bool whole = library != nullptr && SLIM_BIND(Create) && SLIM_BIND(MatmulDescCreate) &&
                     SLIM_BIND(MatmulDescSetAttribute) && SLIM_BIND(MatmulDescDestroy) &&
                     SLIM_BIND(MatrixLayoutCreate) && SLIM_BIND(MatrixLayoutDestroy) &&
                     SLIM_BIND(MatmulPreferenceCreate) && SLIM_BIND(MatmulPreferenceSetAttribute) &&
                     SLIM_BIND(MatmulPreferenceDestroy) && SLIM_BIND(MatmulAlgoGetHeuristic) && SLIM_BIND(Matmul);
#undef SLIM_BIND
  return whole ? std::optional(functions) : std::nullopt;
}

// The device is current. A handle has no state that calls change, so all threads share it.
Handle handle_of(const CublasLt& library, int device) {
  static constinit std::mutex mutex;
  static constinit std::array<Handle, kMaxDevices> handles{};
  const std::scoped_lock lock(mutex);
  if (handles[device] == nullptr) {
    check_cublas(library.Create(&handles[device]), "starting cuBLASLt");
  }
  return handles[device];
}

using Owned = std::unique_ptr<void, int (*)(Object)>;
constexpr const char* kDescribing = "describing a product";

template <class... Parameters, class... Arguments>
Owned make(int (*create)(Object*, Parameters...), int (*destroy)(Object), Arguments... arguments) {
  Object object = nullptr;
  check_cublas(create(&object, arguments...), kDescribing);
  return {object, destroy};
}

uint32_t alignment_of(const void* address) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | 256);
}

// The product of the transposes, since the library's matrices are column-major and its bias is a column.
class Call {
 public:
  Call(const CublasLt& library, const LtProduct& product, const Factor& a, const Factor& b, const SlimTensor& out)
      : library_(library),
        product_(product),
        matrices_{&a.stored, &b.stored, &out, &out},
        transposed_{a.transposed, b.transposed} {
    set(kTransposeA, a.transposed);
    set(kTransposeB, b.transposed);
    if (product.bias != nullptr) {
      set(kEpilogue, kAddBias);
      set(kBias, product.bias);
    }
    if (product.a_scale != nullptr) {
      set(kScaleA, product.b_scale);
      set(kScaleB, product.a_scale);
    }
  }

  bool run(const Operation& operation) const {
    // Libraries before 12.9 have no such attribute.
    const auto set_vectors = [&](Attribute attribute) {
      return library_.MatmulDescSetAttribute(description_.get(), attribute, &kVectorsOfScales, sizeof(int32_t)) == 0;
    };
    if (product_.scales_are_vectors && !(set_vectors(kScalingOfA) && set_vectors(kScalingOfB))) {
      return false;
    }
    const std::optional<Heuristic> chosen = remembered_choice();
    if (!chosen) {
      return false;
    }
    const SlimTensor workspace = empty({static_cast<int64_t>(chosen->workspace_bytes)}, DType::UInt8, device_);
    const GemmScalar alpha(product_.alpha, compute_);
    const GemmScalar beta(0, compute_);
    void* const out = product_.out.bytes();
    const int status =
        library_.Matmul(handle_, description_.get(), &alpha, matrices_[0]->bytes(), a_.get(), matrices_[1]->bytes(),
                        b_.get(), &beta, out, out_.get(), out, out_.get(), &chosen->algorithm, workspace.bytes(),
                        chosen->workspace_bytes, operation.stream().handle);
    if (status != kNotSupported) {
      check_cublas(status, "multiplying matrices");
    }
    return status == 0;
  }

 private:
  template <class T>
  void set(Attribute attribute, T value) const {
    check_cublas(library_.MatmulDescSetAttribute(description_.get(), attribute, &value, sizeof(T)), kDescribing);
  }

  Owned layout(const SlimTensor& matrix) const {
    return make(library_.MatrixLayoutCreate, library_.MatrixLayoutDestroy, cuda_type(matrix.dtype()), matrix.size(1),
                matrix.size(2), column_distance(matrix));
  }

  std::optional<Heuristic> choice() const {
    const Owned preferences = make(library_.MatmulPreferenceCreate, library_.MatmulPreferenceDestroy);
    const auto prefer = [&](int attribute, auto value) {
      check_cublas(library_.MatmulPreferenceSetAttribute(preferences.get(), attribute, &value, sizeof(value)),
                   kDescribing);
    };
    prefer(kWorkspaceBytes, workspace_bytes(device_));
    prefer(kReductions, kReduceInComputeType);
    for (int i = 0; i < 4; ++i) {
      prefer(kAlignmentOfA + i, alignment_of(matrices_[i]->bytes()));
    }
    Heuristic best{};
    int found = 0;
    const int status = library_.MatmulAlgoGetHeuristic(handle_, description_.get(), a_.get(), b_.get(), out_.get(),
                                                       out_.get(), preferences.get(), 1, &best, &found);
    return status == 0 && found > 0 && best.status == 0 ? std::optional(best) : std::nullopt;
  }

  // Asking takes longer than a small product does. The key has all that the answer can depend on.
  std::optional<Heuristic> remembered_choice() const {
    constexpr size_t kMostChoices = 1024;
    using Key = std::array<int64_t, 24>;
    thread_local std::map<Key, std::optional<Heuristic>> choices;
    const auto use = [](const void* pointer) { return pointer != nullptr ? alignment_of(pointer) : 0; };
    Key key{device_.index,
            compute_capability(device_.index),
            compute_,
            transposed_[0],
            transposed_[1],
            use(product_.bias),
            use(product_.a_scale),
            use(product_.b_scale),
            product_.scales_are_vectors};
    for (int i = 0; i < 3; ++i) {
      const SlimTensor& matrix = *matrices_[i];
      std::ranges::copy(std::array<int64_t, 5>{static_cast<int64_t>(matrix.dtype()), matrix.size(1), matrix.size(2),
                                               column_distance(matrix), use(matrix.bytes())},
                        key.end() - 5 * (i + 1));
    }
    if (const auto found = choices.find(key); found != choices.end()) {
      return found->second;
    }
    if (choices.size() == kMostChoices) {
      choices.clear();
    }
    return choices[key] = choice();
  }

  const CublasLt& library_;
  const LtProduct& product_;
  std::array<const SlimTensor*, 4> matrices_;  // A, B, C and D
  std::array<int, 2> transposed_;
  Device device_ = product_.out.device();
  Handle handle_ = handle_of(library_, device_.index);
  int compute_ = compute_type(product_.a.dtype(), tf32_products.load());
  Owned description_ =
      make(library_.MatmulDescCreate, library_.MatmulDescDestroy, compute_, GemmScalar::type(compute_));
  Owned a_ = layout(*matrices_[0]), b_ = layout(*matrices_[1]), out_ = layout(*matrices_[2]);
};

bool is_known_type(DType dtype, Device device) {
  const bool fp8 = dtype == DType::Float8E4M3Fn || dtype == DType::Float8E5M2;
  return item_size(dtype) > 1 || dtype == DType::Int8 || (fp8 && compute_capability(device.index) >= 89);
}

}  // namespace

bool try_cublas_lt(const Operation& operation, const LtProduct& product) {
  const SlimTensor out = unsqueeze(transpose(product.out, 0, 1), 0);
  const auto [least, most] = std::minmax({out.size(1), out.size(2), product.a.size(1)});
  if (!enabled(FastPath::CublasLt) || least == 0 || most > INT32_MAX || column_distance(out) == 0 ||
      !is_known_type(product.a.dtype(), out.device()) || !is_known_type(product.b.dtype(), out.device())) {
    return false;
  }
  static const std::optional<CublasLt> library = open_cublas_lt();
  if (!library) {
    return false;
  }
  // The kernels for 8 bits read both factors along the sum.
  const auto along_sum = [](const SlimTensor& rows) {
    return rows.item_size() > 1 || rows.stride(1) == 1 ? rows : contiguous(rows);
  };
  const Factor a = Factor::of(unsqueeze(along_sum(transpose(product.b, 0, 1)), 0));
  const Factor b = Factor::of(unsqueeze(transpose(along_sum(product.a), 0, 1), 0));
  return Call(*library, product, a, b, out).run(operation);
}

}  // namespace slim::cuda
