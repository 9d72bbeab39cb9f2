// A model's compiled library, loaded from an edited copy in memory.
#pragma once

#include "runner/file.h"
#include "slimtensor/types.h"

namespace slim::runner {

// The library's entry points that the runner uses. Each returns 0 on success.
struct ContainerApi {
  using Container = struct ContainerOpaque*;
  using Run = int32_t(Container, AtenTensorHandle* inputs, size_t, AtenTensorHandle* outputs, size_t, void* stream,
                      void* proxy);
  template <class T>
  using Property = int32_t(Container, size_t index, T* result);

  int32_t (*create)(Container*, size_t instances, const char* device, const char* cubin_folder);
  int32_t (*destroy)(Container);
  Run *run, *run_alone;
  int32_t (*count_inputs)(Container, size_t*);
  int32_t (*count_outputs)(Container, size_t*);
  int32_t (*count_weights)(Container, size_t*);
  Property<const char*>*weight_name, *weight_original_name;
  Property<int32_t>* weight_type;
  Property<bool>* weight_is_folded;
};

class Library {
 public:
  // `file` is a private mapping of the library, and is edited. Embedded weights are left in it, and not copied.
  explicit Library(const Storage& file);
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  const ContainerApi& api() const { return api_; }

 private:
  void bind_api();
  void unload() noexcept;

  Descriptor copy_;
  std::string path_;
  void* handle_ = nullptr;
  ContainerApi api_{};
};

}  // namespace slim::runner
