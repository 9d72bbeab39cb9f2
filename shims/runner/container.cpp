#include "runner/container.h"

#include <unordered_map>

#include "core/blocked.h"
#include "core/copy.h"
#include "core/packed.h"
#include "cpu/model_call.h"
#include "cpu/ops/quantized.h"
#include "runner/hooks/own_checks.h"
#include "runner/hooks/poison.h"
#include "runner/hooks/traps.h"
#include "runner/loader/check.h"
#include "runner/loader/cpu_features.h"
#include "runner/sharing.h"
#include "runner/signals.h"

namespace slim::runner {
namespace {

constexpr int32_t kParameter = 1;  // of the container's ConstantType

void share_namesake(Weight& weight, std::span<const Weight> others) {
  const SlimTensor& own = weight.tensor;
  const auto same = std::ranges::find_if(others, [&](const Weight& other) {
    const SlimTensor& theirs = other.tensor;
    // Only its own model watches the file of one that lies there.
    return other.original_name == weight.original_name && other.written == weight.written && !other.file_backed &&
           theirs.device() == own.device() && theirs.dtype() == own.dtype() && theirs.strides() == own.strides() &&
           (weight.written || copies_of(theirs).precision() == copies_of(own).precision()) &&
           same_values(theirs, own, own.dtype());
  });
  if (same != others.end()) {
    std::tie(weight.tensor, weight.initial, weight.file_backed) = std::tuple(same->tensor, same->initial, false);
  }
}

class Lending {
 public:
  Lending(CallContext& context, WeightLoader* loader) : context_(context) {
    context_.lending = true;
    context_.loader = loader;
  }
  ~Lending() {
    context_.lending = false;
    context_.loader = nullptr;
  }
  Lending(const Lending&) = delete;
  Lending& operator=(const Lending&) = delete;

 private:
  CallContext& context_;
};

// Owns whichever handles are in its slots. One handle can be in several: `return x, x` is compiled so.
class Slots {
 public:
  explicit Slots(size_t count) : handles(count) {}
  ~Slots() {
    std::ranges::sort(handles);
    std::for_each(handles.begin(), std::unique(handles.begin(), handles.end()), delete_handle);
  }
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;

  std::vector<AtenTensorHandle> handles;
};

// Copies each output whose memory someone else holds too: the caller as an input, or the model as a weight.
void detach(std::vector<SlimTensor>& outputs) {
  for (SlimTensor& output : outputs) {
    const Storage* storage = output.storage().get();
    const auto shares = [&](const SlimTensor& other) { return other.storage().get() == storage; };
    if (storage != nullptr &&
        (!storage->owns_data() ||
         (storage->use_count() > 1 && storage->use_count() > std::ranges::count_if(outputs, shares)))) {
      output = clone(output);
    }
  }
}

// Versions 1 and 2 do not record it. A package for the exporter's own processor names its instruction set.
std::string int4_layout_of(const Manifest& manifest) {
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(manifest.cpu_features, [&](const std::string& each) { return each.starts_with(start); });
  };
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here sets it
  if (manifest.version >= 3 || getenv("ATEN_CPU_CAPABILITY") != nullptr) {
    return manifest.int4_layout;
  }
  return has("x86-64") ? "unknown" : has("AVX512") ? "avx512" : has("AVX2") ? "avx2" : "";
}

bool is_integer(const SlimTensor& tensor) { return kind_of(tensor.dtype()) == DTypeKind::Integer; }

void note_if_on_host(std::span<const SlimTensor> tensors, std::string_view what) {
  if (std::ranges::any_of(tensors, [](const SlimTensor& each) { return each.defined() && each.device().is_cpu(); })) {
    note_host_work(what);
  }
}

}  // namespace

template <class Function, class... Arguments>
void Container::call(Function* function, Arguments... arguments) const {
  Call call(context_);
  call.finish(function(handle_.get(), arguments...));
}

template <class T, class Function, class... Arguments>
T Container::ask(Function* function, Arguments... arguments) const {
  T result{};
  call(function, arguments..., &result);
  return result;
}

