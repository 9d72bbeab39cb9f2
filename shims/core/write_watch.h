// Tells whether a tensor may have been written, so that what was worked out from it can be used again.
#pragma once

#include "core/tensor.h"

namespace slim {

// It sees what this thread's operators write, and is told whenever generated code is about to run.
class WriteWatch {
 public:
  WriteWatch() : outer_(std::exchange(current_, this)) {}
  ~WriteWatch() { current_ = outer_; }
  WriteWatch(const WriteWatch&) = delete;
  WriteWatch& operator=(const WriteWatch&) = delete;

  // In place of the last one. It keeps the memory from being handed out again.
  void watch(const SlimTensor& tensor) { watched_ = tensor; }
  bool is_unchanged(const SlimTensor& tensor) const {
    return watched_.defined() && watched_.bytes() == tensor.bytes() && watched_.dtype() == tensor.dtype() &&
           watched_.sizes() == tensor.sizes() && watched_.strides() == tensor.strides();
  }

  // Null stands for any memory.
  static void note_write(const SlimTensor* tensor) {
    for (WriteWatch* each = current_; each != nullptr; each = each->outer_) {
      if (each->watched_.defined() && (tensor == nullptr || may_overlap(each->watched_, *tensor))) {
        each->watched_ = {};
      }
    }
  }

 private:
  static constinit inline thread_local WriteWatch* current_ = nullptr;
  WriteWatch* outer_;
  SlimTensor watched_;
};

}  // namespace slim
