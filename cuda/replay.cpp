// Replays a model's calls as CUDA graphs, one for each set of input sizes.
//
// A graph's addresses are fixed. So one launch before it copies the inputs into its memory, and one after it copies
// the results, and the inputs that it may have changed, out again.
#include "core/replay.h"

#include <algorithm>
#include <map>

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"
#include "core/warning.h"
#include "cuda/allocator.h"
#include "cuda/kernels/batch_copy.h"
#include "cuda/launch.h"
#include "cuda/replay.h"

namespace slim::cuda {

SLIM_CUDA_MODULE(batch_copy)

namespace {

using Tensors = Replayer::Tensors;
using Inputs = std::span<const SlimTensor>;

constexpr size_t kMostGraphs = 16;
constexpr size_t kMostShapes = 256;  // of which calls are counted
constexpr int kCallsToEvict = 8;     // so that a program with too many shapes does not capture on every call
constexpr int kMostFailures = 3;
constexpr size_t kLargeInput = size_t{256} << 10;  // one that stays at its address is used there

class BatchCopy {
 public:
  explicit BatchCopy(const Operation& operation) : operation_(operation) {}

  void add(std::byte* dst, const std::byte* src, size_t nbytes) {
    if (nbytes == 0) {
      return;
    }
    if (p_.count == BatchCopyParameters::kMost) {
      launch();
    }
    p_.copies[p_.count] = {reinterpret_cast<char*>(dst), reinterpret_cast<const char*>(src), nbytes};
    p_.first_blocks[p_.count++] = blocks_;
    blocks_ += static_cast<uint32_t>(ceil_div<size_t>(nbytes, BatchCopyParameters::kBlockBytes));
  }

  void launch() {
    if (p_.count != 0) {
      batch_copy_kernels().launch(operation_, "batch_copy", {std::exchange(blocks_, 0), kThreads}, p_);
      p_.count = 0;
    }
  }

 private:
  const Operation& operation_;
  BatchCopyParameters p_{};
  uint32_t blocks_ = 0;
};

// One captured call.
class Recording {
 public:
  // An input is used in place if `places` has its address.
  Recording(Device device, Inputs inputs, std::span<const std::byte* const> places, const Replayer::Body& body)
      : finished_(device.index) {
    graph_ = std::make_unique<Graph>(device.index, [&](Stream stream) {
      const Operation operation(device.index);
      const ModelScope scope(stream);
      Tensors own;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const SlimTensor& like = inputs[i];
        own.push_back(places[i] != nullptr
                          ? from_blob(like.bytes(), like.sizes(), like.strides(), 0, like.dtype(), device)
                          : empty_strided(like.sizes(), like.strides(), like.dtype(), device));
      }
      outputs_ = body(own, stream.handle);
      inputs_ = std::move(own);
    });
  }

  ~Recording() { finished_.wait(); }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  Tensors replay(const Operation& operation, Inputs inputs, const std::vector<bool>& written) {
    BatchCopy batch(operation);
    Tensors results = allocate_results();
    finished_.precede(operation.stream());  // the call before, on any stream, uses the same memory
    for (size_t i = 0; i < inputs.size(); ++i) {
      batch.add(inputs_[i].bytes(), inputs[i].bytes(), is_copied(i) ? inputs[i].span_bytes() : 0);
    }
    batch.launch();
    graph_->launch(operation.stream());
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined() && first_with_storage_of(i) == i) {
        batch.add(results[i].storage()->data(), outputs_[i].storage()->data(), outputs_[i].storage()->nbytes());
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!written[i] || !is_copied(i)) {
        continue;
      }
      if (const SlimTensor distinct = without_broadcasts(inputs[i], inputs[i].strides()); distinct.is_dense()) {
        batch.add(distinct.bytes(), inputs_[i].bytes(), distinct.span_bytes());
      } else {  // what lies in its gaps is not ours to write
        copy(distinct, without_broadcasts(inputs_[i], inputs[i].strides()));
      }
    }
    batch.launch();
    finished_.record(operation.stream());
    return results;
  }

 private:
  bool is_copied(size_t input) const { return inputs_[input].storage()->owns_data(); }

  size_t first_with_storage_of(size_t output) const {
    const auto storage_of = [](const SlimTensor& tensor) { return tensor.storage().get(); };
    return std::ranges::find(outputs_, storage_of(outputs_[output]), storage_of) - outputs_.begin();
  }

  // They view their storages, and share them, as the graph's own do.
  Tensors allocate_results() const {
    Tensors results(outputs_.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (const SlimTensor& like = outputs_[i]; like.defined()) {
        const size_t first = first_with_storage_of(i);
        results[i] = {
            first == i ? Storage::allocate(like.storage()->nbytes(), like.device()) : results[first].storage(),
            like.dtype(), like.sizes(), like.strides(), like.storage_offset()};
      }
    }
    return results;
  }

  std::unique_ptr<Graph> graph_;  // goes after the tensors, so that it can free their memory
  Tensors inputs_, outputs_;
  Event finished_;
};

// What is known of the calls with one set of sizes.
struct Shape {
  int warm_calls = 0;
  uint64_t last_use = 0;
  std::vector<const std::byte*> places;  // of each large input that has never moved, else null
  std::unique_ptr<Recording> recording;

