#include "runner/loader/imports.h"

#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>
#include <memory>

#include "core/handle.h"
#include "core/mutex.h"
#include "core/openmp.h"
#include "core/parallel.h"
#include "core/write_watch.h"
#include "runner/executor.h"
#include "runner/hooks/call.h"
#include "runner/hooks/folding.h"
#include "runner/hooks/own_checks.h"
#include "runner/hooks/poison.h"
#include "runner/hooks/regions.h"
#include "runner/hooks/thread_exit.h"
#include "runner/hooks/transforms.h"
#include "runner/hooks/traps.h"
#include "runner/hooks/weight_loader.h"
#include "slimtensor/shim.h"

namespace slim::runner {
namespace {

// Every kernel asks for its pointers first, so this is where a model learns that one of its regions failed.
AOTITorchError get_data_ptr(AtenTensorHandle tensor, void** result) {
  Call* call = Call::current();
  if (call == nullptr || tensor == nullptr) {
    return aoti_torch_get_data_ptr(tensor, result);
  }
  if (call->failed()) [[unlikely]] {
    return AOTI_TORCH_FAILURE;
  }
  call->checking_input = false;
  WriteWatch::note_write(nullptr);
  try {
    if (call->poison != nullptr) [[unlikely]] {
      call->poison->surround(tensor->tensor);
    }
    const AOTITorchError status = aoti_torch_get_data_ptr(tensor, result);
    if (call->traps != nullptr && status == AOTI_TORCH_SUCCESS && *result == nullptr &&
        tensor->tensor.device().is_cpu()) [[unlikely]] {
      *result = call->traps->address_for(tensor->tensor);
    }
    return status;
  } catch (...) {
    record_current_exception("trying a size of 0 or 1");
    return AOTI_TORCH_FAILURE;
  }
}

bool is_lent(AtenTensorHandle tensor) {
  const Call* call = Call::current();
  return call != nullptr && call->context().lending && call->context().lent.contains(tensor);
}

AOTITorchError copy_handle(AtenTensorHandle tensor, AtenTensorHandle* result) {
  if (is_lent(tensor)) {
    *result = tensor;
    return AOTI_TORCH_SUCCESS;
  }
  return aoti_torch_new_tensor_handle(tensor, result);
}

AOTITorchError drop_handle(AtenTensorHandle tensor) {
  return is_lent(tensor) ? AOTI_TORCH_SUCCESS : aoti_torch_delete_tensor_object(tensor);
}

AOTITorchError create_weight(void* data, int64_t dim, const int64_t* sizes, const int64_t* strides, int64_t offset,
                             int32_t dtype, int32_t device_type, int32_t device_index, AtenTensorHandle* result,
                             int32_t layout, const uint8_t* opaque, int64_t opaque_size) {
  const AOTITorchError status = aoti_torch_create_tensor_from_blob_v2(
      data, dim, sizes, strides, offset, dtype, device_type, device_index, result, layout, opaque, opaque_size);
  WeightLoader* loader = Call::loader();
  if (status != AOTI_TORCH_SUCCESS || loader == nullptr) {
    return status;
  }
  try {
    *result = loader->claim(OwnedHandle(std::exchange(*result, nullptr)));
    return AOTI_TORCH_SUCCESS;
  } catch (...) {
    record_current_exception("loading a weight");
    return AOTI_TORCH_FAILURE;
  }
}

// docs/internals/architecture.md says what each of these assumes.
const void* replacement_for(std::string_view name) {
  const void* found = find_replacement(name, {{"aoti_torch_get_data_ptr", get_data_ptr},
                                              {"aoti_torch_create_tensor_from_blob_v2", create_weight},
                                              {"aoti_torch_new_tensor_handle", copy_handle},
                                              {"aoti_torch_delete_tensor_object", drop_handle},
                                              {"aoti_torch_get_sizes", OwnChecks::get_sizes},
                                              {"getenv", OwnChecks::get_variable},
                                              {"aoti_torch_check", regions::check},
                                              {"GOMP_parallel", regions::parallel},
                                              {"GOMP_barrier", regions::barrier},
                                              {"GOMP_single_start", regions::start_single},
                                              {"omp_get_thread_num", thread_number},
                                              {"omp_get_num_threads", regions::team_size},
                                              {"omp_get_max_threads", regions::max_threads},
                                              {"__cxa_throw", regions::throw_exception},
                                              {"__cxa_guard_acquire", __wrap___cxa_guard_acquire},
                                              {"__cxa_guard_release", __wrap___cxa_guard_release},
                                              {"__cxa_guard_abort", __wrap___cxa_guard_abort},
                                              {"__cxa_thread_atexit", at_thread_exit},
                                              {"_ZSt4cerr", &Call::error_stream()}});
  found = found != nullptr ? found : Modules::replacement_for(name);
  found = found != nullptr ? found : folding_replacement_for(name);
  found = found != nullptr ? found : transform_replacement_for(name);
  return found != nullptr ? found : WeightLoader::replacement_for(name);
}

void* own_library() {
  static void* const library = [] {
    Dl_info info{};
    dladdr(reinterpret_cast<const void*>(own_library), &info);
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  return library;
}

// The library that must define a symbol, or null if the system's loader may choose.
void* provider_of(std::string_view name) {
  if (name.starts_with("aoti_") || name.starts_with("Sleef_")) {
    return own_library();
  }
  if (!name.starts_with("GOMP_") && !name.starts_with("omp_")) {
    return nullptr;
  }
  // Inductor writes no code that gets here. From now on regions run on this runtime, as the function needs.
  const OpenMp* openmp = load_openmp();
  if (openmp == nullptr) {
    fail(ErrorKind::Unsupported, "it calls ", name, ", for which GCC's OpenMP library must be installed ",
         "(libgomp1 on Debian, libgomp on Fedora)");
  }
  return openmp->library;
}

std::string listed(const char* heading, std::vector<std::string> names) {
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  std::string text;
  for (const std::string& name : names) {
    text += (text.empty() ? heading : ", ") + name;
  }
  return text;
}

// A shim whose row has no built-in kernel is the resolver's, or else ours if the registry has a kernel for it.
const void* shim_for(const char* name, DeviceType device, const Providers& providers) {
  if (name == Executor::kShim) {
    return providers.executor.empty() ? nullptr : reinterpret_cast<const void*>(Executor::entry);
  }
  const void* own = own_symbol(name);
  const dispatcher::Operator* row = own != nullptr ? dispatcher::find_operator(name) : nullptr;
  if (own != nullptr && (row == nullptr || row->run != nullptr)) {
    return own;
  }
  if (const void* other = providers.resolve ? providers.resolve(name) : nullptr) {
    if (providers.opaque_shim != nullptr && !dispatcher::function_named(name).replayable) {
      *providers.opaque_shim = name;
    }
    return other;
  }
  const DeviceType on = dispatcher::device_of_shim(name).value_or(device);
  return own != nullptr && dispatcher::function_named(name).served(on) != dispatcher::Served::No ? own : nullptr;
}

// Each way of serving them that would work.
std::string advice_for(const std::vector<std::string>& operators) {
  std::vector<std::string> in_numpy;
  std::vector<std::string> unknown;
  for (const std::string& name : operators) {
    const dispatcher::Operator* row = dispatcher::find_operator(name);
    if (row != nullptr && row->on(DeviceType::CPU) == dispatcher::Served::Python) {
      in_numpy.push_back(name);
    } else if (row == nullptr && name.find("::") == std::string::npos) {
      unknown.push_back(name);
    }
  }
  return concat(". load_library(), --library or slim_load_library() can serve an operator from a kernel library",
                unknown.size() < operators.size() ? ", and register_op() from Python" : "",
                listed(". Python cannot serve a shim whose C signature it does not know: ", unknown),
                listed(". slimtensor.load() serves these with NumPy: ", in_numpy));
}

}  // namespace

void* own_symbol(const char* name) { return dlsym(own_library(), name); }

bool has_shim(const char* name) { return own_symbol(name) != nullptr; }

std::string libtorch_symbol(const char* name) {
  const std::unique_ptr<char, decltype(&free)> plain(__cxxabiv1::__cxa_demangle(name, nullptr, nullptr, nullptr), free);
  const std::string_view text = plain ? plain.get() : "";
  const std::string_view head = text.substr(0, text.find('('));
  for (const std::string_view space : {"at::", "c10::", "torch::", "caffe2::"}) {
    const size_t found = head.find(space);
    if (found == 0 || (found != std::string_view::npos && head[found - 1] == ' ')) {
      return std::string(head);
    }
  }
  return {};
}

void require_all_bound(const std::vector<std::string>& operators, const std::vector<std::string>& internals) {
  if (!operators.empty() || !internals.empty()) {
    fail(ErrorKind::Unsupported, listed("it needs operators that slimtensor lacks: ", operators),
         operators.empty() || internals.empty() ? "" : "; and ",
         listed("it calls libtorch's C++ functions, which are no stable ABI: ", internals),
         operators.empty() ? "" : advice_for(operators));
  }
}

void bind_imports(ElfImage& image, DeviceType device, const Providers& providers) {
  const Resolver& resolve = providers.resolve;
  std::vector<std::string> operators =
      providers.any_operator ? std::vector<std::string>() : providers.executor.lacking();
  std::vector<std::string> internals;
  for (const ElfImage::Symbol& symbol : image.symbols()) {
    const char* name = symbol.name.data();  // it ends with a null in the library
    if (symbol.defined) {
      image.keep_own(symbol, symbol.name.starts_with("AOTInductor"));
    } else if (const void* replacement = replacement_for(symbol.name)) {
      image.bind(symbol, replacement);
    } else if (const void* function = backend_for(device).find_symbol(name)) {
      image.bind(symbol, function);
    } else if (void* provider = provider_of(symbol.name)) {
      const void* address =
          symbol.name.starts_with("aoti_torch_") ? shim_for(name, device, providers) : dlsym(provider, name);
      image.bind(symbol, address);
      if (address == nullptr && !symbol.weak && !providers.any_operator) {
        operators.emplace_back(name);
      }
    } else if (std::string internal = libtorch_symbol(name); !internal.empty() && !symbol.weak) {
      internals.push_back(std::move(internal));
    }
  }
  require_all_bound(operators, internals);
  image.drop_dependencies([&](std::string_view name) {
    return name.starts_with("libtorch") || name.starts_with("libc10") || name.starts_with("libaoti") ||
           name.starts_with("libgomp") || (resolve && resolve(std::string(name).c_str()) != nullptr);
  });
}

}  // namespace slim::runner
