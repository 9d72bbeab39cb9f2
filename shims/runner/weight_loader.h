// Takes a model's weights while its container loads them, so that they are held once.
//
// The container copies each weight from its source into one block and then asks for a tensor over the copy. The
// model's memcpy is ours, so the copy can be left out and the tensor made over the mapped file instead.
#pragma once

#include <atomic>
#include <vector>

#include "core/tensor.h"

namespace slim::runner {

struct Weight {
  SlimTensor tensor;         // undefined while the weight is missing
  bool file_backed = false;  // its bytes are clean pages of a mapped file
};

class WeightLoader {
 public:
  // `source` is the mapping from which the container will copy.
  explicit WeightLoader(StorageRef source);
  ~WeightLoader() { active_.fetch_sub(1, std::memory_order_relaxed); }
  WeightLoader(const WeightLoader&) = delete;
  WeightLoader& operator=(const WeightLoader&) = delete;

  // These stand in for the model's memcpy and mmap. A model maps weights that are appended to its library.
  static void* copy_memory(void* to, const void* from, size_t nbytes) noexcept;
  static void* map_memory(void* address, size_t nbytes, int protection, int flags, int fd, off_t offset) noexcept;

  // The tensor to give the container in place of `asked`, which lies over its copy.
  SlimTensor claim(const SlimTensor& asked);
  // The weights in the order of loading.
  std::vector<Weight> finish();

 private:
  struct Copy {
    void* to = nullptr;
    const std::byte* from = nullptr;
    size_t nbytes = 0;
  };
  void complete_copy() noexcept;

  static constinit std::atomic<int> active_;  // spares every later memcpy the look-up of its thread's Call
  StorageRef source_;
  Copy deferred_;
  std::vector<Weight> weights_;
};

}  // namespace slim::runner
