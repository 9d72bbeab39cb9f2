// A model's weights: where their memory comes from, and how it is written.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/packed.h"
#include "runner/file.h"
#include "runner/hooks/weight_loader.h"

namespace slim::runner {

struct NamedTensor {
  std::string name;
  SlimTensor tensor;
  SlimTensor initial = {};  // if it is defined: the same values on the host, which nothing will change
};

// Its memory stays the same for life, so that all who share it see each change.
struct Weight {
  std::string name;           // in the library
  std::string original_name;  // in the exported module
  bool parameter = false;
  bool written = false;      // a call may change it, so it is state
  bool file_backed = false;  // it lies in a mapped file
  int64_t stored_at = -1;    // its offset in the library or the blob, if it is there
  SlimTensor tensor;
  SlimTensor initial;  // of state: on the host, in the same layout; undefined if it is all zeros
  // Of state, and shared with all who share that: whether a call that failed may have changed it in part.
  std::shared_ptr<std::atomic<bool>> damaged;
};

// A tensor for a weight that a container found in `source`: in place where it can be, else a copy on its device.
void take_stored(Weight& weight, const StoredWeight& stored, const StorageRef& source, Precision precision);
// Reads a weight that the caller gave in place, if it lies in a watched file as the model wants it, which is as `like`.
// Gives the watch, or null if it did not.
std::shared_ptr<FileWatch> take_mapped(Weight& weight, const SlimTensor& given, const SlimTensor& like,
                                       Precision precision);
// For one that the caller gave otherwise, which is shared unless it is read-only.
void take_given(Weight& weight, const NamedTensor& given, Device device, Precision precision);
// Notes the present values of a weight that is state as its initial ones.
void keep_initial(Weight& weight);

// Moves the state among these weights to copies. What shared memory before shares it again.
void copy_state(std::span<std::vector<Weight>> models);

// New values for a weight, checked and already in its layout and on its device, so that writing them cannot fail.
struct Update {
  SlimTensor target;
  SlimTensor values;  // undefined for zeros

  Update(const Weight& weight, const SlimTensor& given);
  void write() const;
};

// Tells in logarithmic time whether a tensor overlaps any of many.
class Extents {
 public:
  explicit Extents(std::span<const SlimTensor> tensors);
  bool overlap(const SlimTensor& tensor) const;

 private:
  // Sorted starts, each with the furthest end so far. Host and GPU addresses never coincide.
  std::vector<std::pair<const std::byte*, const std::byte*>> spans_;
};

// As "'a', 'b' and 3 more", or "none".
std::string some_of(const std::vector<std::string>& names);

}  // namespace slim::runner
