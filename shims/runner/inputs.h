// Checks a call's inputs against the manifest, since compiled code trusts them blindly, and converts those it can.
#pragma once

#include "runner/manifest/manifest.h"

namespace slim::runner {

// Whether the two have the same sizes, and the same values once both are in `dtype`.
bool same_values(const SlimTensor& a, const SlimTensor& b, DType dtype);

// A size that is smaller than its package vouches for.
struct Untried {
  int64_t input, size;
  int64_t times;  // by which it is too small, rounded up
  auto operator<=>(const Untried&) const = default;
};

class CheckedInputs {
 public:
  // Throws an Input error that names the input, what was expected and what came. `given` must outlive this.
  // With no device, each input stays on its own.
  CheckedInputs(const Manifest& manifest, std::optional<Device> device, std::span<const SlimTensor> given);

  // What to give the model: the caller's own tensors, or copies in the layout that the model expects.
  std::span<const SlimTensor> tensors() const { return replaced_.empty() ? given_ : replaced_; }
  const Manifest& manifest() const { return manifest_; }
  std::span<const int64_t> symbols() const { return symbols_; }
  // Whether a dynamic size is 0.
  bool has_empty_size() const { return has_empty_size_; }
  const std::vector<Untried>& untried() const { return untried_; }
  // Throws unless a change to each input that the model is known to write can reach the caller.
  void require_writable() const;
  // After a run, passes its changes to the copies on to the caller's tensors.
  void write_back() const;

 private:
  // A copy that the model may write.
  struct Copy {
    size_t index;
    SlimTensor before;  // its values before the run; undefined if it is known to be written, and can be
  };
  [[noreturn]] void refuse(size_t index, const std::string& condition, const std::string& advice = "") const;
  std::string name_of(size_t index) const;
  std::string values_in(const Expression& expression) const;
  bool can_write(size_t index) const;
  void doubt_layout(size_t index, const Dims& strides) const;
  void check_kind(size_t index) const;
  void check_sizes(size_t index);
  void prepare(size_t index, Device device);
  SlimTensor copy_input(size_t index, const Dims& strides, Device device) const;

  const Manifest& manifest_;
  std::span<const SlimTensor> given_;
  std::vector<int64_t> symbols_;
  std::vector<SlimTensor> replaced_;  // all the inputs, if any is not the caller's own
  std::vector<Copy> copies_;
  bool has_empty_size_ = false;
  std::vector<Untried> untried_;
};

}  // namespace slim::runner