LoadedCode::LoadedCode(const ModelSource& source, const Manifest& manifest, Device device)
    : mapping(map_range(source.library)),
      executor(manifest, device),
      library(*mapping, device, {source.resolve, executor, &opaque_shim}),
      int4_layout(int4_layout_of(manifest)) {
  code.scales_weights = manifest.scales_weights;
  for (const auto& [name, range] : source.cubins) {
    const StorageRef cubin = map_range(range);
    code.cubins[name].assign(reinterpret_cast<const char*>(cubin->data()), cubin->nbytes());
  }
  require_runnable_kernels(source, manifest, device, library.take_kernel_sample());
  for (const auto& [kernel, threads] : manifest.teams) {
    code.teams.push_back({library.code_of(kernel), static_cast<int>(threads)});
  }
}

Container::Container(const ModelSource& source, const Manifest& manifest, Device device)
    : device_(device),
      backend_(backend_for(device.type)),
      options_(source.options),
      folder_copies_(source.folder_copies),
      replayer_(make_replayer(manifest)) {
  require_cpu_features(manifest.cpu_features);
  loaded_ = std::make_shared<LoadedCode>(source, manifest, device);
  create();
  check_counts(manifest);
  const bool from_blob = stored_.empty() && source.blob.size != 0;
  const StorageRef mapping = from_blob ? load_blob(source.blob) : loaded_->mapping;
  name_weights(manifest);
  take_weights(source, manifest, mapping);
  if (const StorageRef compact = source.compact.supply(weights_)) {
    loaded_->files.insert(std::make_shared<FileWatch>(source.compact.file, compact));
  }
  const bool reads_file =
      std::ranges::any_of(weights_, [](const Weight& each) { return each.file_backed && each.stored_at >= 0; });
  if (reads_file) {
    loaded_->files.insert(std::make_shared<FileWatch>(from_blob ? source.blob : source.library, mapping));
  }
  if (from_blob || !reads_file) {
    detach_from_file(*loaded_->mapping);
  }
  bind_weights();
}

Container::Container(const Container& original, const Manifest& manifest, std::vector<Weight> weights)
    : device_(original.device_),
      backend_(original.backend_),
      options_(original.options_),
      loaded_(original.loaded_),
      folds_(original.folds_),
      stateful_(original.stateful_),
      weights_(std::move(weights)),
      replayer_(make_replayer(manifest)) {
  create();
  bind_weights();
}

// Work that is still queued uses the weights and kernels that go now.
void Container::Destroy::operator()(ContainerApi::Container handle) const noexcept {
  try {
    owner->backend_.synchronize(owner->device_.index);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is lost, and nothing runs on it
  }
  const Lending lending(owner->context_, nullptr);
  const Call call(owner->context_);
  try {
    owner->on_device([&](void*) { owner->api().destroy(std::exchange(handle, nullptr)); });
  } catch (const std::exception&) {
    if (handle != nullptr) {
      owner->api().destroy(handle);
    }
  }
  owner->context_.modules.unload_rest();
}

std::unique_ptr<Replayer> Container::make_replayer(const Manifest& manifest) const {
  if (!options_.cuda_graphs) {
    return nullptr;
  }
  std::vector<bool> written;
  written.reserve(manifest.inputs.size());
  for (const InputRule& input : manifest.inputs) {
    written.push_back(input.use != Use::Unwritten);
  }
  return Replayer::make(device_, manifest.name, std::move(written));
}

void Container::create() {
  context_.code = &loaded_->code;
  context_.executor = &loaded_->executor;
  find_stored(loaded_->mapping, [&] {
    Call call(context_);
    ContainerApi::Container created = nullptr;
    call.finish(api().create(&created, options_.instances, to_text(device_).c_str(), nullptr));
    handle_.reset(created);
  });
}

void Container::find_stored(const StorageRef& mapping, const std::function<void()>& load) {
  WeightLoader loader(mapping, context_.lent, stored_);
  const Lending lending(context_, &loader);
  on_device([&](void*) { load(); });
}

