#include "state.h"

#include <algorithm>

namespace cudasim {

State& state() {
  static State& instance = *new State;  // never destroyed: exit handlers call the API
  return instance;
}

Thread& this_thread() {
  thread_local Thread* const thread = new Thread;  // never destroyed, for the same reason
  return *thread;
}

uintptr_t new_handle() {
  static uintptr_t last = 0x5100'0000'0000;
  return last += 16;
}

int failed(const char* name, const Fault& fault) {
  if (!fault.message.empty()) {
    report(std::string(name) + ": " + fault.message);
  }
  return fault.code;
}

State::State() {
  for (int device = 0; device < kDevices; ++device) {
    legacy_[device] = std::make_shared<Stream>(device, false);
  }
}

void State::record(const std::string& name, const Tally& work) {
  char field = '0';  // in the order of control.Work
  for (const uint64_t amount : {work.tensor_operations, work.other_operations, work.global_bytes[0],
                                work.global_bytes[1], work.shared_bytes[0], work.shared_bytes[1]}) {
    controls.counts["work." + name + '.' + field++] += amount;
  }
}

void State::count(std::string_view name) {
  ++controls.counts[std::string(name)];
  if (const auto found = controls.failures.find(name);
      found != controls.failures.end() && --found->second.countdown == 0) {
    throw Fault{controls.failures.extract(found).mapped().code, ""};
  }
}

int State::context() {
  if (sticky_error != 0) {
    throw Fault{sticky_error, ""};
  }
  this_thread().has_context = true;
  return this_thread().device;
}

Stream& State::stream(CUstream handle) {
  const int device = context();
  if (handle == nullptr || handle == CU_STREAM_LEGACY) {
    return *legacy_[device];
  }
  if (handle != CU_STREAM_PER_THREAD) {
    return *streams.at(handle);
  }
  std::shared_ptr<Stream>& own = this_thread().default_streams[device];
  own = own ? own : std::make_shared<Stream>(device, true);
  return *own;
}

std::vector<Point> State::implicit_waits(const Stream& stream) {
  std::erase_if(busy_, [](const auto& other) { return other->pending.empty(); });
  const Stream* legacy = legacy_[stream.device].get();
  std::vector<Point> points;
  for (const auto& other : busy_) {
    if (&stream == legacy ? other->is_blocking && other->device == stream.device
                          : stream.is_blocking && other.get() == legacy) {
      points.push_back(other->end());
    }
  }
  return points;
}

void State::enqueue(Stream& stream, Work work) {
  require_usable(stream);
  if (stream.capture) {
    stream.capture->graph->nodes.push_back(std::move(work.action));
    ++stream.captured[&stream];
    return;
  }
  std::ranges::copy(implicit_waits(stream), std::back_inserter(work.after));
  stream.pending.push_back(std::move(work));
  std::erase(busy_, stream.shared_from_this());
  busy_.push_back(stream.shared_from_this());
}

void State::wait(const Point& point) {
  try {
    point.reach();
  } catch (const Fault& fault) {
    sticky_error = fault.code;
    for (const auto& stream : busy_) {
      stream->finished += stream->pending.size();
      stream->pending.clear();
    }
    throw;
  }
}

void State::synchronize(Stream& stream) {
  require_scheduled(stream);
  if (&stream == legacy_[stream.device].get()) {
    enqueue(stream, {.action = {}, .after = {}, .is_marker = true});
  }
  wait(stream.end());
}

bool State::is_idle(Stream& stream) {
  require_scheduled(stream);
  return stream.end().is_reached() &&
         (stream.is_blocking || std::ranges::all_of(implicit_waits(stream), &Point::is_reached));
}

// The latest work goes first: of all legal orders, that is the likeliest to show a missing wait.
void State::synchronize_device(int device) {
  for (auto stream = busy_.rbegin(); stream != busy_.rend(); ++stream) {
    if ((*stream)->device == device) {
      wait((*stream)->end());
    }
  }
}

Point State::end_of_device(int device) {
  const auto all = std::make_shared<Stream>(device, false);
  Work marker{.action = {}, .after = {}, .is_marker = true};
  for (const auto& stream : busy_) {
    if (stream->device == device) {
      marker.after.push_back(stream->end());
    }
  }
  all->pending.push_back(std::move(marker));
  return all->end();
}

size_t State::pending_work() const {
  size_t total = 0;
  for (const auto& stream : busy_) {
    total += std::ranges::count(stream->pending, false, &Work::is_marker);
  }
  return total;
}

int State::max_shared_bytes(int device) const {
  const int sm = controls.sm[device];
  return (sm < 80 ? 64 : sm == 80 || sm == 87 ? 163 : sm >= 90 && sm < 120 ? 227 : 99) << 10;
}

}  // namespace cudasim
