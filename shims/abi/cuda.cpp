// CUDA's guards, streams and memory.
#include "slimtensor/cuda.h"

#include "abi/boundary.h"
#include "core/replay.h"
#include "cuda/allocator.h"
#include "cuda/libraries.h"
#include "cuda/options.h"
#include "cuda/replay.h"
#include "slimtensor/shim.h"
#include "slimtensor/table.h"

using namespace slim;
using namespace slim::abi;

struct CUDAGuardOpaque : cuda::DeviceGuard {
  using DeviceGuard::DeviceGuard;
};
struct DeviceGuardOpaque : cuda::DeviceGuard {
  using DeviceGuard::DeviceGuard;
};
struct CUDAStreamGuardOpaque : cuda::StreamGuard {
  using StreamGuard::StreamGuard;
};
struct SlimCudaEvent : cuda::Event {
  using Event::Event;
};
struct StreamOpaque {
  cudaStream_t handle;
};

namespace {

// Writes the result only if there is a place for it, so that nothing is made in vain.
template <class T, class Make>
AOTITorchError giving(T* result, const Make& make, const char* function = __builtin_FUNCTION()) noexcept {
  return guarded(
      [&] {
        T& slot = deref(result);
        slot = make();
      },
      function);
}

cuda::Stream stream_of(void* stream, int32_t index) { return {cuda::resolve_index(index), cuda::canonical(stream)}; }

}  // namespace

#define SLIM_DEVICE_GUARD(name, Guard)                                               \
  AOTITorchError aoti_torch_create_##name(int32_t device_index, Guard** result) {    \
    return giving(result, [&] { return new Guard(device_index); });                  \
  }                                                                                  \
  AOTITorchError aoti_torch_##name##_set_index(Guard* guard, int32_t device_index) { \
    return guarded([&] { deref(guard, "the guard").set_index(device_index); });      \
  }                                                                                  \
  AOTITorchError aoti_torch_delete_##name(Guard* guard) {                            \
    return guarded([&] { delete guard; });                                           \
  }
SLIM_DEVICE_GUARD(cuda_guard, CUDAGuardOpaque)
SLIM_DEVICE_GUARD(device_guard, DeviceGuardOpaque)

AOTITorchError aoti_torch_create_cuda_stream_guard(void* stream, int32_t device_index, CUDAStreamGuardHandle* result) {
  return giving(result, [&] { return new CUDAStreamGuardOpaque(stream, device_index); });
}

AOTITorchError aoti_torch_delete_cuda_stream_guard(CUDAStreamGuardHandle guard) {
  return guarded([&] { delete guard; });
}

AOTITorchError aoti_torch_get_current_device_index(int32_t* result) { return giving(result, cuda::current_device); }

AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device_index, void** result) {
  return giving(result, [&] { return cuda::current_stream(cuda::resolve_index(device_index)); });
}

AOTITorchError aoti_torch_get_current_stream(int32_t device_index, StreamHandle* result) {
  return giving(result, [&] { return new StreamOpaque{cuda::current_stream(cuda::resolve_index(device_index))}; });
}

AOTITorchError aoti_torch_stream_id(StreamHandle stream, int64_t* result) {
  return giving(result, [&] { return reinterpret_cast<intptr_t>(deref(stream, "the stream").handle); });
}

AOTITorchError aoti_torch_delete_stream(StreamHandle stream) {
  return guarded([&] { delete stream; });
}

AOTITorchError aoti_torch_empty_strided_pinned(int64_t ndim, const int64_t* sizes, const int64_t* strides,
                                               int32_t dtype, int32_t device_type, int32_t /*device_index*/,
                                               AtenTensorHandle* result) {
  return returning(result, [&] {
    require(device_type == aoti_torch_device_type_cpu(), "only CPU memory can be pinned, got device type ",
            device_type);
    return empty_strided(ints(sizes, ndim), ints(strides, ndim), dtype_from_code(dtype), kCpu,
                         cuda::pinned_allocator());
  });
}

AOTITorchError aoti_torch_cuda_caching_allocator_raw_alloc(uint64_t nbytes, void** result) {
  return giving(result, [&] {
    return nbytes == 0 ? nullptr : cuda::device_allocator().allocate(nbytes, cuda::current_device());
  });
}

AOTITorchError aoti_torch_cuda_caching_allocator_raw_delete(void* data) {
  return guarded([&] {
    if (data != nullptr) {
      require(cuda::device_allocator().owns(data), "the address is not that of a block in use");
      cuda::device_allocator().deallocate(data, 0, -1);
    }
  });
}

AOTITorchError slim_cuda_record_stream(AtenTensorHandle tensor, void* stream) {
  return guarded([&] {
    const Storage& storage = *unwrap_on(DeviceType::CUDA, tensor).storage();
    cuda::device_allocator().record_stream(storage.data(), stream_of(stream, storage.device().index));
  });
}

AOTITorchError slim_cuda_hand_over(AtenTensorHandle tensor, void* stream) {
  return guarded([&] {
    const Storage& storage = *unwrap_on(DeviceType::CUDA, tensor).storage();
    const cuda::Stream consumer = stream_of(stream, storage.device().index);
    cuda::wait_for(consumer, cuda::current_stream_of(consumer.device));
    cuda::device_allocator().record_stream(storage.data(), consumer);
  });
}

