// Transforms through cuFFT.
#include <bit>
#include <list>
#include <mutex>

#include "core/copy.h"
#include "core/dynamic_library.h"
#include "core/pages.h"
#include "core/warning.h"
#include "cuda/libraries.h"
#include "cuda/operation.h"
#include "cuda/ops/ops.h"

namespace slim::cuda {
namespace {

// The part of cuFFT's interface that is used, so that building needs none of its headers.
struct Cufft {
  int (*Create)(int* plan);
  int (*Destroy)(int plan);
  int (*SetAutoAllocation)(int plan, int on);
  int (*MakePlanMany64)(int plan, int rank, int64_t* sizes, int64_t* input_sizes, int64_t input_stride,
                        int64_t input_distance, int64_t* out_sizes, int64_t out_stride, int64_t out_distance, int type,
                        int64_t batch, size_t* workspace_bytes);
  int (*SetStream)(int plan, cudaStream_t);
  int (*SetWorkArea)(int plan, void* workspace);
  int (*ExecC2C)(int plan, void* input, void* out, int sign);
  int (*ExecZ2Z)(int plan, void* input, void* out, int sign);
};
constexpr int kSingle = 0x29;
constexpr int kDouble = 0x69;
constexpr int kNoMemory = 2;

std::optional<Cufft> open_cufft() {
  std::string problem;
  void* library = open_library("cufft", {"libcufft.so.12", "libcufft.so.11"}, problem);
  Cufft functions{};
#define SLIM_BIND(name) try_bind_symbol(library, "cufft" #name, functions.name)
  const bool whole = library != nullptr && SLIM_BIND(Create) && SLIM_BIND(Destroy) && SLIM_BIND(SetAutoAllocation) &&
                     SLIM_BIND(MakePlanMany64) && SLIM_BIND(SetStream) && SLIM_BIND(SetWorkArea) &&
                     SLIM_BIND(ExecC2C) && SLIM_BIND(ExecZ2Z);
#undef SLIM_BIND
  return whole ? std::optional(functions) : std::nullopt;
}

void check_cufft(int status) {
  if (status != 0) {
    fail(status == kNoMemory ? ErrorKind::OutOfMemory : ErrorKind::Device, "cuFFT failed with status ", status);
  }
}

const std::optional<Cufft>& cufft() {
  static const std::optional<Cufft> library = open_cufft();
  return library;
}

// It lives as long as its tensor, which queued work and graphs hold as they hold an operand.
struct Plan {
  std::array<int64_t, 4> key;  // the device, the length, the batch and the type
  int handle = 0;
  size_t workspace_bytes = 0;
  SlimTensor life = {};
};

Plan make_plan(const Cufft& library, const std::array<int64_t, 4>& key) {
  struct Made {
    int (*destroy)(int);
    int device, handle;
  };
  auto [device, length, batch, type] = key;
  auto made = std::make_unique<Made>(Made{library.Destroy, static_cast<int>(device), 0});
  Plan plan{key};
  plan.life = from_blob(made.get(), {}, {}, 0, DType::UInt8, kCpu);
  check_cufft(library.Create(&made->handle));
  plan.handle = made->handle;
  const auto destroy = [](void* context) {
    const std::unique_ptr<Made> own(static_cast<Made*>(context));
    try {
      const DeviceGuard guard(own->device);
      const RelaxedCapture relaxed;
      own->destroy(own->handle);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is lost, and the plan with it
    }
  };
  plan.life.storage()->set_release(destroy, made.release());
  check_cufft(library.SetAutoAllocation(plan.handle, 0));
  check_cufft(library.MakePlanMany64(plan.handle, 1, &length, nullptr, 1, length, nullptr, 1, length,
                                     static_cast<int>(type), batch, &plan.workspace_bytes));
  return plan;
}

}  // namespace

int64_t fourier_batch(int64_t lines) {
  const auto step = std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(lines))) / 4, 1);
  return ceil_div(lines, step) * step;
}

bool fourier(const SlimTensor& lines, bool forward) {
  constexpr size_t kMostPlans = 64;
  const std::optional<Cufft>& library = cufft();
  if (!library) {
    static constinit std::atomic<bool> has_warned{false};
    if (!has_warned.exchange(true)) {
      warn("cuFFT is missing, so FFTs run on the CPU; install slimtensor with its extra [cu13]");
    }
    return false;
  }
  static constinit std::mutex mutex;
  static auto* const plans = new std::list<Plan>();  // the most recently used is first
  Operation operation({&lines});
  const int type = lines.dtype() == DType::Complex64 ? kSingle : kDouble;
  const std::array<int64_t, 4> key{operation.device().index, lines.size(1), lines.size(0), type};
  const std::scoped_lock lock(mutex);
  if (const auto found = std::ranges::find(*plans, key, &Plan::key); found != plans->end()) {
    plans->splice(plans->begin(), *plans, found);
  } else {
    plans->push_front(make_plan(*library, key));
  }
  if (plans->size() > kMostPlans) {
    operation.use(plans->back().life);  // so that it goes later, and not within a capture
    plans->pop_back();
  }
  const Plan& plan = plans->front();
  operation.use(plan.life);
  const auto bytes = std::max<int64_t>(static_cast<int64_t>(plan.workspace_bytes), 1);
  const SlimTensor workspace = empty({bytes}, DType::UInt8, operation.device());
  check_cufft(library->SetStream(plan.handle, operation.stream().handle));
  check_cufft(library->SetWorkArea(plan.handle, workspace.bytes()));
  const auto run = type == kSingle ? library->ExecC2C : library->ExecZ2Z;
  check_cufft(run(plan.handle, lines.bytes(), lines.bytes(), forward ? -1 : 1));
  return true;
}

}  // namespace slim::cuda
