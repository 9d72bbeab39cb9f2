// libcudart: errors, devices, streams and events.
#include "runtime.h"

#include <cstring>
#include <utility>

using namespace cudasim;

namespace {

cudaDeviceProp properties(const State& s, int device) {
  cudaDeviceProp p{};
  std::strcpy(p.name, "cudasim");
  p.major = s.controls.sm[checked_device(device)] / 10;
  p.minor = s.controls.sm[device] % 10;
  p.totalGlobalMem = s.memory.limit[device];
  p.multiProcessorCount = s.controls.multiprocessors;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = s.max_shared_bytes(device);
  p.sharedMemPerMultiprocessor = p.sharedMemPerBlockOptin + 1024;
  p.l2CacheSize = 4 << 20;
  p.unifiedAddressing = p.canMapHostMemory = p.concurrentKernels = 1;
  return p;
}

std::map<int, int> attributes(const cudaDeviceProp& p) {
  return {
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
      {cudaDevAttrL2CacheSize, p.l2CacheSize},
      {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
      {cudaDevAttrCanMapHostMemory, p.canMapHostMemory},
      {cudaDevAttrConcurrentKernels, p.concurrentKernels},
  };
}

void create_stream(State& s, cudaStream_t* stream, unsigned flags) {
  require(flags <= cudaStreamNonBlocking, "unknown flags");
  s.streams.add(stream, std::make_shared<Stream>(s.context(), flags == cudaStreamDefault));
}

void create_event(State& s, cudaEvent_t* event, unsigned flags) {
  require((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0, "unknown flags");
  s.events.add(event, {s.context(), (flags & cudaEventDisableTiming) == 0, {}, {}, {}, {}});
}

Event& live_event(State& s, cudaEvent_t event) {
  if (s.sticky_error != 0) {
    throw Fault{s.sticky_error, ""};
  }
  Event& found = s.events.at(event);
  if (found.capture) {
    violate(*found.capture, cudaErrorCapturedEvent, "the event was last recorded in a capture");
  }
  s.potentially_unsafe();
  return found;
}

// A stream that waits for a captured event joins its capture.
void wait_for_event(State& s, Stream& stream, const Event& event) {
  s.require_usable(stream);
  if (!event.capture) {
    if (!stream.capture) {
      s.enqueue(stream, {{}, {event.point}, true});
    } else if (event.point.stream) {
      violate(*stream.capture, cudaErrorStreamCaptureIsolation, "a captured stream waits for uncaptured work");
    }
    return;
  }
  require(!event.capture->has_ended, "the event was recorded in a capture that has ended");
  if (stream.capture && stream.capture != event.capture) {
    event.capture->is_valid = false;
    violate(*stream.capture, cudaErrorStreamCaptureMerge, "the wait would merge two captures");
  }
  if (stream.device == s.context() && &stream == &s.stream(nullptr)) {
    violate(*event.capture, cudaErrorStreamCaptureImplicit, "the legacy stream cannot join a capture");
  }
  if (!stream.capture) {
    stream.capture = event.capture;
    stream.capture->streams.push_back(stream.shared_from_this());
  }
  for (const auto& [source, count] : event.captured) {
    stream.captured[source] = std::max(stream.captured[source], count);
  }
}

void require_ready(bool is_ready) {
  if (!is_ready) {
    throw Fault{cudaErrorNotReady, ""};
  }
}

cudaError_t last_error(const char* name, bool clear) {
  int code = 0;
  enter(name, [&](State& s) {
    code = s.sticky_error != 0 ? s.sticky_error : this_thread().last_error;
    this_thread().last_error = clear ? 0 : code;
  });
  return static_cast<cudaError_t>(code);
}

const char* or_unrecognized(const char* text) { return text != nullptr ? text : "unrecognized error code"; }

}  // namespace

cudaError_t cudaGetLastError() { return last_error(__func__, true); }
cudaError_t cudaPeekAtLastError() { return last_error(__func__, false); }
const char* cudaGetErrorName(cudaError_t error) { return or_unrecognized(error_name(error, true)); }
const char* cudaGetErrorString(cudaError_t error) { return or_unrecognized(error_string(error)); }

cudaError_t cudaDriverGetVersion(int* version) {
  return runtime_api(__func__, [&](State&) { out(version) = CUDA_VERSION; });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return runtime_api(__func__, [&](State&) { out(version) = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_api(__func__, [&](State&) { out(count) = kDevices; });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_api(__func__, [&](State&) { out(device) = this_thread().device; });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_api(__func__, [&](State&) {
    this_thread().device = checked_device(device);
    this_thread().has_context = true;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int device) {
  return runtime_api(__func__, [&](State& s) { out(result) = properties(s, device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_api(__func__, [&](State& s) {
    const auto known = attributes(properties(s, device));
    require(known.contains(attribute), "the attribute is not simulated", cudaErrorNotSupported);
    out(value) = known.at(attribute);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_api(__func__, [&](State& s) {
    s.require_no_capture("a device cannot be waited for while one of its streams is captured", s.context());
    s.synchronize_device(s.context());
  });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return runtime_api(__func__, [&](State& s) { create_stream(s, stream, cudaStreamDefault); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_api(__func__, [&](State& s) { create_stream(s, stream, flags); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return runtime_api(__func__, [&](State& s) { create_stream(s, stream, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_api(__func__, [&](State& s) {
    require(!s.streams.at(stream)->capture, "the stream is being captured", cudaErrorIllegalState);
    s.streams.remove(stream);
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return runtime_api(__func__, [&](State& s) { out(device) = s.stream(stream).device; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_api(__func__, [&](State& s) {
    s.potentially_unsafe();
    s.synchronize(s.stream(stream));
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_api(__func__, [&](State& s) {
    s.potentially_unsafe();
    require_ready(s.is_idle(s.stream(stream)));
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_api(__func__, [&](State& s) {
    require(flags == cudaEventWaitDefault, "unknown flags");
    wait_for_event(s, s.stream(stream), s.events.at(event));
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return runtime_api(__func__, [&](State& s) { create_event(s, event, cudaEventDefault); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_api(__func__, [&](State& s) { create_event(s, event, flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_api(__func__, [&](State& s) { s.events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return runtime_api(__func__, [&](State& s) {
    Stream& queue = s.stream(stream);
    Event& event = s.events.at(handle);
    require(event.device == queue.device, "the event and the stream are on different devices",
            cudaErrorInvalidResourceHandle);
    s.require_usable(queue);
    event.capture = queue.capture;
    event.captured = queue.captured;
    if (event.capture) {
      return;
    }
    event.time = std::make_shared<Event::Time>();
    s.enqueue(queue, {[time = event.time] { *time = std::chrono::steady_clock::now(); }, {}, true});
    event.point = queue.end();
    event.point.is_reached();
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_api(__func__, [&](State& s) { require_ready(live_event(s, event).point.is_reached()); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_api(__func__, [&](State& s) { s.wait(live_event(s, event).point); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_api(__func__, [&](State& s) {
    const Event &first = live_event(s, start), &last = live_event(s, end);
    require(first.is_timed && last.is_timed && first.time && last.time && first.device == last.device,
            "both events must be timed, recorded and on one device", cudaErrorInvalidResourceHandle);
    require_ready(first.point.is_reached() && last.point.is_reached());
    out(milliseconds) = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
  });
}
