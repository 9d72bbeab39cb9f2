// The stable ABI's lists, strings, tensors, threads and errors.
#include "abi/stable/interface.h"
#include "core/parallel.h"
#include "dispatch/boxes.h"
#include "slimtensor/shim.h"

using namespace slim;
using namespace slim::abi;

namespace {

uint64_t& item_of(StableListOpaque* list, size_t index) {
  std::vector<uint64_t>& items = deref(list, "the list").items;
  require(index < items.size(), "index ", index, " is outside a list of ", items.size());
  return items[index];
}

AOTITorchError needs_pytorch(const char* what) {
  return guarded([&] { fail(ErrorKind::Unsupported, what, " exists only in PyTorch"); });
}

}  // namespace

SLIM_STABLE AOTITorchError torch_new_list_reserve_size(size_t size, StableListOpaque** result) {
  return guarded([&] {
    StableListOpaque*& slot = deref(result);
    auto list = std::make_unique<StableListOpaque>();
    list->items.reserve(size);
    slot = list.release();
  });
}

SLIM_STABLE AOTITorchError torch_list_size(StableListOpaque* list, size_t* result) {
  return guarded([&] { deref(result) = deref(list, "the list").items.size(); });
}

SLIM_STABLE AOTITorchError torch_list_get_item(StableListOpaque* list, size_t index, uint64_t* result) {
  return guarded([&] { deref(result) = item_of(list, index); });
}

SLIM_STABLE AOTITorchError torch_list_set_item(StableListOpaque* list, size_t index, uint64_t item) {
  return guarded([&] { item_of(list, index) = item; });
}

SLIM_STABLE AOTITorchError torch_list_push_back(StableListOpaque* list, uint64_t item) {
  return guarded([&] { deref(list, "the list").items.push_back(item); });
}

SLIM_STABLE AOTITorchError torch_delete_list(StableListOpaque* list) {
  return guarded([&] { delete list; });
}

SLIM_STABLE AOTITorchError torch_new_string_handle(const char* data, size_t length, StringOpaque** result) {
  return guarded([&] {
    StringOpaque*& slot = deref(result);
    slot = new StringOpaque{length > 0 ? std::string(&deref(data, "the text"), length) : ""};
  });
}

SLIM_STABLE AOTITorchError torch_string_length(StringOpaque* string, size_t* result) {
  return guarded([&] { deref(result) = deref(string, "the string").text.size(); });
}

SLIM_STABLE AOTITorchError torch_string_c_str(StringOpaque* string, const char** result) {
  return guarded([&] { deref(result) = deref(string, "the string").text.c_str(); });
}

SLIM_STABLE AOTITorchError torch_delete_string(StringOpaque* string) {
  return guarded([&] { delete string; });
}

SLIM_STABLE AOTITorchError torch_new_stable_ivalue(uint64_t** result) {
  return guarded([&] {
    uint64_t*& slot = deref(result);
    slot = new uint64_t();
  });
}

SLIM_STABLE AOTITorchError torch_delete_stable_ivalue(uint64_t* box) {
  return guarded([&] { delete &deref(box, "the value"); });
}

SLIM_STABLE AOTITorchError torch_parse_device_string(const char* text, uint32_t* type, int32_t* index) {
  return guarded([&] { std::tie(deref(type), deref(index)) = dispatcher::parse_device(&deref(text, "the device")); });
}

SLIM_STABLE AOTITorchError torch_parallel_for(int64_t begin, int64_t end, int64_t grain,
                                              void (*body)(int64_t, int64_t, void*), void* context) {
  return guarded([&] {
    require(body != nullptr && grain >= 0, "parallel_for needs a function, and a grain size from 0 up");
    parallel_for(end - begin, grain, [&](int64_t first, int64_t last) { body(begin + first, begin + last, context); });
  });
}

SLIM_STABLE AOTITorchError torch_get_thread_idx(uint32_t* result) {
  return guarded([&] { deref(result) = thread_number(); });
}

// Kernels size their per-thread arrays by it, also from inside a region.
SLIM_STABLE AOTITorchError torch_get_num_threads(uint32_t* result) {
  return guarded([&] { deref(result) = std::max(num_threads(), team_size()); });
}

SLIM_STABLE AOTITorchError torch_get_mutable_data_ptr(AtenTensorHandle tensor, void** result) {
  return aoti_torch_get_data_ptr(tensor, result);
}

SLIM_STABLE AOTITorchError torch_get_const_data_ptr(AtenTensorHandle tensor, const void** result) {
  return guarded([&] { deref(result) = unwrap(tensor).bytes(); });
}

SLIM_STABLE AOTITorchError torch_has_storage(AtenTensorHandle tensor, bool* result) {
  return aoti_torch_is_defined(tensor, result);
}

SLIM_STABLE AOTITorchError torch_set_requires_grad(AtenTensorHandle /*tensor*/, bool required) {
  return required ? needs_pytorch("autograd") : AOTI_TORCH_SUCCESS;
}

SLIM_STABLE int32_t torch_dtype_float8_e8m0fnu() { return aoti_torch_dtype_float8_e8m0fnu(); }
SLIM_STABLE int32_t torch_dtype_float4_e2m1fn_x2() { return aoti_torch_dtype_float4_e2m1fn_x2(); }

SLIM_STABLE AOTITorchError torch_from_blob(void* data, int64_t ndim, const int64_t* sizes, const int64_t* strides,
                                           int64_t offset, int32_t dtype, int32_t device_type, int32_t device_index,
                                           AtenTensorHandle* result, int32_t layout, const uint8_t* /*metadata*/,
                                           int64_t /*metadata_size*/, void (*deleter)(void*, void*), void* context) {
  return returning(result, [&] {
    require(layout == aoti_torch_layout_strided(), "only the strided layout is supported, got layout ", layout);
    SlimTensor tensor = from_blob(data, ints(sizes, ndim), ints(strides, ndim), offset, dtype_from_code(dtype),
                                  device_from_codes(device_type, device_index));
    if (deleter != nullptr) {
      struct Deletion {
        void (*deleter)(void*, void*);
        void *data, *context;
      };
      const auto release = [](void* owned) {
        const std::unique_ptr<Deletion> deletion(static_cast<Deletion*>(owned));
        deletion->deleter(deletion->data, deletion->context);
      };
      tensor.storage()->set_release(release, new Deletion{deleter, data, context});
    }
    return tensor;
  });
}

SLIM_STABLE const char* torch_exception_get_what() { return last_error().message.c_str(); }
SLIM_STABLE const char* torch_exception_get_what_without_backtrace() { return torch_exception_get_what(); }

// A library that imports these still loads, and its other kernels run.
SLIM_STABLE AOTITorchError torch_new_generator_handle(void*, void*) { return needs_pytorch("a Generator"); }
SLIM_STABLE AOTITorchError torch_delete_generator(void*) { return needs_pytorch("a Generator"); }
SLIM_STABLE AOTITorchError torch_generator_get_device(void*, void*, void*) { return needs_pytorch("a Generator"); }
SLIM_STABLE AOTITorchError torch_tensor_from_pyobject(void*, void*) { return needs_pytorch("a torch.Tensor"); }
SLIM_STABLE AOTITorchError torch_tensor_to_pyobject(void*, void*, void*) { return needs_pytorch("a torch.Tensor"); }
