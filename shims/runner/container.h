// A loaded library with its container and weights. Not thread-safe: Model decides who may call it.
#pragma once

#include <optional>

#include "runner/library.h"
#include "runner/manifest.h"
#include "runner/weight_loader.h"

namespace slim::runner {

struct ModelSource {
  FileRange library;
  std::string_view manifest;
  int instances = 1;
};

class Container {
 public:
  Container(const ModelSource& source, const Manifest& manifest, Device device);

  // Takes the input handles whose slots it clears, and fills the slots of the outputs that are not None.
  void run(std::span<AtenTensorHandle> inputs, std::span<AtenTensorHandle> outputs);

 private:
  struct NamedWeight : Weight {
    std::string name, original_name;
    bool written = false;
  };
  struct Destroy {
    const ContainerApi* api;
    void operator()(ContainerApi::Container container) const { api->destroy(container); }
  };

  size_t count(int32_t (*counter)(ContainerApi::Container, size_t*)) const;
  template <class T>
  T property(ContainerApi::Property<T>* getter, size_t index) const;
  void check_counts(const Manifest& manifest) const;
  void name_weights(const Manifest& manifest, std::vector<Weight> loaded);
  void check_stateless() const;

  int instances_;
  std::optional<Library> library_;
  std::vector<NamedWeight> weights_;
  std::optional<FileWatch> file_;  // present if weights are read from it in place
  std::unique_ptr<std::remove_pointer_t<ContainerApi::Container>, Destroy> handle_;
};

}  // namespace slim::runner