StorageRef Container::load_blob(const FileRange& blob) {
  if (api().load_blob == nullptr || api().blob_size == nullptr) {
    fail(ErrorKind::Unsupported, "its library cannot load a blob of weights");
  }
  if (const auto needed = ask<uint64_t>(api().blob_size); blob.mapped_size() < needed) {
    fail(ErrorKind::Format, "its blob of weights has ", blob.size, " bytes, and should have ", needed);
  }
  StorageRef mapping = map_range(blob);
  find_stored(mapping, [&] { call(api().load_blob, mapping->data()); });
  return mapping;
}

void Container::check_counts(const Manifest& manifest) const {
  const auto inputs = ask<size_t>(api().count_inputs);
  if (inputs != manifest.inputs.size()) {
    fail(ErrorKind::Format, "its library takes ", inputs, " inputs, but ", manifest.inputs.size(), " are described");
  }
  const auto outputs = ask<size_t>(api().count_outputs);
  if (std::cmp_not_equal(outputs, manifest.outputs)) {
    fail(ErrorKind::Unsupported, "its library gives ", outputs, " outputs, but its call spec has ", manifest.outputs,
         ". A model that changes a Parameter is compiled so; make that a buffer and export it again");
  }
}

void Container::name_weights(const Manifest& manifest) {
  const auto total = ask<size_t>(api().count_weights);
  for (size_t i = 0; i < total; ++i) {
    if (ask<bool>(api().weight_is_folded, i)) {
      folds_ = true;
      continue;
    }
    const size_t position = weights_.size();
    Weight& weight = weights_.emplace_back();
    weight.name = ask<const char*>(api().weight_name, i);
    weight.original_name = ask<const char*>(api().weight_original_name, i);
    const auto known = manifest.written.find(weight.name);
    weight.parameter = ask<int32_t>(api().weight_type, i) == kParameter;
    weight.written = known != manifest.written.end() ? known->second : !weight.parameter;
    weight.written = weight.written && (position >= stored_.size() || !is_blocked(stored_[position].asked->tensor));
    if (weight.written && options_.instances > 1) {
      fail(ErrorKind::Unsupported, "it cannot have ", options_.instances, " instances: they would share the buffer '",
           weight.original_name, "', which a call may change. Clone it once for each state that you want");
    }
    stateful_ = stateful_ || weight.written;
  }
  // Inductor gives several of the weights that it packs one name. Each then goes by its name in the library.
  std::map<std::string, int> uses;
  for (const Weight& weight : weights_) {
    ++uses[weight.original_name];
  }
  for (Weight& weight : std::span(weights_).first(std::min(stored_.size(), weights_.size()))) {
    weight.original_name = uses[weight.original_name] > 1 ? weight.name : weight.original_name;
  }
}

void Container::take_weights(const ModelSource& source, const Manifest& manifest, const StorageRef& mapping) {
  std::map<std::string_view, const NamedTensor*> by_name;
  for (const NamedTensor& given : source.weights) {
    by_name.emplace(given.name, &given);
  }
  supplied_ = stored_.size() < weights_.size();
  std::vector<std::string> missing;
  for (size_t i = 0; i < weights_.size(); ++i) {
    Weight& weight = weights_[i];
    const Precision precision =
        is_kept_float(manifest, weight.original_name, options_.keep_float) ? Precision::Exported : options_.precision;
    const NamedTensor* given = by_name[weight.original_name];
    const bool stored = i < stored_.size();
    if (const auto file =
            given != nullptr && device_.is_cpu()
                ? take_mapped(weight, given->tensor, stored ? stored_[i].asked->tensor : given->tensor, precision)
                : nullptr) {
      loaded_->files.insert(file);
      adopt_packed_copies(weight);
    } else if (stored) {
      take_stored(weight, stored_[i], mapping, precision);
      share_namesake(weight, source.namesakes);
    } else if (given != nullptr) {
      take_given(weight, *given, device_, precision);
      adopt_packed_copies(weight);
    } else {
      missing.push_back(weight.original_name);
    }
  }
  require(missing.empty(), "these weights are not in the package, and were not given: ", some_of(missing));
}

