// What the options of a load mean. Models that are loaded together are given the same options, and each option must
// take effect in one of them.
#pragma once

#include "runner/model.h"

namespace slim::runner {

// Their manifests, with the bounds that were given. Throws for the options that the manifests alone rule out.
std::vector<Manifest> manifests_for(std::span<const ModelSource> sources);

// Has `source` share what it can with a model: the tensors of their folder, or else the weights that are the same.
void share_with(Model& other, ModelSource& source);

// With `share`, each shares with those before it. On a failure none stays loaded.
std::vector<std::shared_ptr<Model>> load_models(std::span<ModelSource> sources, bool share);

}  // namespace slim::runner
