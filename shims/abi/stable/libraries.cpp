#include "abi/stable/libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "abi/stable/interface.h"
#include "core/mutex.h"
#include "cuda/libraries.h"
#include "runner/crc32.h"
#include "runner/loader/backports.h"
#include "runner/loader/library.h"

namespace slim::abi {
namespace {

using runner::ElfImage;

struct Loaded {
  std::pair<uint64_t, uint32_t> identity;  // its size and CRC
  std::vector<std::string> names;          // by which others ask for it
  std::vector<LibraryFile> files;          // itself first
  void* handle = nullptr;
  std::optional<Error> refusal;  // if what it registers contradicts another library
};

struct State {
  ForkSafe<std::recursive_mutex> mutex;  // a library's constructors may load another
  std::vector<Loaded> loaded;
};

State& state() {
  static auto* const kept = new State;
  return *kept;
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool is_replaced_library(std::string_view file) {
  return starts_with_any(file, {"libtorch.", "libtorch_", "libc10.", "libc10_", "libslimtensor."});
}

bool is_stable_function(std::string_view name) { return starts_with_any(name, {"aoti_torch_", "torch_"}); }

bool is_gpu_library(std::string_view file) {
  return starts_with_any(file, {"libcuda", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver",
                                "libcusparse", "libnv", "libnccl"});
}

bool is_gpu_function(std::string_view name) {
  return starts_with_any(
             name, {"cuda", "__cuda", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nv", "nccl"}) ||
         (name.size() > 2 && name.starts_with("cu") && isupper(name[2]) != 0);
}

// These stand in for functions that are not to be had. A library calls some as it loads, and ignores the result.
intptr_t fail_for_lack_of_cuda() { return 35; }  // cudaErrorInsufficientDriver
const char* explain_lack_of_cuda() { return "CUDA is not installed"; }
void* without_python() { return nullptr; }

// Code for an older torch asks by name for the newer functions, and must not find libtorch's.
void* look_up(void* library, const char* name) {
  return library == RTLD_DEFAULT && is_stable_function(name) ? runner::own_symbol(name) : dlsym(library, name);
}

struct Mapped {
  explicit Mapped(const std::string& path) {
    const runner::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status{};
    if (file.get() < 0 || fstat(file.get(), &status) != 0) {
      fail(ErrorKind::Input, std::generic_category().message(errno));
    }
    require(S_ISREG(status.st_mode) && status.st_size > 0, "it is empty, or not a regular file");
    const runner::FileRange range{file.get(), 0, static_cast<uint64_t>(status.st_size)};
    identity = {range.size, runner::crc32_of(range)};
    bytes = runner::map_range(range);
  }
  ElfImage image() const { return ElfImage({bytes->data(), bytes->nbytes()}); }

  std::pair<uint64_t, uint32_t> identity;
  StorageRef bytes;
};

// Opens what a library depends on. Its copy in memory has no folder, so the system could not find what lies beside it.
class Dependencies {
 public:
  explicit Dependencies(int depth) : depth_(depth) {}

  void open_for(const ElfImage& image, const std::string& path) {
    require(++depth_ < 16, "its dependencies go round in a circle");
    for (const std::string_view file : image.dynamic_texts(DT_NEEDED)) {
      if (is_gpu_library(file)) {
        open_gpu_library(std::string(file), beside(image, path, file));
      } else if (!is_replaced_library(file)) {
        open_other(std::string(file), beside(image, path, file));
      }
    }
    --depth_;
  }

  bool replaces(std::string_view file) const {
    return is_replaced_library(file) || is_gpu_library(file) || std::ranges::count(replaced_, file) > 0;
  }

  // Null for a symbol that is left to the system's loader.
  const void* find(const char* name) const {
    const bool of_gpu = uses_gpu_ && is_gpu_function(name);
    for (void* handle : of_gpu ? gpu_handles_ : handles_) {
      void* address = dlsym(handle, name);
      if (address != nullptr && (of_gpu || is_stable_function(name) || defines(handle, address))) {
        return address;
      }
    }
    if (!of_gpu) {
      return nullptr;
    }
    const bool gives_text = std::string_view(name).starts_with("cudaGetError");
    return gives_text ? reinterpret_cast<void*>(explain_lack_of_cuda) : reinterpret_cast<void*>(fail_for_lack_of_cuda);
  }

  std::vector<LibraryFile> files;
  std::string missing;  // one of NVIDIA's libraries

 private:
  // Not one of the libraries that it depends on in turn, such as libc.
  static bool defines(void* handle, void* address) {
    Dl_info info{};
    void* owner = nullptr;
    void* wanted = nullptr;
    return dladdr1(address, &info, &owner, RTLD_DL_LINKMAP) != 0 &&
           dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&wanted)) == 0 && owner == wanted;
  }

  // Where a file is, in the library's own folder or one that it names from there; or nothing.
  static std::string beside(const ElfImage& image, const std::string& path, std::string_view file) {
    const std::string folder = path.substr(0, path.rfind('/'));
    std::string lists = "$ORIGIN";
    for (const int64_t tag : {DT_RUNPATH, DT_RPATH}) {
      for (const std::string_view list : image.dynamic_texts(tag)) {
        lists += concat(":", list);
      }
    }
    for (std::string_view rest = lists; !rest.empty();) {
      const std::string_view entry = rest.substr(0, rest.find(':'));
      rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
      for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
        std::string place = entry.starts_with(origin) ? concat(folder, entry.substr(origin.size()), "/", file) : "";
        if (access(place.c_str(), R_OK) == 0) {
          return place;
        }
      }
    }
    return {};
  }

  // The runtime is the one that slimtensor uses, if that has the version that is asked for.
  void open_gpu_library(const std::string& file, const std::string& path) {
    uses_gpu_ = true;
    const std::string stem = file.substr(3, file.find_first_of(".-") - 3);
    const std::string plain = concat("lib", stem, file.substr(std::min(file.find(".so"), file.size())));
    std::string problem;
    const bool usual = path.empty() || stem == "cudart";
    void* handle = usual && stem != "cuda" ? cuda::open_library(stem.c_str(), {plain.c_str()}, problem) : nullptr;
    if (handle == nullptr || dlopen(plain.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) {
      handle = dlopen(path.empty() ? file.c_str() : path.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (handle != nullptr) {
      gpu_handles_.push_back(handle);
    } else {
      missing = file;
    }
  }

  void open_other(const std::string& file, const std::string& path);

  int depth_;
  bool uses_gpu_ = false;
  std::vector<void*> gpu_handles_, handles_;
  std::vector<std::string> replaced_;
};

const Loaded* loaded_as(std::string_view file) {
  const auto found = std::ranges::find_if(
      state().loaded, [&](const Loaded& each) { return !each.refusal && std::ranges::count(each.names, file) > 0; });
  return found != state().loaded.end() ? &*found : nullptr;
}

void bind_imports(ElfImage& image, const Dependencies& dependencies) {
  std::vector<std::string> lacking;
  std::vector<std::string> internals;
  for (const ElfImage::Symbol& symbol : image.symbols()) {
    const char* name = symbol.name.data();  // it ends with a null in the library
    if (symbol.defined) {
      image.keep_own(symbol, true);
      continue;
    }
    const bool stable = is_stable_function(symbol.name);
    const void* address = stable || starts_with_any(name, {"slim_", "Sleef_"}) ? runner::own_symbol(name) : nullptr;
    address = symbol.name == "dlsym" ? reinterpret_cast<void*>(look_up) : address;
    address = address != nullptr ? address : dependencies.find(name);
    if (starts_with_any(name, {"Py", "_Py"}) && dlsym(RTLD_DEFAULT, name) == nullptr) {
      address = reinterpret_cast<void*>(without_python);  // for the empty module that makes it importable
    }
    if (address != nullptr || stable) {
      image.bind(symbol, address);
    }
    if (address == nullptr && !symbol.weak && stable) {
      lacking.emplace_back(name);
    } else if (std::string internal = runner::libtorch_symbol(name);
               address == nullptr && !symbol.weak && !internal.empty()) {
      internals.push_back(std::move(internal));
    }
  }
  runner::require_all_bound(lacking, internals);
  image.drop_dependencies([&](std::string_view file) { return dependencies.replaces(file); });
}

Loaded load_new(const std::string& path, const Mapped& file, int depth) {
  ElfImage image = file.image();
  if (!image.is_for_this_machine()) {
    fail(ErrorKind::Unsupported, "it was compiled for another kind of processor");
  }
  Loaded library{file.identity, {path.substr(path.rfind('/') + 1)}, {{path, {}}}, nullptr, {}};
  for (const std::string_view name : image.dynamic_texts(DT_SONAME)) {
    library.names.emplace_back(name);
  }
  Dependencies dependencies(depth);
  dependencies.open_for(image, path);
  std::ranges::copy(dependencies.files, std::back_inserter(library.files));
  runner::bind_backports(image);
  bind_imports(image, dependencies);
  image.drop_own_name();  // or torch would take this copy for the library itself
  PendingRegistrations registered;
  library.handle = runner::open_copy(image, *file.bytes, {});
  const auto* names = static_cast<const char* const*>(dlsym(library.handle, "slim_device_only_operators"));
  for (; names != nullptr && *names != nullptr; ++names) {
    registered.all.push_back({.name = *names, .schema = {}, .replayable = true});
  }
  for (dispatcher::Registration& each : registered.all) {
    each.missing = each.device == static_cast<size_t>(DeviceType::CUDA) ? dependencies.missing : "";
  }
  try {
    dispatcher::register_all(registered.all);
  } catch (const Error& error) {
    library.refusal = error;
  }
  return library;
}

Loaded load(const std::string& given, int depth) {
  const Mapped file(given);
  std::vector<Loaded>& loaded = state().loaded;
  auto library = std::ranges::find(loaded, file.identity, &Loaded::identity);
  if (library == loaded.end()) {
    const std::unique_ptr<char, decltype(&free)> path(realpath(given.c_str(), nullptr), free);
    Loaded made = load_new(&deref(path.get(), "its path"), file, depth);
    library = loaded.insert(loaded.end(), std::move(made));
  }
  if (const std::optional<Error>& refusal = library->refusal) {
    throw Error(*refusal);
  }
  return *library;
}

void Dependencies::open_other(const std::string& file, const std::string& path) {
  const auto take = [&](const Loaded& library) {
    handles_.push_back(library.handle);
    replaced_.push_back(file);
    files.push_back({library.files.front().path, file});
    files.insert(files.end(), library.files.begin() + 1, library.files.end());
  };
  if (path.empty()) {
    if (const Loaded* library = loaded_as(file)) {
      take(*library);
    }
    return;
  }
  const Mapped mapped(path);
  const ElfImage image = mapped.image();
  if (std::ranges::any_of(image.symbols(),
                          [](const auto& each) { return !each.defined && is_stable_function(each.name); })) {
    take(load(path, depth_));
    return;
  }
  Dependencies own(depth_);
  own.open_for(image, path);
  files.insert(files.end(), own.files.begin(), own.files.end());
  files.push_back({path, file});
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) {
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      fail(ErrorKind::Unsupported, "the system cannot load ", static_cast<const char*>(dlerror()));
    }
    if (std::ranges::count(image.dynamic_texts(DT_SONAME), file) == 0) {  // the system would not know it by that name
      handles_.push_back(handle);
      replaced_.push_back(file);
    }
  }
}

}  // namespace

void load_library(const std::string& path) {
  const std::scoped_lock lock(state().mutex);
  try {
    load(path, 0);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load ", path, ": ", error.what());
  }
}

const void* library_shim(const char* name) {
  const std::scoped_lock lock(state().mutex);
  for (const Loaded& library : state().loaded) {
    if (const void* address = library.refusal ? nullptr : dlsym(library.handle, name)) {
      return address;
    }
  }
  return nullptr;
}

bool is_loaded_library(std::string_view file) {
  const std::scoped_lock lock(state().mutex);
  return loaded_as(file.substr(file.rfind('/') + 1)) != nullptr;
}

std::vector<LibraryFile> library_files() {
  const std::scoped_lock lock(state().mutex);
  std::vector<LibraryFile> files;
  for (const Loaded& library : state().loaded) {
    files.insert(files.end(), library.files.begin(), library.refusal ? library.files.begin() : library.files.end());
  }
  return files;
}

}  // namespace slim::abi