AOTITorchError slim_cuda_device_of(const void* data, int32_t* result) {
  return giving(result, [&] {
    cudaPointerAttributes attributes{};
    cuda::check(cuda::api().cudaPointerGetAttributes(&attributes, data), "asking about an address");
    return attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged ? attributes.device : -1;
  });
}

AOTITorchError slim_cuda_device_count(int32_t* result) {
  return giving(result, [] { return cuda::api().devices; });
}

AOTITorchError slim_cuda_compute_capability(int32_t device_index, int32_t* result) {
  return giving(result, [&] { return cuda::compute_capability(cuda::resolve_index(device_index)); });
}

AOTITorchError slim_cuda_synchronize(int32_t device_index) {
  return guarded([&] { cuda::synchronize_device(device_index); });
}

AOTITorchError slim_cuda_stream_create(int32_t device_index, void** result) {
  return giving(result, [&] { return cuda::create_stream(device_index); });
}

AOTITorchError slim_cuda_stream_destroy(void* stream, int32_t device_index) {
  return guarded([&] { cuda::destroy_stream(stream_of(stream, device_index)); });
}

AOTITorchError slim_cuda_stream_synchronize(void* stream, int32_t device_index) {
  return guarded([&] { cuda::synchronize(stream_of(stream, device_index)); });
}

AOTITorchError slim_cuda_stream_query(void* stream, int32_t device_index, bool* result) {
  return giving(result, [&] { return cuda::is_idle(stream_of(stream, device_index)); });
}

AOTITorchError slim_cuda_stream_wait(void* stream, int32_t device_index, void* other, int32_t other_index) {
  return guarded([&] { cuda::wait_for(stream_of(stream, device_index), stream_of(other, other_index)); });
}

AOTITorchError slim_cuda_event_create(int32_t device_index, bool timed, SlimCudaEvent** result) {
  return giving(result, [&] { return new SlimCudaEvent(device_index, timed); });
}

void slim_cuda_event_destroy(SlimCudaEvent* event) { delete event; }

AOTITorchError slim_cuda_event_record(SlimCudaEvent* event, void* stream, int32_t device_index) {
  return guarded([&] { deref(event, "the event").record(stream_of(stream, device_index)); });
}

AOTITorchError slim_cuda_event_query(const SlimCudaEvent* event, bool* result) {
  return giving(result, [&] { return deref(event, "the event").query(); });
}

AOTITorchError slim_cuda_event_synchronize(const SlimCudaEvent* event) {
  return guarded([&] { deref(event, "the event").synchronize(); });
}

AOTITorchError slim_cuda_event_milliseconds(const SlimCudaEvent* start, const SlimCudaEvent* end, float* result) {
  return giving(result, [&] { return deref(end, "an event").milliseconds_since(deref(start, "an event")); });
}

AOTITorchError slim_cuda_stream_wait_event(void* stream, int32_t device_index, const SlimCudaEvent* event) {
  return guarded([&] { deref(event, "the event").precede(stream_of(stream, device_index)); });
}

void slim_cuda_set_neighbours(const SlimCudaNeighbours* neighbours) { cuda::neighbours = neighbours; }

void slim_cuda_set_library_finder(const char* (*finder)(const char* name)) { cuda::set_library_finder(finder); }

AOTITorchError slim_cuda_allow_tf32(int32_t allowed) {
  cuda::tf32_products = allowed != 0;
  return slim_cuda_allow_convolution_tf32(allowed);
}

AOTITorchError slim_cuda_allow_convolution_tf32(int32_t allowed) {
  return guarded([&] {
    cuda::tf32_convolutions = allowed != 0;
    ++Replayer::settings_version;
  });
}

AOTITorchError slim_cuda_fast_path_at(size_t index, const char** name, int32_t* enabled) {
  return guarded([&] {
    const bool known = index < cuda::kFastPathNames.size();
    deref(enabled) = known && cuda::enabled(static_cast<cuda::FastPath>(index)) ? 1 : 0;
    deref(name) = known ? cuda::kFastPathNames[index] : nullptr;
  });
}

AOTITorchError slim_cuda_set_fast_path(const char* name, int32_t enabled) {
  return guarded([&] {
    cuda::set_fast_path(&deref(name, "the name"), enabled != 0);
    ++Replayer::settings_version;
  });
}

AOTITorchError slim_cuda_assume_multiprocessors(int32_t count) {
  return guarded([&] {
    require(count >= 0, "the count of multiprocessors cannot be ", count);
    cuda::assumed_multiprocessors = count;
    ++Replayer::settings_version;
  });
}

AOTITorchError slim_cuda_clone_by_graph(AtenTensorHandle tensor, AtenTensorHandle* result) {
  return returning(result, [&] { return cuda::clone_by_graph(unwrap_on(DeviceType::CUDA, tensor)); });
}

AOTITorchError slim_cuda_note_host_work(const char* what) {
  return guarded([&] {
    require(what != nullptr && *what != '\0', "the description is null or empty");
    note_host_work(what);
  });
}
