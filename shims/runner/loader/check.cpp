#include "runner/loader/check.h"

#include "runner/executor.h"
#include "runner/loader/cpu_features.h"
#include "runner/loader/library.h"

namespace slim::runner {

void check_library(const ModelSource& source, bool any_operator, const std::function<void(const char*, bool)>& visit) {
  const Manifest manifest(source.manifest);
  const StorageRef mapping = map_range(source.library);
  ElfImage image({mapping->data(), mapping->nbytes()});
  for (const ElfImage::Symbol& symbol : image.symbols()) {
    if (!symbol.defined && !symbol.weak && symbol.name.starts_with("aoti_torch_")) {
      const std::string name(symbol.name);
      visit(name.c_str(), has_shim(name.c_str()));
    }
  }
  for (const std::string& name : Executor(manifest, kCpu).operators()) {
    visit(name.c_str(), dispatcher::find_operator(name) != nullptr);
  }
  const Device device = device_from_codes(static_cast<int32_t>(manifest.device), source.options.device_index);
  require_cpu_features(manifest.cpu_features);
  require_runnable_kernels(
      source, manifest, device,
      Library::prepare(image, device, {source.resolve, Executor(manifest, device), nullptr, any_operator}));
}

void require_runnable_kernels(const ModelSource& source, const Manifest& manifest, Device device,
                              const std::string& embedded) {
  std::string sample = embedded;
  if (sample.empty() && !source.cubins.empty()) {
    const StorageRef cubin = map_range(source.cubins.front().second);
    sample.assign(reinterpret_cast<const char*>(cubin->data()), cubin->nbytes());
  }
  if (!sample.empty()) {
    backend_for(device.type)
        .require_runnable(device.index, sample.data(),
                          manifest.gpu.empty() ? "its kernels" : concat("its kernels for ", manifest.gpu));
  }
}

}  // namespace slim::runner
