#include "runner/model.h"

#include "core/copy.h"
#include "core/warning.h"
#include "runner/inputs.h"
#include "runner/precision.h"

namespace slim::runner {
namespace {

constexpr int kMostInstances = 1024;

}  // namespace

Model::Model(const ModelSource& source, Manifest manifest)
    : manifest_(std::make_shared<const Manifest>(std::move(manifest))),
      device_(device_from_codes(static_cast<int32_t>(manifest_->device), source.options.device_index)),
      admission_(manifest_->name, source.options.instances) {
  const int instances = source.options.instances;
  require(instances >= 1 && instances <= kMostInstances, "instances must be from 1 to ", kMostInstances, ", got ",
          instances);
  for (const std::string& doubt : manifest_->doubts) {
    if (manifest_->version >= 3) {
      fail(ErrorKind::Unsupported, "cannot load ", manifest_->name, ": ", doubt);
    }
    warn(concat(manifest_->name, ": ", doubt));  // a folder that was unpacked with this warning must still open
  }
  naming("cannot load ", manifest_->name, [&] { container_.emplace(source, *manifest_, device_); });
}

Model::Model(Model& original, std::vector<Weight> weights)
    : manifest_(original.manifest_),
      device_(original.device_),
      admission_(manifest_->name, original.admission_.capacity()) {
  naming("cannot clone ", manifest_->name,
         [&] { container_.emplace(original.container(), *manifest_, std::move(weights)); });
}

Model::~Model() { forget_model(*this); }

Container& Model::container() {
  if (!container_) {
    fail(ErrorKind::Run, manifest_->name, " is closed");
  }
  return *container_;
}

std::vector<SlimTensor> Model::run(std::span<const SlimTensor> inputs) {
  const Admission::Ticket ticket(admission_, false);
  Container& container = this->container();
  const CheckedInputs checked(*manifest_, device_, inputs);
  const Tickets turn(turns);
  std::vector<SlimTensor> outputs;
  naming("", manifest_->name, [&] { outputs = container.run(checked); });
  checked.write_back();
  return outputs;
}

std::vector<std::string> Model::weight_names() {
  const Admission::Ticket ticket(admission_, false);
  return names();
}

std::vector<std::string> Model::names() {
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (const Weight& weight : container().weights()) {
    if (seen.insert(weight.original_name).second) {
      names.push_back(weight.original_name);
    }
  }
  for (const auto& [other, kept] : manifest_->tied) {
    names.push_back(other);
  }
  return names;
}

const Weight& Model::weight(std::string_view name) {
  const Weight* found = container().find(manifest_->kept_name(name));
  if (found == nullptr) {
    fail(ErrorKind::Input, manifest_->name, ": it has no weight named '", name, "'; it has ", some_of(names()));
  }
  return *found;
}

SlimTensor Model::read_weight(std::string_view name) {
  const Admission::Ticket ticket(admission_, false);
  const Weight& found = weight(name);
  const Tickets turn(turns);
  container().synchronize();
  SlimTensor values = values_of(found);
  naming("", manifest_->name, [&] { container().check_usable(); });
  return values;
}

void Model::keep_state() {
  const Admission::Ticket ticket(admission_, true);
  container().keep_state();
}

void Model::close() {
  const Admission::Ticket ticket(admission_, true);
  forget_model(*this);
  const bool held_gpu_memory = container_ && !device_.is_cpu();
  container_.reset();
  if (held_gpu_memory) {  // its weights go back to the GPU, where other libraries may want the room
    try {
      allocator_for(device_.type).empty_cache();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost
    }
  }
}

}  // namespace slim::runner
