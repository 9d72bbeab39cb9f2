// A model that any thread may call with any tensors.
#pragma once

#include "runner/admission.h"
#include "runner/container.h"

namespace slim::runner {

class Model {
 public:
  explicit Model(const ModelSource& source);

  const Manifest& manifest() const { return manifest_; }
  Device device() const { return device_; }
  // An output that is None is undefined. No output shares storage with an input or a weight.
  std::vector<SlimTensor> run(std::span<const SlimTensor> inputs);
  std::vector<std::string> weight_names();
  // A copy, on the weight's device.
  SlimTensor read_weight(std::string_view name);
  // Copies the tensors. It waits for running calls, and changes all the weights or none.
  void update_weights(std::span<const NamedTensor> weights);
  // Waits for running calls, then frees everything. Later calls fail.
  void close();

 private:
  Container& open_container();

  Manifest manifest_;
  Device device_;
  Admission admission_;
  std::optional<Container> container_;
};

}  // namespace slim::runner
