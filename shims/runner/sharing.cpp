#include "runner/sharing.h"

#include "core/mutex.h"
#include "core/packed.h"

namespace slim::runner {
namespace {

using Models = std::vector<std::shared_ptr<Model>>;

// Guards the list, and each listed model's container against being closed. Nothing is waited for under it.
constinit Mutex mutex;
std::vector<Model*>& open_models() {
  static auto* const models = new std::vector<Model*>;  // a model can outlive static destructors
  return *models;
}

// Whether some weight of the model is in the memory of one of the tensors.
bool shares(Model& model, const Extents& tensors) {
  return std::ranges::any_of(model.container().weights(),
                             [&](const Weight& weight) { return tensors.overlap(weight.tensor); });
}

std::vector<Admission*> admissions_of(std::span<Model* const> models) {
  std::vector<Admission*> admissions(models.size());
  std::ranges::transform(models, admissions.begin(), [](Model* model) { return &model->admission(); });
  return admissions;
}

Models sharers_of(const Extents& tensors) {
  Models found;
  const std::scoped_lock lock(mutex);
  found.reserve(open_models().size());
  for (Model* model : open_models()) {
    if (auto alive = shares(*model, tensors) ? model->weak_from_this().lock() : nullptr) {
      found.push_back(std::move(alive));
    }
  }
  return found;
}

// Has stage(weight, updates) add what is to be written, and writes it while no model that sees it is running.
template <class Stage>
void write(std::span<Model* const> models, const Stage& stage) {
  std::vector<Update> updates;
  for (Model* model : models) {
    const Admission::Ticket ticket(model->admission(), false);
    const Container& container = model->container();
    naming("", model->manifest().name, [&] {
      container.check_usable();
      for (const Weight& weight : container.weights()) {
        stage(weight, updates);
      }
    });
  }
  std::vector<SlimTensor> written(updates.size());
  std::ranges::transform(updates, written.begin(), &Update::target);
  const Extents targets(written);
  for (;;) {
    const Models sharers = sharers_of(targets);
    std::vector<Model*> all(sharers.size());
    std::ranges::transform(sharers, all.begin(), &Models::value_type::get);
    const Tickets tickets(admissions_of(all), true);
    if (sharers_of(targets) != sharers) {
      continue;  // one was cloned or closed during the wait
    }
    for (Model* model : all) {
      model->container().synchronize();  // queued calls still read the old values
    }
    try {
      std::ranges::for_each(updates, &Update::write);
      for (Model* model : all) {
        model->container().notice_writes(targets);
      }
    } catch (...) {
      for (Model* model : all) {
        model->container().abandon();
      }
      throw;
    }
    return;
  }
}

}  // namespace

void forget_model(Model& model) noexcept {
  const std::scoped_lock lock(mutex);
  std::erase(open_models(), &model);
}

void enrol(Model& model) {
  std::vector<SlimTensor> state;
  for (const Weight& weight : model.container().weights()) {
    if (weight.written) {
      state.push_back(weight.tensor);
    }
  }
  const Extents extents(state);
  std::set<std::shared_ptr<Admission>> turns;
  const std::scoped_lock lock(mutex);
  for (Model* other : open_models()) {
    if (!state.empty() && shares(*other, extents)) {
      model.container().share_state_with(other->container());
      turns.insert(other->turns.begin(), other->turns.end());
    }
  }
  if (!state.empty() && turns.empty()) {
    turns.insert(std::make_shared<Admission>(concat("the state of ", model.manifest().name), 1));
  }
  model.turns.assign(turns.begin(), turns.end());
  open_models().push_back(&model);
}

void adopt_packed_copies(Weight& weight) {
  const SlimTensor& tensor = weight.tensor;
  if (!is_constant(tensor) || tensor.storage()->data() == nullptr) {
    return;
  }
  const std::scoped_lock lock(mutex);
  for (Model* model : open_models()) {
    for (const Weight& other : model->container().weights()) {
      const StorageRef& storage = other.tensor.storage();
      if (storage->data() == tensor.storage()->data() && storage->nbytes() == tensor.storage()->nbytes() &&
          is_constant(other.tensor) && copies_of(other.tensor).precision() == copies_of(tensor).precision()) {
        weight.tensor = {storage, tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.storage_offset()};
        return;
      }
    }
  }
}

Models clone_models(std::span<Model* const> models) {
  // A model with state has one place, so one ticket keeps its calls away.
  const Tickets tickets(admissions_of(models), false);
  std::vector<Admission*> turns;
  for (const Model* model : models) {
    std::ranges::transform(model->turns, std::back_inserter(turns), [](const auto& each) { return each.get(); });
  }
  const Tickets turn(std::move(turns), false);
  std::vector<std::vector<Weight>> weights;
  for (Model* model : models) {
    const Container& container = model->container();
    naming("", model->manifest().name, [&] { container.check_state(); });
    container.synchronize();
    weights.push_back(container.weights());
  }
  copy_state(weights);
  Models clones;
  for (size_t i = 0; i < models.size(); ++i) {
    enrol(*clones.emplace_back(std::make_shared<Model>(*models[i], std::move(weights[i]))));
  }
  return clones;
}

void update_weights(std::span<Model* const> models, std::span<const NamedTensor> given) {
  std::vector<std::string> known;
  for (Model* model : models) {
    std::ranges::copy(model->weight_names(), std::back_inserter(known));
  }
  const std::set<std::string_view> is_known(known.begin(), known.end());
  std::map<std::string_view, const NamedTensor*> by_name;
  for (const NamedTensor& item : given) {
    const std::string_view name = models.front()->manifest().kept_name(item.name);
    if (!is_known.contains(name) && !models.front()->manifest().unused.contains(name)) {
      fail(ErrorKind::Input, models.front()->manifest().name, ": it has no weight named '", item.name, "'; it has ",
           some_of(known));
    }
    const NamedTensor& first = *by_name.emplace(name, &item).first->second;
    require(&first == &item || same_values(first.tensor, item.tensor, item.tensor.dtype()),
            models.front()->manifest().name, ": '", first.name, "' and '", item.name,
            "' are one tied weight, but were given different values");
  }
  write(models, [&](const Weight& weight, std::vector<Update>& updates) {
    if (const auto found = by_name.find(weight.original_name);
        found != by_name.end() &&
        !(weight.file_backed && found->second->tensor.bytes() == weight.tensor.bytes())) {  // as after take_mapped()
      updates.emplace_back(weight, found->second->tensor);
    }
  });
}

void reset_state(std::span<Model* const> models) {
  write(models, [](const Weight& weight, std::vector<Update>& updates) {
    if (weight.written) {
      updates.emplace_back(weight, weight.initial);
    }
  });
}

}  // namespace slim::runner
