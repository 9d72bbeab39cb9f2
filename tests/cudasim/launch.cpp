#include "launch.h"

#include <cstring>

namespace cudasim {
namespace {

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

std::vector<std::byte> gather_parameters(const ptx::Program& program, void** pointers) {
  std::vector<std::byte> bytes(program.parameter_bytes);
  for (const ptx::Parameter& parameter : program.parameters) {
    require(pointers != nullptr && *pointers != nullptr, "a kernel parameter is missing");
    std::memcpy(bytes.data() + parameter.offset, *pointers++, parameter.size);
  }
  return bytes;
}

}  // namespace

CUfunction function_of(State& s, const std::shared_ptr<ptx::Module>& module, const char* name) {
  const ptx::Program& program = module->kernel(name);
  for (const auto& [handle, known] : s.functions.live) {
    if (known.program == &program) {
      return reinterpret_cast<CUfunction>(handle);
    }
  }
  CUfunction added = nullptr;
  s.functions.add(&added, {module, &program, static_cast<int>(ptx::kDefaultSharedLimit - program.shared_bytes)});
  return added;
}

void forget_functions(State& s, const std::shared_ptr<ptx::Module>& module) {
  std::erase_if(s.functions.live, [&](const auto& entry) { return entry.second.module == module; });
}

void set_attribute(State& s, CUfunction handle, int attribute, int value) {
  Function& function = s.functions.at(handle);
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    const int64_t total = int64_t{value} + function.program->shared_bytes;
    require(value >= 0 && total <= s.max_shared_bytes(function.module->device()),
            "more shared memory than the device has");
    function.max_dynamic_shared_bytes = value;
  } else {
    require(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, "the attribute cannot be set");
  }
}

void launch_kernel(State& s, CUfunction handle, ptx::Launch launch, CUstream stream, void** parameters) {
  const Function& function = s.functions.at(handle);
  Stream& queue = s.stream(stream);
  require(function.module->device() == launch.device, "the kernel was loaded on another device",
          CUDA_ERROR_INVALID_HANDLE);
  require(queue.device == launch.device, "the stream belongs to another device", CUDA_ERROR_INVALID_HANDLE);
  launch.parameters = gather_parameters(*function.program, parameters);
  check_shape(function, launch);
  const bool is_captured = queue.capture != nullptr;
  if (!is_captured) {
    s.count("kernel." + function.program->name);
    s.controls.counts["blocks." + function.program->name] += uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  }
  const auto run = [&s, handle, is_captured, function, launch] {
    require(!is_captured || s.functions.live.contains(reinterpret_cast<uintptr_t>(handle)),
            "a graph runs a kernel whose module was unloaded", CUDA_ERROR_ILLEGAL_ADDRESS);
    ptx::Launch own = launch;
    s.record(function.program->name, ptx::execute(*function.program, own, s.memory));
  };
  s.enqueue(queue, {run, {}});
}

}  // namespace cudasim
