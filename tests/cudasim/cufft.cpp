// libcufft: batches of dense complex transforms in one dimension, by the defining sum.
#include <cufft.h>

#include <complex>
#include <numbers>

#include "fault.h"
#include "state.h"

using namespace cudasim;

namespace {

constexpr size_t kWorkspaceBytes = 512;

struct Plan {
  int device = 0;
  long long length = 0, batch = 0;
  cufftType type{};
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  bool allocates = true;
  std::shared_ptr<bool> is_destroyed = std::make_shared<bool>(false);
};

// Used only under the state's lock.
auto& plans = *new std::map<cufftHandle, Plan>();

// Faults of the layers below have CUDA's codes.
cufftResult result_of(int code) {
  return code > CUFFT_NOT_SUPPORTED ? CUFFT_EXEC_FAILED : static_cast<cufftResult>(code);
}

template <class Body>
cufftResult with_plan(const char* name, cufftHandle handle, const Body& body) {
  return result_of(enter(name, [&](State& s) {
    require(plans.contains(handle), "there is no such plan", CUFFT_INVALID_PLAN);
    body(s, plans[handle]);
  }));
}

template <class T>
void submit(State& s, const Plan& plan, cufftType type, const void* input, void* out, int sign) {
  Stream& stream = s.stream(plan.stream);
  require(plan.type == type && (sign == CUFFT_FORWARD || sign == CUFFT_INVERSE), "the plan or the direction is another",
          CUFFT_INVALID_VALUE);
  require(s.context() == plan.device && stream.device == plan.device,
          "the plan, its stream and the current device do not agree", CUFFT_EXEC_FAILED);
  const auto run = [&memory = s.memory, plan, input, out, sign] {
    require(!*plan.is_destroyed, "a transform runs after its plan was destroyed", CUDA_ERROR_ILLEGAL_ADDRESS);
    const auto reach = [&](const void* address, size_t size) {
      return memory.bytes(reinterpret_cast<uint64_t>(address), size, plan.device, cudaErrorIllegalAddress);
    };
    if (!plan.allocates) {
      std::fill_n(reach(plan.workspace, kWorkspaceBytes), kWorkspaceBytes, std::byte{kPoison});
    }
    const size_t size = plan.batch * plan.length * sizeof(std::complex<T>);
    const auto* from = reinterpret_cast<const std::complex<T>*>(reach(input, size));
    auto* to = reinterpret_cast<std::complex<T>*>(reach(out, size));
    for (long long line = 0; line < plan.batch; ++line, from += plan.length, to += plan.length) {
      const std::vector<std::complex<double>> points(from, from + plan.length);
      for (long long k = 0; k < plan.length; ++k) {
        std::complex<double> sum;
        for (long long i = 0; i < plan.length; ++i) {
          sum += points[i] * std::polar(1.0, sign * 2 * std::numbers::pi * (i * k % plan.length) / plan.length);
        }
        to[k] = std::complex<T>(sum);
      }
    }
  };
  s.enqueue(stream, {run, {}});
}

}  // namespace

cufftResult cufftCreate(cufftHandle* handle) {
  return result_of(enter(__func__, [&](State& s) {
    s.is_initialized = true;
    *handle = plans.empty() ? 1 : plans.rbegin()->first + 1;
    plans[*handle].device = s.context();
  }));
}

cufftResult cufftDestroy(cufftHandle handle) {
  return with_plan(__func__, handle, [&](State&, Plan& plan) {
    *plan.is_destroyed = true;
    plans.erase(handle);
  });
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int on) {
  return with_plan(__func__, handle, [&](State&, Plan& plan) { plan.allocates = on != 0; });
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  return with_plan(__func__, handle, [&](State&, Plan& plan) { plan.stream = stream; });
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* workspace) {
  return with_plan(__func__, handle, [&](State&, Plan& plan) { plan.workspace = workspace; });
}

cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* sizes, long long* input_sizes, long long,
                                long long, long long* out_sizes, long long, long long, cufftType type, long long batch,
                                size_t* workspace_bytes) {
  return with_plan(__func__, handle, [&](State&, Plan& plan) {
    require(rank == 1 && input_sizes == nullptr && out_sizes == nullptr, "only dense lines are simulated",
            CUFFT_NOT_SUPPORTED);
    require(sizes[0] > 0 && batch > 0, "the length or the batch is not positive", CUFFT_INVALID_SIZE);
    plan.length = sizes[0];
    plan.batch = batch;
    plan.type = type;
    *workspace_bytes = kWorkspaceBytes;
  });
}

cufftResult cufftExecC2C(cufftHandle handle, cufftComplex* input, cufftComplex* out, int sign) {
  return with_plan(__func__, handle,
                   [&](State& s, Plan& plan) { submit<float>(s, plan, CUFFT_C2C, input, out, sign); });
}

cufftResult cufftExecZ2Z(cufftHandle handle, cufftDoubleComplex* input, cufftDoubleComplex* out, int sign) {
  return with_plan(__func__, handle,
                   [&](State& s, Plan& plan) { submit<double>(s, plan, CUFFT_Z2Z, input, out, sign); });
}
