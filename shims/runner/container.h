// One container of a loaded library, with its weights. Model decides who may call it: run() may be called by as many
// threads at once as there are instances, and whatever changes it by one alone.
#pragma once

#include <optional>

#include "core/replay.h"
#include "runner/executor.h"
#include "runner/hooks/call.h"
#include "runner/inputs.h"
#include "runner/loader/library.h"
#include "runner/source.h"

namespace slim::runner {

// What a model and its clones share.
struct LoadedCode {
  LoadedCode(const ModelSource& source, const Manifest& manifest, Device device);

  StorageRef mapping;  // of the library's file, from which each new container tries to copy the weights
  Executor executor;
  std::string opaque_shim;  // one that it imports from a kernel library, and that may do work on the host
  Library library;
  Code code;
  std::set<std::shared_ptr<FileWatch>> files;  // from which weights are read in place
  std::string int4_layout;
  Mutex mutex;
  std::set<std::vector<Untried>> tried;  // and seen to stay in bounds
};

class Container {
 public:
  Container(const ModelSource& source, const Manifest& manifest, Device device);
  // Another one of the same library, on these weights, which are as the original's.
  Container(const Container& original, const Manifest& manifest, std::vector<Weight> weights);
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;

  // An output that is None is undefined. No output shares storage with an input or a weight.
  std::vector<SlimTensor> run(const CheckedInputs& checked);
  const std::vector<Weight>& weights() const { return weights_; }
  // By its name in the module; null if there is none.
  const Weight* find(std::string_view name) const;
  // Whether its library holds none of its weights, which the source then supplied.
  bool was_supplied() const { return supplied_; }
  const FolderCopies& folder_copies() const { return folder_copies_; }
  // Throws if its weights can no longer be trusted.
  void check_usable() const;
  // The same, and if a failed call may have changed its state in part.
  void check_state() const;
  // Waits for the work that is queued on its device.
  void synchronize() const { backend_.synchronize(device_.index); }
  // To follow a write to the memory of `changed`, which some of its weights may view.
  void notice_writes(const Extents& changed);
  // To follow a write that failed midway.
  void abandon() { abandoned_ = true; }
  void keep_state();
  // For one that shares state with `other`: a call of either waits if the last was on another stream.
  void share_state_with(const Container& other);

 private:
  struct Destroy {
    Container* owner;
    void operator()(ContainerApi::Container handle) const noexcept;
  };

  // Calls an entry point of the container, and throws what it reports.
  template <class Function, class... Arguments>
  void call(Function* function, Arguments... arguments) const;
  template <class T, class Function, class... Arguments>
  T ask(Function* function, Arguments... arguments) const;
  // Runs body(stream) with the device current.
  void on_device(const std::function<void(void*)>& body) const { backend_.run_model(device_.index, {}, body); }
  const ContainerApi& api() const { return loaded_->library.api(); }

  void create();
  void find_stored(const StorageRef& mapping, const std::function<void()>& load);
  StorageRef load_blob(const FileRange& blob);
  void check_counts(const Manifest& manifest) const;
  void name_weights(const Manifest& manifest);
  void take_weights(const ModelSource& source, const Manifest& manifest, const StorageRef& mapping);
  void bind_weights();
  void settle();
  void fold();
  bool is_on_trial(const CheckedInputs& checked) const;
  std::unique_ptr<Replayer> make_replayer(const Manifest& manifest) const;
  std::vector<SlimTensor> queue_call(const CheckedInputs& checked, std::span<const SlimTensor> inputs, void* stream,
                                     Poison* poison = nullptr);

  Device device_;
  DeviceBackend& backend_;
  Options options_;
  std::shared_ptr<LoadedCode> loaded_;
  CallContext context_;
  bool folds_ = false;  // it computes some weights from others
  bool supplied_ = false;
  bool stateful_ = false;
  bool abandoned_ = false;
  bool state_on_host_ = false;
  std::shared_ptr<std::atomic<void*>> last_stream_ = std::make_shared<std::atomic<void*>>();  // of its state's users
  std::vector<StoredWeight> stored_;  // until ours are bound in their place
  std::vector<Weight> weights_;
  std::map<std::string_view, const Weight*> by_name_;
  FolderCopies folder_copies_;      // for the folder's other models to share
  std::vector<OwnedHandle> bound_;  // which the container borrows
  std::unique_ptr<std::remove_pointer_t<ContainerApi::Container>, Destroy> handle_{nullptr, {this}};
  std::unique_ptr<Replayer> replayer_;  // null without cuda_graphs; it goes before the kernels that it launches
};

}  // namespace slim::runner
