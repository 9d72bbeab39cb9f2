// The switches of the CUDA backend. They hold for all threads.
#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "slimtensor/cuda.h"

namespace slim::cuda {

// Each has a plain path behind it. All are on at first, but those that SLIMTENSOR_CUDA_PLAIN lists between commas.
enum class FastPath : uint8_t { CublasLt, SplitKeys, PackQueries, SkipMasked, VectorDepthwise, ThreeTf32, SplitSums };
inline constexpr std::array kFastPathNames{"cublaslt",         "split_keys", "pack_queries", "skip_masked",
                                           "vector_depthwise", "three_tf32", "split_sums"};

bool enabled(FastPath path);
void set_fast_path(std::string_view name, bool on);

// Whether float32 factors may be rounded to TF32.
constinit inline std::atomic<bool> tf32_products{false}, tf32_convolutions{false};

// The count of multiprocessors for which operators choose their tiles and splits.
int64_t multiprocessors(int index);
constinit inline std::atomic<int> assumed_multiprocessors{0};  // 0: the GPU's own

// False if SLIMTENSOR_CUDA_CACHE is 0.
bool caches_memory();

constinit inline std::atomic<const SlimCudaNeighbours*> neighbours{nullptr};

}  // namespace slim::cuda
