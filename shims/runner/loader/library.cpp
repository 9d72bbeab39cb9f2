#include "runner/loader/library.h"

#include <link.h>

#include <cerrno>
#include <cfenv>

#include "core/dynamic_library.h"
#include "core/openmp.h"
#include "core/pages.h"
#include "runner/hooks/thread_exit.h"
#include "runner/loader/backports.h"

namespace slim::runner {
namespace {

Descriptor create_memory_file(size_t size) {
  constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, which Linux knows from 6.3
  int fd = memfd_create("slimtensor-model", MFD_CLOEXEC | kExecutable);
  if (fd < 0 && errno == EINVAL) {
    fd = memfd_create("slimtensor-model", MFD_CLOEXEC);
  }
  Descriptor file(fd);
  if (fd < 0 || ftruncate(fd, static_cast<off_t>(size)) != 0) {
    fail_system("cannot make an executable file in memory (memfd_create)");
  }
  return file;
}

void write_at(int fd, std::span<const std::byte> bytes, off_t offset) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(fd, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno != EINTR) {
      fail_system("cannot copy the library");
    }
    bytes = bytes.subspan(std::max<ssize_t>(written, 0));
    offset += std::max<ssize_t>(written, 0);
  }
}

// Points the library at its embedded weights where they lie in the file, and returns them. They have a segment of
// their own, after all code and data; a library that is laid out in another way is copied whole.
std::span<std::byte> leave_weights_in_file(ElfImage& image) {
  constexpr size_t kAppendedHeader = 16;  // stands for appended weights; a clone reads it after the file may be gone
  for (const ElfImage::Symbol& symbol : image.symbols()) {
    if (symbol.defined && symbol.name == "_binary_constants_bin_start") {
      const std::span<std::byte> weights = image.bytes_from(symbol);
      if (weights.size() <= kAppendedHeader) {
        break;
      }
      for (const std::span<std::byte> segment : image.segments()) {
        if (std::to_address(segment.end()) == std::to_address(weights.end()) && segment.size() - weights.size() < 128) {
          image.bind(symbol, weights.data());
          return segment;
        }
      }
    }
  }
  return {};
}

std::string embedded_kernel(const ElfImage& image) {
  for (const ElfImage::Symbol& symbol : image.symbols()) {
    if (symbol.defined && symbol.name.starts_with("__") && symbol.name.ends_with("_start")) {
      const std::span<std::byte> bytes = image.bytes_from(symbol);
      return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
    }
  }
  return {};
}

// The system's loader knows libraries by path, and descriptors' numbers come again. So each is spelled differently.
std::string unique_path(int fd) {
  static constinit std::atomic<uint64_t> count{0};
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = count.fetch_add(1); bits != 0; bits >>= 1) {
    path += (bits & 1) != 0 ? "./" : "/";
  }
  return concat(path, fd);
}

// Libraries built with fast math switch the thread to flushing subnormals as they load.
void* open_keeping_float_mode(const char* path) {
  fenv_t mode;
  fegetenv(&mode);
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  fesetenv(&mode);
  return handle;
}

}  // namespace

void* open_copy(ElfImage& image, const Storage& file, std::span<const std::byte> left_out) {
  image.clear_executable_stack();
  const Descriptor copy = create_memory_file(file.nbytes());
  for (const std::span<std::byte> segment : image.segments()) {
    if (segment.data() != left_out.data()) {
      write_at(copy.get(), segment, segment.data() - file.data());
      drop_pages(segment.data(), segment.size());
    }
  }
  void* handle = open_keeping_float_mode(unique_path(copy.get()).c_str());
  if (handle == nullptr) {
    const std::string cause = dlerror();  // NOLINT(concurrency-mt-unsafe): it is the thread's own
    // The loader keeps no errno, so this asks whether there is room for the library.
    constexpr size_t kRoomForDependencies = size_t{16} << 20;
    const size_t room = file.nbytes() + kRoomForDependencies;
    void* trial = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const bool full = trial == MAP_FAILED || munmap(trial, room) != 0;
    fail(full ? ErrorKind::OutOfMemory : ErrorKind::Unsupported, "the system cannot load its library: ", cause);
  }
  look_for_openmp();  // a kernel library may bring one
  return handle;
}

std::string Library::prepare(ElfImage& image, Device device, const Providers& providers) {
  if (!image.is_for_this_machine()) {
    fail(ErrorKind::Unsupported, "it was compiled for another kind of processor; export it again on this kind");
  }
  bind_backports(image);
  bind_imports(image, device.type, providers);
  return device.is_cpu() ? "" : embedded_kernel(image);
}

Library::Library(const Storage& file, Device device, const Providers& providers) {
  ElfImage image({file.data(), file.nbytes()});
  kernel_sample_ = prepare(image, device, providers);
  for (const ElfImage::Symbol& symbol : image.symbols()) {
    if (symbol.defined && symbol.name.starts_with("cpp_")) {
      kernels_.emplace(symbol.name, std::pair(symbol.address, symbol.size));
    }
  }
  kernels_.emplace("", image.code());
  handle_ = open_copy(image, file, leave_weights_in_file(image));
  try {
    bind_api();
    divisions_.emplace(SIGFPE, code_of(""));
  } catch (...) {
    unload();
    throw;
  }
}

void Library::bind_api() {
  const auto bind = [&](const char* name, auto*& function) {
    bind_symbol(handle_, concat("AOTInductorModelContainer", name).c_str(), function);
  };
  bind("CreateWithDevice", api_.create);
  bind("Delete", api_.destroy);
  bind("Run", api_.run);
  bind("RunSingleThreaded", api_.run_alone);
  bind("GetNumInputs", api_.count_inputs);
  bind("GetNumOutputs", api_.count_outputs);
  bind("GetNumConstants", api_.count_weights);
  bind("GetConstantName", api_.weight_name);
  bind("GetConstantOriginalFQN", api_.weight_original_name);
  bind("GetConstantType", api_.weight_type);
  bind("GetConstantFromFolded", api_.weight_is_folded);
  bind("RunConstantFolding", api_.fold_weights);
  bind("UpdateUserManagedConstantBuffer", api_.bind_weights);
  try_bind_symbol(handle_, "AOTInductorModelContainerGetConstantsBlobSize", api_.blob_size);
  try_bind_symbol(handle_, "AOTInductorModelUpdateConstantsFromBlob", api_.load_blob);
}

Library::~Library() { unload(); }

void Library::unload() noexcept {
  divisions_.reset();
  run_thread_destructors(reinterpret_cast<const void*>(api_.create));
  dlclose(handle_);
}

std::span<const std::byte> Library::code_of(std::string_view kernel) const {
  const link_map* loaded = nullptr;
  const auto found = kernels_.find(kernel);
  if (found == kernels_.end() || dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    return {};
  }
  return {reinterpret_cast<const std::byte*>(loaded->l_addr + found->second.first), found->second.second};
}

}  // namespace slim::runner
