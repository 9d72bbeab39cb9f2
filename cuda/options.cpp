#include "cuda/options.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "cuda/api.h"

namespace slim::cuda {
namespace {

unsigned bit_of(std::string_view name, const char* source) {
  const auto* found = std::ranges::find(kFastPathNames, name);
  if (found == kFastPathNames.end()) {
    std::string names;
    for (const char* known : kFastPathNames) {
      names += concat(names.empty() ? "" : ", ", known);
    }
    fail(ErrorKind::Input, source, "there is no fast path '", name, "'; there are ", names);
  }
  return 1U << (found - kFastPathNames.begin());
}

std::atomic<unsigned>& turned_off() {
  static std::atomic<unsigned> bits = [] {
    const char* text = std::getenv("SLIMTENSOR_CUDA_PLAIN");
    unsigned listed = 0;
    for (std::string_view rest = text != nullptr ? text : ""; !rest.empty();) {
      const std::string_view name = rest.substr(0, rest.find(','));
      listed |= bit_of(name, "SLIMTENSOR_CUDA_PLAIN: ");
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    }
    return listed;
  }();
  return bits;
}

}  // namespace

bool enabled(FastPath path) { return (turned_off().load() >> static_cast<unsigned>(path) & 1U) == 0; }

void set_fast_path(std::string_view name, bool on) {
  const unsigned bit = bit_of(name, "");
  on ? turned_off() &= ~bit : turned_off() |= bit;
}

int64_t multiprocessors(int index) {
  const int assumed = assumed_multiprocessors.load();
  return assumed != 0 ? assumed : device_attribute(cudaDevAttrMultiProcessorCount, index);
}

bool caches_memory() {
  static const bool caches = [] {
    const char* text = std::getenv("SLIMTENSOR_CUDA_CACHE");
    const std::string_view value = text != nullptr ? text : "";
    require(value.empty() || value == "0" || value == "1", "SLIMTENSOR_CUDA_CACHE must be 0 or 1, got '", value, "'");
    return value != "0";
  }();
  return caches;
}

}  // namespace slim::cuda
