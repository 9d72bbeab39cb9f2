#include "runner/container.h"

#include "core/packed.h"
#include "runner/call.h"
#include "runner/cpu_features.h"

namespace slim::runner {
namespace {

constexpr int32_t kParameter = 1;  // of the container's ConstantType

}  // namespace

Container::Container(const ModelSource& source, const Manifest& manifest, Device device)
    : instances_(source.instances), file_(source.library.fd) {
  const StorageRef file = map_range(source.library);
  require_cpu_features(manifest.cpu_features);
  const ContainerApi& api = library_.emplace(*file).api();
  WeightLoader loader(file);
  {
    Call call(&loader);
    ContainerApi::Container created = nullptr;
    call.finish(api.create(&created, instances_, to_text(device).c_str(), nullptr));
    handle_ = {created, {&api}};
  }
  check_counts(manifest);
  name_weights(manifest, loader.finish());
  if (instances_ > 1) {
    check_stateless();
  }
  if (std::ranges::none_of(weights_, &Weight::file_backed)) {
    file_.reset();
  }
}

size_t Container::count(int32_t (*counter)(ContainerApi::Container, size_t*)) const {
  size_t result = 0;
  Call call;
  call.finish(counter(handle_.get(), &result));
  return result;
}

template <class T>
T Container::property(ContainerApi::Property<T>* getter, size_t index) const {
  T result{};
  Call call;
  call.finish(getter(handle_.get(), index, &result));
  return result;
}

void Container::check_counts(const Manifest& manifest) const {
  const size_t inputs = count(library_->api().count_inputs);
  if (inputs != manifest.inputs.size()) {
    fail(ErrorKind::Format, "its library takes ", inputs, " inputs, but ", manifest.inputs.size(), " are described");
  }
  const size_t outputs = count(library_->api().count_outputs);
  if (std::cmp_not_equal(outputs, manifest.outputs)) {
    fail(ErrorKind::Unsupported, "its library gives ", outputs, " outputs, but its call spec has ", manifest.outputs,
         ". A model that changes a Parameter is compiled so; make that a buffer and export it again");
  }
}

void Container::name_weights(const Manifest& manifest, std::vector<Weight> loaded) {
  const ContainerApi& api = library_->api();
  const size_t total = count(api.count_weights);
  for (size_t i = 0; i < total; ++i) {
    if (property(api.weight_is_folded, i)) {
      continue;
    }
    if (weights_.size() == loaded.size()) {
      fail(ErrorKind::Unsupported, "its weights are not in its library");
    }
    NamedWeight weight{loaded[weights_.size()], property(api.weight_name, i), property(api.weight_original_name, i)};
    const auto known = manifest.written.find(weight.name);
    weight.written = known != manifest.written.end() ? known->second : property(api.weight_type, i) != kParameter;
    if (!weight.written) {
      weight.tensor.storage()->set_packed_copies(std::make_unique<PackedCopies>(weight.file_backed));
    }
    weights_.push_back(std::move(weight));
  }
}

void Container::check_stateless() const {
  if (const auto state = std::ranges::find_if(weights_, &NamedWeight::written); state != weights_.end()) {
    fail(ErrorKind::Unsupported, "it cannot have ", instances_, " instances: they would share the buffer '",
         state->original_name, "', which a call may change. Load it once for each state that you want");
  }
}

void Container::run(std::span<AtenTensorHandle> inputs, std::span<AtenTensorHandle> outputs) {
  if (file_ && file_->changed()) {
    fail(ErrorKind::Run, "its file, which holds its weights, was overwritten; load it again");
  }
  ContainerApi::Run* run = instances_ == 1 ? library_->api().run_alone : library_->api().run;
  Call call;
  call.finish(run(handle_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(), nullptr, nullptr));
}

}  // namespace slim::runner
