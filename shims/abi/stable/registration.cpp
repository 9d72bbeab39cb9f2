// The stable ABI's libraries of operators, and its dispatcher.
#include "abi/stable/interface.h"
#include "dispatch/boxes.h"

using namespace slim;
using namespace slim::abi;
using namespace slim::dispatcher;

struct TorchLibraryOpaque {
  std::string space;
  std::optional<size_t> device;  // none for kernels that only PyTorch has a use for, such as autograd's

  std::string qualified(std::string_view text) const {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
    return text.find("::") < text.find('(') ? std::string(text) : concat(space, "::", text);
  }
};

namespace {

constinit thread_local PendingRegistrations* pending = nullptr;

void add(Registration registration) {
  if (pending != nullptr) {
    pending->all.push_back(std::move(registration));
  } else {
    register_all({&registration, 1});
  }
}

std::optional<size_t> device_for(std::string_view key) {
  if (key == "CPU" || key == "CUDA") {
    return static_cast<size_t>(key == "CPU" ? DeviceType::CPU : DeviceType::CUDA);
  }
  const bool any = key == "CatchAll" || (key.starts_with("Composite") && !key.ends_with("NestedTensor"));
  return any ? std::optional(Registration::kAnyDevice) : std::nullopt;
}

}  // namespace

PendingRegistrations::PendingRegistrations() : outer_(std::exchange(pending, this)) {}
PendingRegistrations::~PendingRegistrations() { pending = outer_; }

SLIM_STABLE AOTITorchError aoti_torch_library_init_impl(const char* space, const char* key, const char* /*file*/,
                                                        uint32_t /*line*/, TorchLibraryOpaque** result) {
  return guarded([&] {
    TorchLibraryOpaque*& slot = deref(result);
    slot = new TorchLibraryOpaque{&deref(space, "the namespace"), device_for(&deref(key, "the dispatch key"))};
  });
}

SLIM_STABLE AOTITorchError aoti_torch_library_init_def(const char* space, const char* file, uint32_t line,
                                                       TorchLibraryOpaque** result) {
  return aoti_torch_library_init_impl(space, "CatchAll", file, line, result);
}

SLIM_STABLE AOTITorchError aoti_torch_library_init_fragment(const char* space, const char* file, uint32_t line,
                                                            TorchLibraryOpaque** result) {
  return aoti_torch_library_init_def(space, file, line, result);
}

// What it registered stays.
SLIM_STABLE AOTITorchError aoti_torch_delete_library_object(TorchLibraryOpaque* library) {
  return guarded([&] { delete library; });
}

// The code of a tag only comes back to torch_library_def_with_tags.
#define SLIM_TAG(name) \
  SLIM_STABLE int32_t torch_tag_##name() { return __COUNTER__; }
SLIM_TAG(core)
SLIM_TAG(cudagraph_unsafe)
SLIM_TAG(data_dependent_output)
SLIM_TAG(dynamic_output_shape)
SLIM_TAG(flexible_layout)
SLIM_TAG(generated)
SLIM_TAG(inplace_view)
SLIM_TAG(maybe_aliasing_or_mutating)
SLIM_TAG(needs_contiguous_strides)
SLIM_TAG(needs_exact_strides)
SLIM_TAG(needs_fixed_stride_order)
SLIM_TAG(nondeterministic_bitwise)
SLIM_TAG(nondeterministic_seeded)
SLIM_TAG(out_variant)
SLIM_TAG(pointwise)
SLIM_TAG(pt2_compliant_tag)
SLIM_TAG(reduction)
SLIM_TAG(view_copy)

SLIM_STABLE AOTITorchError torch_library_def_with_tags(TorchLibraryOpaque* library, const char* schema,
                                                       const int32_t* /*tags*/, int32_t /*count*/) {
  return guarded([&] {
    std::string text = deref(library, "the library").qualified(&deref(schema, "the schema"));
    add({text.substr(0, text.find_first_of("( ")), std::move(text)});
  });
}

SLIM_STABLE AOTITorchError aoti_torch_library_def(TorchLibraryOpaque* library, const char* schema) {
  return torch_library_def_with_tags(library, schema, nullptr, 0);
}

SLIM_STABLE AOTITorchError aoti_torch_library_impl(TorchLibraryOpaque* library, const char* name, BoxedKernel kernel) {
  return guarded([&] {
    require(kernel != nullptr, "the kernel is null");
    if (const std::optional<size_t> device = deref(library, "the library").device) {
      add({library->qualified(&deref(name, "the name")), {}, kernel, *device});
    }
  });
}

SLIM_STABLE AOTITorchError torch_library_impl(TorchLibraryOpaque* library, const char* name, BoxedKernel kernel,
                                              uint64_t /*version*/) {
  return aoti_torch_library_impl(library, name, kernel);
}

SLIM_STABLE AOTITorchError torch_library_set_python_module(TorchLibraryOpaque* /*library*/, const char* /*module*/,
                                                           const char* /*context*/) {
  return AOTI_TORCH_SUCCESS;
}

// Takes the arguments on the stack, also when the operator fails.
SLIM_STABLE AOTITorchError aoti_torch_call_dispatcher(const char* name, const char* overload, uint64_t* stack) {
  return guarded(
      [&] {
        const bool overloaded = overload != nullptr && *overload != '\0';
        const Function& function =
            function_with_kernel(concat(&deref(name, "the name"), overloaded ? "." : "", overloaded ? overload : ""));
        if (!function.schema) {
          fail(ErrorKind::Unsupported, "the dispatcher needs the schema of ", function.name,
               "; give it with define_op()");
        }
        const Schema& schema = *function.schema;
        require_boxable(schema);
        require(stack != nullptr || schema.parameters.size() + schema.results.size() == 0, "the stack is null");
        Arena arena;
        std::vector<Value> arguments(schema.parameters.size());
        for (size_t at = 0; at < arguments.size(); ++at) {
          arguments[at] = from_box(schema.parameters[at].type, stack[at], arena);
          arguments[at].keyword = schema.parameters[at].name.c_str();
        }
        const std::vector<Value> results = function.call(arguments, arena);
        require(results.size() == schema.results.size(), function.name, " gave ", results.size(), " results");
        for (size_t at = 0; at < results.size(); ++at) {
          stack[at] = to_box(schema.results[at].type, results[at]);
        }
      },
      "");
}

SLIM_STABLE AOTITorchError torch_call_dispatcher(const char* name, const char* overload, uint64_t* stack,
                                                 uint64_t /*version*/) {
  return aoti_torch_call_dispatcher(name, overload, stack);
}