void Container::bind_weights() {
  std::unordered_map<std::string, AtenTensorHandle> handles;
  bound_.reserve(weights_.size());
  for (Weight& weight : weights_) {
    weight.damaged = weight.written ? std::make_shared<std::atomic<bool>>(false) : nullptr;
    AtenTensorHandle handle = bound_.emplace_back(new_handle(weight.tensor)).get();
    handles.emplace(weight.name, handle);
    by_name_.emplace(weight.original_name, &weight);
    context_.lent.insert(handle);
    state_on_host_ = state_on_host_ || (weight.written && weight.tensor.device().is_cpu());
  }
  if (!handles.empty()) {
    const Lending lending(context_, nullptr);
    on_device([&](void*) { call(api().bind_weights, &handles, false, false); });
  }
  for (const StoredWeight& stored : std::exchange(stored_, {})) {
    context_.lent.erase(stored.asked.get());
  }
  settle();
}

// Makes the weights ready for a call on any stream.
void Container::settle() {
  if (folds_) {
    synchronize();
    fold();
  }
  synchronize();
}

// What it makes and keeps is a weight that no call writes. It has no name, so keep_float keeps it with any weight.
void Container::fold() {
  std::vector<StorageRef> made;
  on_device([&](void* stream) {
    Call call(context_);
    call.made = &made;
    call.finish(api().fold_weights(handle_.get(), false, stream, &loaded_->executor));
  });
  const bool kept =
      std::ranges::any_of(options_.keep_float, [](const std::string& each) { return each != kAttention; });
  for (const StorageRef& storage : made) {
    if (!stateful_ && storage->use_count() > 1) {
      storage->set_packed_copies(
          std::make_unique<PackedCopies>(false, kept ? Precision::Exported : options_.precision));
    }
  }
}

const Weight* Container::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

void Container::check_usable() const {
  if (abandoned_) {
    fail(ErrorKind::Run, "an update of its weights failed midway; load it again");
  }
  if (std::ranges::any_of(loaded_->files, &FileWatch::changed)) {
    fail(ErrorKind::Run, "its file, which holds its weights, was overwritten; load it again");
  }
}

void Container::check_state() const {
  check_usable();
  for (const Weight& weight : stateful_ ? std::span(weights_) : std::span<const Weight>()) {
    if (weight.written && *weight.damaged) [[unlikely]] {
      fail(ErrorKind::Run, "a call failed midway, and may have changed its state '", weight.original_name,
           "' in part; reset it, or give new values for all of its state");
    }
  }
}

void Container::share_state_with(const Container& other) {
  last_stream_ = other.last_stream_;
  for (Weight& own : weights_) {
    for (const Weight& theirs : own.written ? std::span(other.weights_) : std::span<const Weight>()) {
      own.damaged = theirs.written && may_overlap(own.tensor, theirs.tensor) ? theirs.damaged : own.damaged;
    }
  }
}

void Container::notice_writes(const Extents& changed) {
  bool stale = false;  // whatever was computed from a weight. A graph holds only the address of state
  for (const Weight& weight : weights_) {
    if (changed.overlap(weight.tensor)) {
      if (weight.written) {
        *weight.damaged = false;
      }
      stale = stale || folds_ || !weight.written;
      if (is_constant(weight.tensor)) {
        copies_of(weight.tensor).forget();
      }
    }
  }
  if (stale && replayer_) {
    replayer_->forget();
  }
  for (const Weight& weight : weights_) {
    if (stale && is_constant(weight.tensor)) {
      copies_of(weight.tensor).forget_scaled();
    }
  }
  settle();
}

void Container::keep_state() {
  check_state();
  synchronize();
  for (Weight& weight : weights_) {
    if (weight.written) {
      keep_initial(weight);
    }
  }
}