  void note_places(Inputs inputs) {
    if (places.empty()) {
      for (const SlimTensor& input : inputs) {
        places.push_back(input.span_bytes() >= kLargeInput ? input.bytes() : nullptr);
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (places[i] != nullptr && places[i] != inputs[i].bytes()) {
        places[i] = nullptr;
        recording.reset();
      }
    }
  }

  void drop_recording() {
    recording.reset();
    warm_calls = 0;
  }
};

class Graphs final : public Replayer {
 public:
  Graphs(Device device, std::string name, std::vector<bool> written)
      : device_(device), name_(std::move(name)), written_(std::move(written)) {}

  Tensors call(Inputs inputs, const Body& body) override {
    const Operation operation(device_.index);
    if (refused_.load() || paused.load() || is_recording() || has_written_alias(inputs)) {
      return body(inputs, operation.stream().handle);
    }
    std::vector<int64_t> sizes;
    for (const SlimTensor& input : inputs) {
      sizes.insert(sizes.end(), input.sizes().begin(), input.sizes().end());
    }
    const HostWatch watch(false);
    std::unique_lock lock(mutex_);
    Shape& shape = shape_of(sizes);
    shape.note_places(inputs);
    const std::string failure = shape.recording == nullptr ? try_capture(shape, inputs, body) : "";
    if (shape.recording != nullptr) [[likely]] {
      return shape.recording->replay(operation, inputs, written_);
    }
    lock.unlock();
    Tensors results = run_plainly(inputs, body, operation.stream());
    if (!watch.first().empty() || !failure.empty()) {
      refuse(watch.first().empty() ? failure : watch.first());
    } else {
      lock.lock();
      int& calls = shape_of(sizes).warm_calls;
      calls = std::min(calls + 1, kCallsToEvict);
    }
    return results;
  }

  void forget() override {
    const std::scoped_lock lock(mutex_);
    shapes_.clear();
  }

 private:
  // Copies of two inputs that overlap would not see each other's changes.
  bool has_written_alias(Inputs inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if ((written_[i] || written_[j]) && may_overlap(inputs[i], inputs[j])) {
          return true;
        }
      }
    }
    return false;
  }

  auto least_recent(bool recorded) {
    return std::ranges::min_element(shapes_, {}, [&](const auto& entry) {
      return std::pair((entry.second.recording != nullptr) != recorded, entry.second.last_use);
    });
  }

  Shape& shape_of(const std::vector<int64_t>& sizes) {
    if (const uint64_t version = settings_version.load(); std::exchange(version_, version) != version) {
      shapes_.clear();
    }
    if (shapes_.size() == kMostShapes && !shapes_.contains(sizes)) {
      shapes_.erase(least_recent(false));
    }
    Shape& shape = shapes_[sizes];
    shape.last_use = ++uses_;
    return shape;
  }

  // A capture runs nothing, so a call whose capture fails can still run. Returns the cause once it is time to give up.
  std::string try_capture(Shape& shape, Inputs inputs, const Body& body) {
    const auto is_recorded = [](const auto& entry) { return entry.second.recording != nullptr; };
    const bool full = std::cmp_equal(std::ranges::count_if(shapes_, is_recorded), kMostGraphs);
    if (shape.warm_calls < (full ? kCallsToEvict : 1)) {
      return {};
    }
    if (full) {
      least_recent(true)->second.drop_recording();
    }
    try {
      shape.recording = std::make_unique<Recording>(device_, inputs, shape.places, body);
      failures_ = 0;
      return {};
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) {
        std::ranges::for_each(shapes_, [](auto& entry) { entry.second.drop_recording(); });
        device_allocator().empty_cache();
      }
      return ++failures_ < kMostFailures ? "" : concat("could not be captured: ", error.what());
    }
  }

  Tensors run_plainly(Inputs inputs, const Body& body, Stream stream) {
    try {
      return body(inputs, stream.handle);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::OutOfMemory) {  // the next try has the graphs' memory too
        forget();
      }
      throw;
    }
  }

  void refuse(const std::string& reason) {
    if (!refused_.exchange(true)) {
      forget();
      warn(concat(name_, " runs without CUDA graphs, because it ", reason));
    }
  }

  Device device_;
  std::string name_;
  std::vector<bool> written_;
  std::atomic<bool> refused_{false};
  std::mutex mutex_;
  std::map<std::vector<int64_t>, Shape> shapes_;
  uint64_t version_ = 0, uses_ = 0;
  int failures_ = 0;
};

[[gnu::constructor]] void register_at_load() {
  Replayer::maker = [](Device device, std::string name, std::vector<bool> written) -> std::unique_ptr<Replayer> {
    return std::make_unique<Graphs>(device, std::move(name), std::move(written));
  };
}

}  // namespace

SlimTensor clone_by_graph(const SlimTensor& tensor) {
  const SlimTensor input = clone(tensor);
  Graphs graphs(input.device(), "a copy", {false});
  int queued = 0;
  const auto body = [&](Inputs inputs, void* /*stream*/) {
    ++queued;
    return Tensors{clone(inputs[0])};
  };
  Tensors results;
  for (int call = 0; call < 3; ++call) {  // a plain one, the capture, and a replay alone
    results = graphs.call({&input, 1}, body);
  }
  if (queued != 2) {
    fail(ErrorKind::Device, "a copy could not be captured as a CUDA graph");
  }
  return results[0];
}

}  // namespace slim::cuda
