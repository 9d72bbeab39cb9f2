// A model's compiled library, loaded from an edited copy in memory.
#pragma once

#include <map>

#include "runner/file.h"
#include "runner/loader/imports.h"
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
  int32_t (*fold_weights)(Container, bool inactive, void* stream, void* proxy);
  // Its map is a std::unordered_map<std::string, AtenTensorHandle>, which is borrowed with its handles.
  int32_t (*bind_weights)(Container, void* map, bool inactive, bool all);
  // These two are null before torch 2.10.
  int32_t (*blob_size)(Container, uint64_t*);
  int32_t (*load_blob)(Container, const void* blob);
};

// Opens a copy of an edited library that `file` maps, without the segment `left_out`. That runs its constructors.
void* open_copy(ElfImage& image, const Storage& file, std::span<const std::byte> left_out);

class Library {
 public:
  // `file` is a private mapping of the library, and is edited. Embedded weights are left in it, and not copied.
  Library(const Storage& file, Device device, const Providers& providers);
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  // Checks an image and binds its imports, which runs none of its code. Returns what take_kernel_sample() does.
  static std::string prepare(ElfImage& image, Device device, const Providers& providers);

  const ContainerApi& api() const { return api_; }
  // A copy of one of its embedded images of GPU kernels, with whatever follows it; empty if it has none.
  std::string take_kernel_sample() { return std::move(kernel_sample_); }
  // Where a kernel's machine code is, or for "" all of it; empty if that is not known.
  std::span<const std::byte> code_of(std::string_view kernel) const;

 private:
  void bind_api();
  void unload() noexcept;

  std::string kernel_sample_;
  std::map<std::string, std::pair<uint64_t, uint64_t>, std::less<>> kernels_;  // the address and size of each
  void* handle_ = nullptr;
  ContainerApi api_{};
  std::optional<FaultRange> divisions_;
};

}  // namespace slim::runner
