// A model that any thread may call with any tensors. loading.h makes one, and sharing.h clones and updates it.
#pragma once

#include "runner/admission.h"
#include "runner/container.h"

namespace slim::runner {

class Model : public std::enable_shared_from_this<Model> {
 public:
  Model(const ModelSource& source, Manifest manifest);
  // A clone on these weights. The caller holds a ticket of the original.
  Model(Model& original, std::vector<Weight> weights);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Manifest& manifest() const { return *manifest_; }
  Device device() const { return device_; }
  // An output that is None is undefined. No output shares storage with an input or a weight.
  std::vector<SlimTensor> run(std::span<const SlimTensor> inputs);
  // With every name of a tied weight that is known.
  std::vector<std::string> weight_names();
  // A copy, on the weight's device.
  SlimTensor read_weight(std::string_view name);
  // Makes the present state the one to which a reset returns.
  void keep_state();
  // Waits for running calls, then frees everything. Later calls fail.
  void close();

  Admission& admission() { return admission_; }
  // Each state that it has, alone or with other models, is used by one call at a time. Sorted; set once, at its load.
  std::vector<std::shared_ptr<Admission>> turns;
  // For whoever holds a ticket. Throws if it is closed.
  Container& container();
  // The same. Throws an Input error for a name that no weight has.
  const Weight& weight(std::string_view name);

 private:
  std::vector<std::string> names();

  std::shared_ptr<const Manifest> manifest_;
  Device device_;
  Admission admission_;
  std::optional<Container> container_;
};

// Takes a model that is closing out of those that others may share with.
void forget_model(Model& model) noexcept;

// Puts the model's name before the message of whatever `action` throws.
template <class Action>
void naming(const char* before, const std::string& name, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    fail(error.kind(), before, name, ": ", error.what());
  }
}

}  // namespace slim::runner
