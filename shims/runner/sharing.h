// What models that share weights do together. Who shares with whom is told by the weights' addresses, so it does not
// matter how they came to: by cloning, from one file, or from tensors that the caller gave to several.
#pragma once

#include "runner/model.h"

namespace slim::runner {

// Makes a new model known to the others.
void enrol(Model& model);

// Gives a new weight the packed copies of one that another model has in the same memory.
void adopt_packed_copies(Weight& weight);

// Clones on the same weights, each with a copy of the present state. State that the models share, their clones share.
std::vector<std::shared_ptr<Model>> clone_models(std::span<Model* const> models);

// These wait for the running calls of every model that shares one of the weights, and change all or none.
// Each name must be that of a weight of at least one of the models.
void update_weights(std::span<Model* const> models, std::span<const NamedTensor> given);
void reset_state(std::span<Model* const> models);

}  // namespace slim::runner
