// The one state behind all the stand-in libraries. It lives in libcuda.so.1, and one lock guards all of it.
#pragma once

#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "capture.h"
#include "fault.h"
#include "memory.h"
#include "stream.h"
#include "tally.h"

namespace cudasim {

namespace ptx {
class Module;
struct Program;
}  // namespace ptx

// Handles are numbers that are never reused, so a stale one is always refused.
uintptr_t new_handle();

template <typename T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  template <typename Handle>
  void add(Handle* out, T value) {
    require(out != nullptr, "the result's address is null");
    *out = reinterpret_cast<Handle>(live.emplace(new_handle(), std::move(value)).first->first);
  }
  T& at(const void* handle) {
    const auto found = live.find(reinterpret_cast<uintptr_t>(handle));
    if (found == live.end()) {
      fail(CUDA_ERROR_INVALID_HANDLE, "%p is not a live %s", handle, kind_);
    }
    return found->second;
  }
  void remove(const void* handle) {
    at(handle);
    live.erase(reinterpret_cast<uintptr_t>(handle));
  }

  std::map<uintptr_t, T> live;

 private:
  const char* kind_;
};

struct Event {
  using Time = std::chrono::steady_clock::time_point;
  int device;
  bool is_timed;
  Point point;
  std::shared_ptr<Time> time;        // of the last record
  std::shared_ptr<Capture> capture;  // if that was captured
  Clock captured;
};

struct Function {
  std::shared_ptr<ptx::Module> module;
  const ptx::Program* program;
  int max_dynamic_shared_bytes;
};

struct BlasHandle {
  int device;
  CUstream stream = nullptr;
  int math_mode = 0;
  bool scalars_on_device = false;
};

struct Thread {
  int device = 0;
  bool has_context = false;
  int last_error = 0;
  int capture_mode = 0;
  std::shared_ptr<Stream> default_streams[kDevices];
};

// 80, unless CUDASIM_SM gives another.
inline int default_sm() {
  const char* given = std::getenv("CUDASIM_SM");
  return given != nullptr ? std::atoi(given) : 80;
}

// What tests read and set.
struct Controls {
  struct Failure {
    uint64_t countdown;
    int code;
  };
  std::map<std::string, uint64_t, std::less<>> counts;
  std::map<std::string, Failure, std::less<>> failures;
  int sm[kDevices] = {default_sm(), default_sm()};
  int multiprocessors = 4;  // few, so that small inputs already make grid-stride loops go round
};

struct State {
  State();

  // Counts an occurrence of `name`, and throws if a test asked for this one to fail.
  void count(std::string_view name);
  void record(const std::string& name, const Tally& work);

  // Makes the thread's device current, as the runtime does on first use. Throws the sticky error, if there is one.
  int context();
  // Null and the special handles mean default streams of the current device.
  Stream& stream(CUstream handle);
  // The work of a captured stream becomes a node of its graph.
  void enqueue(Stream& stream, Work work);
  // A fault in the work that runs becomes the sticky error.
  void wait(const Point& point);
  void synchronize(Stream& stream);
  void synchronize_device(int device);
  bool is_idle(Stream& stream);
  size_t pending_work() const;
  // Reached when all that is now queued on the device has run.
  Point end_of_device(int device);

  // Each of these throws if a capture prohibits the call, and invalidates that capture.
  void potentially_unsafe();  // depends on the modes of the thread and of the captures
  void require_no_capture(const char* what, int device);
  void require_usable(const Stream& stream);
  void require_scheduled(const Stream& stream);  // for a wait or a query

  CUstreamCaptureStatus capture_status(CUstream handle);
  void release_user_object(CUuserObject object, unsigned count);

  int max_shared_bytes(int device) const;

  std::mutex mutex;
  bool is_initialized = false;
  int sticky_error = 0;
  Controls controls;
  Memory memory;
  Handles<std::shared_ptr<Stream>> streams{"stream"};
  Handles<Event> events{"event"};
  Handles<std::shared_ptr<ptx::Module>> modules{"module"};
  Handles<Function> functions{"function"};
  Handles<BlasHandle> blas_handles{"cuBLAS handle"};
  Handles<std::shared_ptr<Graph>> graphs{"graph"};
  Handles<GraphExec> graph_execs{"executable graph"};
  Handles<std::pair<std::shared_ptr<UserObject>, unsigned>> user_objects{"user object"};  // with the caller's count
  std::vector<std::shared_ptr<Capture>> captures;

 private:
  std::vector<Point> implicit_waits(const Stream& stream);
  // The capture on which a use of the legacy stream would depend.
  Capture* capture_in_the_way(const Stream& stream) const;

  std::shared_ptr<Stream> legacy_[kDevices];
  std::vector<std::shared_ptr<Stream>> busy_;  // destroyed ones too; the most recently used is last
};

State& state();
Thread& this_thread();

// Reports a fault of the entry point `name`, and returns its code.
int failed(const char* name, const Fault& fault);

// Every entry point: takes the lock, counts the call, and turns a Fault into a code.
template <typename F>
int enter(const char* name, F&& body) {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  try {
    s.count(name);
    body(s);
    return 0;
  } catch (const Fault& fault) {
    return failed(name, fault);
  }
}

template <typename T>
T& out(T* pointer) {
  require(pointer != nullptr, "the result's address is null");
  return *pointer;
}

}  // namespace cudasim