std::vector<SlimTensor> Container::run(const CheckedInputs& checked) {
  check_state();
  std::vector<SlimTensor> outputs;
  bool begun = false;  // to change the state. A trial puts that back, and a capture runs nothing
  const auto queue = [&](std::span<const SlimTensor> inputs, void* stream) {
    return queue_call(checked, inputs, stream);
  };
  const auto body = [&](void* stream) {
    // The call before this one may not have updated the state yet. Whoever captures a call orders its replays.
    if (stateful_ && !is_recording() && last_stream_->exchange(stream, std::memory_order_relaxed) != stream) {
      synchronize();
    }
    if (is_on_trial(checked)) [[unlikely]] {
      outputs = try_call(checked, weights_, [&](std::span<const SlimTensor> inputs, Poison* poison) {
        return queue_call(checked, inputs, stream, poison);
      });
      const std::scoped_lock lock(loaded_->mutex);
      loaded_->tried.insert(checked.untried());
      return;
    }
    begun = !is_recording();
    outputs = replayer_ ? replayer_->call(checked.tensors(), std::cref(queue)) : queue(checked.tensors(), stream);
  };
  try {
    backend_.run_model(device_.index, checked.tensors(), std::cref(body));
  } catch (...) {
    for (const Weight& weight : weights_) {
      if (begun && weight.written && weight.tensor.numel() != 0) {
        *weight.damaged = true;
      }
    }
    check_usable();  // which would be the cause
    throw;
  }
  check_usable();
  return outputs;
}

bool Container::is_on_trial(const CheckedInputs& checked) const {
  if (checked.untried().empty()) [[likely]] {
    return false;
  }
  const std::scoped_lock lock(loaded_->mutex);
  return !loaded_->tried.contains(checked.untried());
}

// The inputs are the checked ones, or a graph's copies of them.
std::vector<SlimTensor> Container::queue_call(const CheckedInputs& checked, std::span<const SlimTensor> inputs,
                                              void* stream, Poison* poison) {
  if (!device_.is_cpu()) {
    note_if_on_host(inputs, "has an input on the host");
    if (state_on_host_) {
      note_host_work("has state on the host");
    }
    if (!loaded_->opaque_shim.empty()) {
      note_host_work(concat("calls ", loaded_->opaque_shim, dispatcher::kMayUseHost));
    }
  }
  std::vector<SlimTensor> outputs(checked.manifest().outputs);
  {
    Slots slots(inputs.size() + outputs.size());
    const auto given = std::span(slots.handles).first(inputs.size());
    const auto made = std::span(slots.handles).last(outputs.size());
    std::ranges::transform(inputs, given.begin(), [](const SlimTensor& input) { return new_handle(input); });
    ContainerApi::Run* run = options_.instances == 1 ? api().run_alone : api().run;
    Call call(context_, checked.symbols());
    call.poison = poison;
    const cpu::Int4Layout layout(loaded_->int4_layout);
    const bool exact = std::ranges::find(options_.keep_float, kAttention) != options_.keep_float.end();
    cpu::ModelCall kernels(exact ? Precision::Exported : options_.precision, poison == nullptr);
    Traps traps;
    call.traps = checked.has_empty_size() ? &traps : nullptr;
    if (checked.has_empty_size() || std::ranges::any_of(inputs, is_integer)) {
      put_handler_first(SIGFPE);
    }
    const OwnChecks checks(checked, given, call);
    const int32_t status =
        run(handle_.get(), given.data(), given.size(), made.data(), made.size(), stream, &loaded_->executor);
    if (traps.were_touched()) {
      fail(ErrorKind::Run, "the compiled code reads an element of an empty tensor");
    }
    call.finish(status);
    std::ranges::transform(made, outputs.begin(),
                           [](AtenTensorHandle handle) { return handle != nullptr ? handle->tensor : SlimTensor(); });
  }
  detach(outputs);
  if (!device_.is_cpu()) {
    note_if_on_host(outputs, "has a result on the host");
  }
  return outputs;
}

}  // namespace slim::runner
