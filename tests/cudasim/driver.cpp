// libcuda.so.1: modules and launches.
#include <cstring>
#include <fstream>
#include <sstream>

#include "image.h"
#include "ptx/module.h"
#include "state.h"

using namespace cudasim;

namespace {

template <typename F>
CUresult api(const char* name, F&& body) {
  return static_cast<CUresult>(enter(name, body));
}

// Unlike the runtime, the driver sets up nothing by itself.
int current_device(State& s) {
  require(s.is_initialized, "cuInit has not been called", CUDA_ERROR_NOT_INITIALIZED);
  require(this_thread().has_context, "the thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  return s.context();
}

void load(State& s, CUmodule* module, const char* image) {
  const int device = current_device(s);
  require(image != nullptr, "the image is null");
  s.modules.add(module, std::make_shared<ptx::Module>(ptx_for_device(image, s.controls.sm[device]), s.memory, device));
}

void check_shape(const Function& function, const ptx::Launch& launch) {
  const ptx::Program& program = *function.program;
  const auto [x, y, z] = launch.block;
  const auto [columns, rows, layers] = launch.grid;
  const char* name = program.name.c_str();
  if (columns - 1 >= INT32_MAX || rows - 1 >= 65535 || layers - 1 >= 65535) {
    fail(CUDA_ERROR_INVALID_VALUE, "%s: illegal grid (%u, %u, %u)", name, columns, rows, layers);
  }
  if (x - 1 >= 1024 || y - 1 >= 1024 || z - 1 >= 64 || x * y * z > program.max_threads ||
      (program.required_block[0] != 0 && program.required_block != launch.block)) {
    fail(CUDA_ERROR_INVALID_VALUE, "%s: illegal block (%u, %u, %u)", name, x, y, z);
  }
  if (launch.dynamic_shared_bytes > static_cast<uint32_t>(function.max_dynamic_shared_bytes)) {
    fail(CUDA_ERROR_INVALID_VALUE, "%s: %u bytes of dynamic shared memory exceed its limit of %d", name,
         launch.dynamic_shared_bytes, function.max_dynamic_shared_bytes);
  }
}

std::vector<std::byte> gather_parameters(const ptx::Program& program, void** pointers, void** extra) {
  require(extra == nullptr, "parameters in `extra` are not simulated", CUDA_ERROR_NOT_SUPPORTED);
  std::vector<std::byte> bytes(program.parameter_bytes);
  for (const ptx::Parameter& parameter : program.parameters) {
    require(pointers != nullptr && *pointers != nullptr, "a kernel parameter is missing");
    std::memcpy(bytes.data() + parameter.offset, *pointers++, parameter.size);
  }
  return bytes;
}

CUresult describe(const char* text, const char** result) {
  if (result != nullptr) {
    *result = text;
  }
  return text != nullptr && result != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuInit(unsigned flags) {
  return api(__func__, [&](State& s) {
    require(flags == 0, "the flags must be 0");
    s.is_initialized = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return api(__func__, [&](State&) { out(version) = CUDA_VERSION; });
}

CUresult cuGetErrorName(CUresult error, const char** name) { return describe(error_name(error, false), name); }
CUresult cuGetErrorString(CUresult error, const char** text) { return describe(error_string(error), text); }

CUresult cuCtxGetCurrent(CUcontext* context) {
  return api(__func__, [&](State& s) {
    require(s.is_initialized, "cuInit has not been called", CUDA_ERROR_NOT_INITIALIZED);
    const Thread& thread = this_thread();
    out(context) = reinterpret_cast<CUcontext>(thread.has_context ? uintptr_t{0xc000} + 16 * thread.device : 0);
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return api(__func__, [&](State& s) { load(s, module, static_cast<const char*>(image)); });
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  return api(__func__, [&](State& s) {
    require(path != nullptr, "the path is null");
    const std::ifstream file(path, std::ios::binary);
    if (!file) {
      fail(CUDA_ERROR_FILE_NOT_FOUND, "cannot open %s", path);
    }
    std::ostringstream contents;
    contents << file.rdbuf();
    load(s, module, contents.str().c_str());
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return api(__func__, [&](State& s) {
    std::erase_if(s.functions.live,
                  [owner = s.modules.at(module)](const auto& entry) { return entry.second.module == owner; });
    s.modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return api(__func__, [&](State& s) {
    current_device(s);
    require(name != nullptr, "the name is null");
    const auto& owner = s.modules.at(module);
    const ptx::Program& program = owner->kernel(name);
    for (const auto& [handle, known] : s.functions.live) {
      if (known.program == &program) {
        out(function) = reinterpret_cast<CUfunction>(handle);
        return;
      }
    }
    s.functions.add(function, {owner, &program, static_cast<int>(ptx::kDefaultSharedLimit - program.shared_bytes)});
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return api(__func__, [&](State& s) {
    Function& function = s.functions.at(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      const int64_t total = int64_t{value} + function.program->shared_bytes;
      require(value >= 0 && total <= s.max_shared_bytes(function.module->device()),
              "more shared memory than the device has");
      function.max_dynamic_shared_bytes = value;
    } else {
      require(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, "the attribute cannot be set");
    }
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return api(__func__, [&](State& s) {
    const Function& function = s.functions.at(handle);
    const std::map<int, int> known = {
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function.program->max_threads},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.program->shared_bytes},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function.program->local_bytes},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function.max_dynamic_shared_bytes},
    };
    require(known.contains(attribute), "the attribute is not simulated", CUDA_ERROR_NOT_SUPPORTED);
    out(value) = known.at(attribute);
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  return api(__func__, [&](State& s) {
    const int device = current_device(s);
    const Function& function = s.functions.at(handle);
    Stream& queue = s.stream(stream);
    require(function.module->device() == device, "the kernel was loaded on another device", CUDA_ERROR_INVALID_HANDLE);
    require(queue.device == device, "the stream belongs to another device", CUDA_ERROR_INVALID_HANDLE);
    ptx::Launch launch{{grid_x, grid_y, grid_z},
                       {block_x, block_y, block_z},
                       shared_bytes,
                       device,
                       gather_parameters(*function.program, parameters, extra)};
    check_shape(function, launch);
    s.count("kernel." + function.program->name);
    s.enqueue(queue, {[&s, function, launch]() mutable { ptx::execute(*function.program, launch, s.memory); }, {}});
  });
}
