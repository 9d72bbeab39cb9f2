// Copies of a weight in the layout that a kernel reads fastest, made on first use and then kept.
//
// Compiled kernels write through raw pointers, so no shim sees a buffer change. Copies are therefore
// kept only for storage that the runner has shown is never written, by giving it a PackedCopies.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "core/mutex.h"
#include "core/tensor.h"

namespace slim {

// How the weight of a matrix product is held.
enum class Precision : uint8_t { Exported, BFloat16, Int8, Int4 };

// Thread-safe, but not for use inside a parallel region. A `format` is numbers by which a kernel tells its layouts
// apart from all others.
class PackedCopies {
 public:
  using Fill = std::function<void(std::byte* packed)>;

  // `file_backed`: the weight's pages are clean pages of a mapped file, which the system can read
  // again. They are then given back once packed, so that the weight is held in memory once.
  explicit PackedCopies(bool file_backed, Precision precision = Precision::Exported, std::string name = {})
      : file_backed_(file_backed), precision_(precision), name_(std::move(name)) {}

  // The copy of the view `weight`. If there is none, `fill` writes nbytes, aligned to 64, on the weight's device.
  // They are kept if there is room. With `constant`, the copy keeps packed copies of its own.
  StorageRef get(const SlimTensor& weight, IntSpan format, size_t nbytes, const Fill& fill, bool constant = false);
  // A blocked tensor that stands for the contiguous or channels-last float32 `weight`, with each slice of its first
  // dimension multiplied by one of `scales`. It is the same one, with the same copies, while the scales are equal.
  // It reads the weight's memory, and does not keep that alive.
  SlimTensor scaled(const SlimTensor& weight, const SlimTensor& scales);
  // Keeps one that was made earlier. `alone`: the weight's own memory has no values, until it is written.
  void adopt(const SlimTensor& weight, IntSpan format, StorageRef packed, bool alone);
  bool alone() const { return alone_; }
  // Null if there is none.
  StorageRef find(const SlimTensor& weight, IntSpan format);
  // For a kernel that can do without a copy: whether one would be kept, and is likely to be used again.
  // `cheap`: making it costs little beside this use.
  bool repays(const SlimTensor& weight, size_t nbytes, bool cheap);
  // For a kernel that is about to read the view itself. Unless it is small, its copies go, and are not made again
  // while that goes on, so that the weight is held once.
  void read_in_place(const SlimTensor& weight);
  // For when the weight has been written, while no kernel is using it. Its pages are then no longer the file's.
  void forget();
  // For when scales may have changed.
  void forget_scaled();

  bool file_backed() const { return file_backed_; }
  // Stands for the weight's present values, and for no other weight's.
  int64_t version() const { return version_; }
  Precision precision() const { return precision_; }
  // Of the weight, for profiles.
  const std::string& name() const { return name_; }

 private:
  struct Entry {
    Dims format, sizes, strides;
    int64_t offset;
    DType dtype;
    StorageRef packed;

    bool views(const SlimTensor& weight) const;
  };
  // These two need the lock.
  StorageRef kept(const SlimTensor& weight, IntSpan format) const;
  bool has_room(const SlimTensor& weight, size_t nbytes) const;

  static int64_t next_version();

  std::atomic<bool> file_backed_;
  std::atomic<int64_t> version_{next_version()};
  Precision precision_;
  std::string name_;
  bool alone_ = false;
  Mutex mutex_;
  int uses_to_wait_ = 1;  // so that a process that makes one call packs and holds nothing
  std::vector<Entry> entries_;
  std::vector<SlimTensor> scaled_;  // oldest first
};

// A view of `tensor` that keeps packed copies, on the caller's promise that nothing writes it.
SlimTensor as_constant(const SlimTensor& tensor, Precision precision = Precision::Exported, std::string name = {});

// Whether copies_of() may be called for this tensor.
inline bool is_constant(const SlimTensor& tensor) { return tensor.storage()->packed_copies() != nullptr; }

inline PackedCopies& copies_of(const SlimTensor& weight) { return *weight.storage()->packed_copies(); }

// As copy_as(), but made only once if `weight` is constant.
SlimTensor kept_copy(const SlimTensor& weight, IntSpan dense_strides, DType dtype);

}  // namespace slim
