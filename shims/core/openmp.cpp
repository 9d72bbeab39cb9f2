#include "core/openmp.h"

#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <ctime>
#include <memory>

#include "core/dynamic_library.h"
#include "core/mutex.h"

namespace slim {
namespace {

constinit std::atomic<const OpenMp*> shared{nullptr};
constinit std::atomic<int64_t> last_look{-1};  // in tenths of a second
constinit Mutex listing;                       // a fork during dl_iterate_phdr would leave the child its lock
int (*pause_resources)(int) = nullptr;

// Takes the runtime that `library` is or depends on, unless another was taken first.
void adopt(void* library) {
  if (library == nullptr) {
    return;
  }
  auto api = std::make_unique<OpenMp>();
  api->library = library;
  const OpenMp* none = nullptr;
  if (!try_bind_symbol(library, "GOMP_parallel", api->parallel) ||
      !try_bind_symbol(library, "omp_get_thread_num", api->thread_num) ||
      !try_bind_symbol(library, "omp_get_num_threads", api->team_size) ||
      !try_bind_symbol(library, "omp_get_max_threads", api->max_threads) ||
      !try_bind_symbol(library, "omp_get_active_level", api->level) ||
      !shared.compare_exchange_strong(none, api.get())) {
    dlclose(library);
    return;
  }
  // A forked child would wait for ever on its parent's workers. Ending them first makes each side start its own.
  if (try_bind_symbol(api.release()->library, "omp_pause_resource_all", pause_resources)) {
    constexpr int kSoftPause = 1;
    pthread_atfork([] { pause_resources(kSoftPause); }, nullptr, nullptr);
  }
}

// dlopen() by name alone would search the disk for a library that is not loaded.
void* open_if_loaded(std::string_view ending) {
  struct Search {
    std::string_view ending;
    std::array<char, PATH_MAX> path;
  } search{ending, {}};
  const auto matches = [](dl_phdr_info* library, size_t /*size*/, void* data) {
    auto& [ending, path] = *static_cast<Search*>(data);
    const std::string_view name = library->dlpi_name;
    return name.ends_with(ending) ? static_cast<int>(name.copy(path.data(), path.size() - 1)) : 0;
  };
  std::unique_lock lock(listing);
  const bool found = dl_iterate_phdr(matches, &search) != 0;
  lock.unlock();
  return found ? dlopen(search.path.data(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

// Whoever sets one of these wants what only libgomp does.
bool is_asked_for() {
  static const bool asked = std::ranges::any_of(
      std::array{"OMP_PROC_BIND", "OMP_PLACES", "OMP_STACKSIZE", "OMP_THREAD_LIMIT", "GOMP_CPU_AFFINITY",
                 "GOMP_SPINCOUNT", "GOMP_STACKSIZE"},
      [](const char* name) { return std::getenv(name) != nullptr; });  // NOLINT(concurrency-mt-unsafe): never set here
  return asked;
}

}  // namespace

void look_for_openmp() {
  // Some releases of PyTorch give their runtime a name of its own.
  for (const std::string_view ending : {"/libtorch_cpu.so", "/libgomp.so.1"}) {
    if (shared.load() == nullptr) {
      adopt(open_if_loaded(ending));
    }
  }
}

const OpenMp* load_openmp() {
  look_for_openmp();
  if (shared.load() == nullptr) {
    adopt(dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL));
  }
  return shared.load();
}

const OpenMp* shared_openmp() {
  if (const OpenMp* known = shared.load(std::memory_order_acquire)) {
    return known;
  }
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const int64_t now = time.tv_sec * 10 + time.tv_nsec / 100'000'000;
  if (const int64_t before = last_look.load(std::memory_order_acquire); before != now) [[unlikely]] {
    before < 0 && is_asked_for() ? static_cast<void>(load_openmp()) : look_for_openmp();
    last_look.store(now, std::memory_order_release);
  }
  return shared.load(std::memory_order_acquire);
}

}  // namespace slim
