#include "runner/model.h"

#include "core/copy.h"
#include "core/handle.h"
#include "runner/inputs.h"

namespace slim::runner {
namespace {

constexpr int kMostInstances = 1024;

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

// Puts the model's name before the message of whatever `action` throws.
template <class Action>
void naming(const char* before, const std::string& name, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    fail(error.kind(), before, name, ": ", error.what());
  }
}

}  // namespace

Model::Model(const ModelSource& source)
    : manifest_(source.manifest),
      device_(device_from_codes(static_cast<int32_t>(manifest_.device), source.device_index)),
      admission_(manifest_.name, source.instances) {
  require(source.instances >= 1 && source.instances <= kMostInstances, "instances must be from 1 to ", kMostInstances,
          ", got ", source.instances);
  naming("cannot load ", manifest_.name, [&] { container_.emplace(source, manifest_, device_); });
}

Container& Model::open_container() {
  if (!container_) {
    fail(ErrorKind::Run, manifest_.name, " is closed");
  }
  return *container_;
}

std::vector<SlimTensor> Model::run(std::span<const SlimTensor> inputs) {
  const Admission::Ticket ticket(admission_, false);
  Container& container = open_container();
  const CheckedInputs checked(manifest_, device_, inputs);
  std::vector<SlimTensor> outputs(manifest_.outputs);
  {
    Slots slots(inputs.size() + outputs.size());
    const std::span<AtenTensorHandle> all(slots.handles);
    for (size_t i = 0; i < inputs.size(); ++i) {
      all[i] = new_handle(checked.tensors()[i]);
    }
    naming("", manifest_.name, [&] { container.run(checked, all.first(inputs.size()), all.last(outputs.size())); });
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (AtenTensorHandle handle = all[inputs.size() + i]) {
        outputs[i] = handle->tensor;
      }
    }
  }
  detach(outputs);
  checked.write_back();
  return outputs;
}

std::vector<std::string> Model::weight_names() {
  const Admission::Ticket ticket(admission_, false);
  return open_container().weights().names();
}

SlimTensor Model::read_weight(std::string_view name) {
  const Admission::Ticket ticket(admission_, false);
  Container& container = open_container();
  SlimTensor weight;
  naming("", manifest_.name, [&] { weight = container.read_weight(name); });
  return weight;
}

void Model::update_weights(std::span<const NamedTensor> weights) {
  const Admission::Ticket ticket(admission_, true);
  Container& container = open_container();
  naming("", manifest_.name, [&] { container.update_weights(weights); });
}

void Model::close() {
  const Admission::Ticket ticket(admission_, true);
  container_.reset();
}

}  // namespace slim::runner
