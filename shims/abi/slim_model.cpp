// slim_model_*.
#include "abi/boundary.h"
#include "abi/stable/libraries.h"
#include "abi/tensor_info.h"
#include "core/blocked.h"
#include "core/compact.h"
#include "core/copy.h"
#include "cpu/gemm/compact.h"
#include "dispatch/table.h"
#include "runner/crc32.h"
#include "runner/executor.h"
#include "runner/loader/check.h"
#include "runner/loading.h"
#include "runner/manifest/folder.h"
#include "runner/sharing.h"
#include "slimtensor/model.h"

using namespace slim;
using namespace slim::abi;

struct SlimModel {
  std::shared_ptr<runner::Model> model;
};

struct SlimInputRules {
  runner::Manifest manifest;
};

namespace {

runner::Model& model_of(SlimModel* model) { return *deref(model, "the model").model; }

template <class T>
std::span<T> list_of(T* items, size_t count, const char* what) {
  require(items != nullptr || count == 0, "the list of ", what, " is null");
  return {items, count};
}

runner::FileRange range_of(const SlimFileRange& range) { return {range.fd, range.offset, range.size}; }

std::vector<runner::NamedTensor> tensors_of(const SlimNamedTensor* weights, size_t count) {
  std::vector<runner::NamedTensor> result;
  for (const SlimNamedTensor& weight : list_of(weights, count, "weights")) {
    result.push_back({&deref(weight.name, "a weight's name"), unwrap(weight.tensor)});
  }
  return result;
}

std::vector<runner::Model*> models_of(SlimModel* const* models, size_t count) {
  std::vector<runner::Model*> result;
  for (SlimModel* model : list_of(models, count, "models")) {
    result.push_back(&model_of(model));
  }
  require(count != 0, "the list of models is empty");
  return result;
}

// It opens the folder, if there is one, but none of that's files.
runner::ModelSource source_of(const SlimModelSource& given) {
  require(given.struct_size == sizeof(SlimModelSource),
          "struct_size is not that of SlimModelSource; compile the program with this version's headers");
  runner::ModelSource source;
  source.folder = given.folder != nullptr ? std::make_shared<runner::Folder>(given.folder) : nullptr;
  source.name = given.name != nullptr ? given.name : "";
  source.own_state = given.own_state;
  source.library = range_of(given.library);
  source.manifest = given.folder != nullptr && given.manifest == nullptr ? "" : &deref(given.manifest, "the manifest");
  source.options = {given.instances == 0 ? 1 : given.instances, given.device_index,
                    given.precision != nullptr ? precision_from_name(given.precision) : Precision::Exported,
                    given.cuda_graphs};
  for (const char* pattern : list_of(given.keep_float, given.num_keep_float, "patterns")) {
    source.options.keep_float.emplace_back(&deref(pattern, "a pattern"));
  }
  for (const SlimNamedFile& cubin : list_of(given.cubins, given.num_cubins, "cubins")) {
    source.cubins.emplace_back(&deref(cubin.name, "a cubin's name"), range_of(cubin.range));
  }
  source.blob = range_of(given.blob);
  if (given.crc != nullptr) {
    (given.blob.size != 0 ? source.blob : source.library).crc = *given.crc;
  }
  source.weights = tensors_of(given.weights, given.num_weights);
  for (size_t i = 0; given.initial_weights != nullptr && i < given.num_weights; ++i) {
    source.weights[i].initial = given.initial_weights[i] != nullptr ? unwrap(given.initial_weights[i]) : SlimTensor();
  }
  for (const SlimBound& bound : list_of(given.bounds, given.num_bounds, "bounds")) {
    source.bounds.push_back({&deref(bound.name, "a bound's name"), bound.min, bound.max});
  }
  for (SlimModel* other : list_of(given.share_with, given.num_share_with, "models to share with")) {
    runner::share_with(model_of(other), source);
  }
  source.resolve = [&given](const char* name) -> const void* {
    if (!std::string_view(name).starts_with("aoti_torch_")) {
      return is_loaded_library(name) ? name : nullptr;
    }
    const void* shim = library_shim(name);
    return shim == nullptr && given.resolve != nullptr ? given.resolve(given.resolve_context, name) : shim;
  };
  return source;
}

std::vector<runner::ModelSource> sources_of(const SlimModelSource* given, size_t count) {
  std::vector<runner::ModelSource> sources;
  std::ranges::transform(list_of(given, count, "sources"), std::back_inserter(sources), source_of);
  return sources;
}

// Gives the caller all of them, or none.
void hand_over(std::vector<std::shared_ptr<runner::Model>> models, SlimModel** slots) {
  std::vector<std::unique_ptr<SlimModel>> made(models.size());
  std::ranges::transform(models, made.begin(), [](auto& each) { return std::make_unique<SlimModel>(SlimModel{each}); });
  std::ranges::transform(made, &deref(slots), [](auto& each) { return each.release(); });
}

void load(std::vector<runner::ModelSource> sources, bool share, SlimModel** slots) {
  deref(slots);
  for (runner::ModelSource& source : sources) {
    if (source.folder) {
      source.folder->describe(source);
    }
    std::ranges::for_each(source.libraries, load_library);
  }
  hand_over(runner::load_models(sources, share), slots);
}

SlimTensor read_only_bytes(const StorageRef& storage) {
  const StorageRef bytes = share(storage, storage->data(), storage->nbytes());
  bytes->set_read_only();
  return {bytes, DType::UInt8, Dims{static_cast<int64_t>(storage->nbytes())}, Dims{1}, 0};
}

const char* text_or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

// Null if the outputs are not described.
const runner::OutputRule* output_of(SlimModel* model, size_t output) {
  const runner::Manifest& manifest = model_of(model).manifest();
  require(std::cmp_less(output, manifest.outputs), manifest.name, " has ", manifest.outputs, " outputs, got index ",
          output);
  return manifest.output_rules.empty() ? nullptr : &manifest.output_rules[output];
}

const runner::InputRule& input_of(SlimModel* model, size_t input) {
  const runner::Manifest& manifest = model_of(model).manifest();
  require(input < manifest.inputs.size(), manifest.name, " has ", manifest.inputs.size(), " inputs, got index ", input);
  return manifest.inputs[input];
}

// Runs the model on input(0) to input(count - 1), and gives each output to deliver(i, handle) once none can fail.
template <class Input, class Deliver>
void run(runner::Model& model, size_t count, const Input& input, size_t slots, bool to_host, const Deliver& deliver) {
  require(std::cmp_equal(slots, model.manifest().outputs), model.manifest().name, " has ", model.manifest().outputs,
          " outputs, got room for ", slots);
  std::vector<SlimTensor> inputs;
  inputs.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    inputs.push_back(input(i));
  }
  std::vector<OwnedHandle> handles;
  handles.reserve(slots);
  for (const SlimTensor& output : model.run(inputs)) {
    handles.emplace_back(output.defined() ? new_handle(to_host ? to(output, output.dtype(), kCpu) : output) : nullptr);
  }
  for (size_t i = 0; i < slots; ++i) {
    deliver(i, handles[i].release());
  }
}

}  // namespace

AOTITorchError slim_crc32(SlimFileRange range, uint32_t* result) {
  return guarded([&] { deref(result) = runner::crc32_of(range_of(range)); });
}

AOTITorchError slim_map_file(SlimFileRange range, AtenTensorHandle* result) {
  return returning(result, [&] {
    using Watch = std::shared_ptr<runner::FileWatch>;
    const StorageRef mapping = runner::map_range(range_of(range));
    if (range.size < SLIM_LEAST_TO_MAP) {
      return read_only_bytes(mapping);
    }
    const StorageRef watched = Storage::wrap(mapping->data(), mapping->nbytes(), kCpu);
    watched->set_release([](void* watch) { delete static_cast<Watch*>(watch); },
                         new Watch(std::make_shared<runner::FileWatch>(range_of(range), mapping)));
    return read_only_bytes(watched);
  });
}

AOTITorchError slim_model_create(const SlimModelSource* source, SlimModel** model) {
  return slim_model_create_together(source, 1, false, model);
}

AOTITorchError slim_model_create_together(const SlimModelSource* sources, size_t count, bool share,
                                          SlimModel** models) {
  return guarded([&] { load(sources_of(sources, count), share, models); });
}

AOTITorchError slim_model_create_all(const SlimModelSource* source,
                                     void (*take)(void* context, const char* name, SlimModel* model), void* context) {
  return guarded([&] {
    require(take != nullptr && deref(source, "the source").folder != nullptr, "the folder or the function is null");
    const runner::ModelSource common = source_of(*source);
    const std::vector<std::string> names = common.folder->names();
    std::vector<runner::ModelSource> sources(names.size(), common);
    std::vector<SlimModel*> models(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      sources[i].name = names[i];
    }
    load(std::move(sources), true, models.data());
    for (size_t i = 0; i < names.size(); ++i) {
      take(context, names[i].c_str(), models[i]);
    }
  });
}

AOTITorchError slim_model_clone(SlimModel* model, SlimModel** clone) { return slim_model_clone_all(&model, 1, clone); }

AOTITorchError slim_model_clone_all(SlimModel* const* models, size_t count, SlimModel** clones) {
  return guarded([&] { hand_over(runner::clone_models(models_of(models, count)), clones); });
}

AOTITorchError slim_model_reset(SlimModel* model) { return slim_model_reset_all(&model, 1); }

AOTITorchError slim_model_reset_all(SlimModel* const* models, size_t count) {
  return guarded([&] { runner::reset_state(models_of(models, count)); });
}

AOTITorchError slim_model_keep_state(SlimModel* model) {
  return guarded([&] { model_of(model).keep_state(); });
}

AOTITorchError slim_model_open(const char* folder, int32_t instances, int32_t device_index, SlimModel** model) {
  SlimModelSource source{};
  source.struct_size = sizeof source;
  source.instances = instances;
  source.device_index = device_index;
  const AOTITorchError status = guarded([&] { source.folder = &deref(folder, "the folder"); });
  return status != AOTI_TORCH_SUCCESS ? status : slim_model_create(&source, model);
}

AOTITorchError slim_model_check(const SlimModelSource* source, SlimImportVisitor visit, void* context) {
  return guarded([&] {
    runner::ModelSource parts = source_of(deref(source, "the source"));
    if (parts.folder) {
      parts.folder->describe(parts);
    }
    // Only running their code would show what the folder's libraries have.
    runner::check_library(parts, !parts.libraries.empty(), [&](const char* name, bool built_in) {
      if (visit != nullptr) {
        visit(context, name, built_in, dispatcher::find_operator(name) != nullptr);
      }
    });
  });
}

AOTITorchError slim_model_describe(const SlimModelSource* sources, size_t count,
                                   void (*take)(void* context, const char* json), void* context) {
  return guarded([&] {
    require(take != nullptr && count != 0, "the function to call is null, or there is no source");
    const std::vector<runner::ModelSource> all = sources_of(sources, count);
    const runner::Options& options = all.front().options;
    const auto describe = [&](const runner::Manifest& each) {
      const std::vector<runner::Operand> operands = each.operands.value_or(std::vector<runner::Operand>());
      return runner::Json::object(
          {{"manifest", each}, {"reached", runner::reached(each, operands, options.precision, options.keep_float)}});
    };
    const runner::Json json = all.front().folder ? all.front().folder->description()
                                                 : runner::Json::list(runner::manifests_for(all), describe);
    take(context, json.text().c_str());
  });
}

AOTITorchError slim_model_close(SlimModel* model) {
  return guarded([&] { model_of(model).close(); });
}

void slim_model_delete(SlimModel* model) {
  // A model that cannot be closed was in use when the process forked, and its locks may be held for ever.
  if (model != nullptr && slim_model_close(model) == AOTI_TORCH_SUCCESS) {
    delete model;
  }
}

AOTITorchError slim_model_info(SlimModel* model, SlimModelInfo* info) {
  return guarded([&] {
    const runner::Model& self = model_of(model);
    deref(info) = {self.manifest().inputs.size(), static_cast<size_t>(self.manifest().outputs),
                   static_cast<int32_t>(self.device().type), self.device().index};
  });
}

AOTITorchError slim_model_input(SlimModel* model, size_t input, SlimInputInfo* info) {
  return guarded([&] {
    const runner::InputRule& rule = input_of(model, input);
    deref(info) = {static_cast<int32_t>(rule.dtype), static_cast<int32_t>(rule.device),
                   static_cast<int32_t>(rule.dims.size())};
  });
}

AOTITorchError slim_model_input_size(SlimModel* model, size_t input, int32_t dimension, SlimSizeInfo* info) {
  return guarded([&] {
    const std::vector<runner::DimRule>& dims = input_of(model, input).dims;
    require(dimension >= 0 && dimension < std::ssize(dims), "input ", input, " has ", dims.size(),
            " dimensions, got index ", dimension);
    const runner::DimRule& dim = dims[dimension];
    const std::optional<int64_t> fixed = dim.size.constant();
    deref(info) = {fixed.value_or(dim.lowest), fixed.value_or(dim.highest), dim.label.c_str()};
  });
}

AOTITorchError slim_model_input_name(SlimModel* model, size_t input, const char** name) {
  return guarded([&] { deref(name) = text_or_null(input_of(model, input).name); });
}

AOTITorchError slim_model_output(SlimModel* model, size_t output, SlimOutputInfo* info) {
  return guarded([&] {
    const runner::OutputRule* rule = output_of(model, output);
    const bool typed = rule != nullptr && rule->dtype;
    deref(info) = {rule != nullptr ? text_or_null(rule->name) : nullptr,
                   typed ? static_cast<int32_t>(*rule->dtype) : -1,
                   typed ? static_cast<int32_t>(rule->sizes.size()) : -1};
  });
}

AOTITorchError slim_model_output_size(SlimModel* model, size_t output, int32_t dimension, const char** size) {
  return guarded([&] {
    const runner::OutputRule* rule = output_of(model, output);
    require(rule != nullptr && dimension >= 0 && dimension < std::ssize(rule->sizes), "output ", output,
            " has no known dimension ", dimension);
    deref(size) = rule->sizes[dimension].c_str();
  });
}

AOTITorchError slim_model_metadata(SlimModel* model, const char* key, const char** value) {
  return guarded([&] {
    const auto& metadata = model_of(model).manifest().metadata;
    const auto found = metadata.find(std::string_view(&deref(key, "the key")));
    deref(value) = found != metadata.end() ? found->second.c_str() : nullptr;
  });
}

AOTITorchError slim_model_list_metadata(SlimModel* model, void (*visit)(void* context, const char* key),
                                        void* context) {
  return guarded([&] {
    require(visit != nullptr, "the function to call is null");
    for (const auto& [key, value] : model_of(model).manifest().metadata) {
      visit(context, key.c_str());
    }
  });
}

AOTITorchError slim_input_rules_create(const char* manifest, SlimInputRules** rules) {
  return guarded([&] {
    SlimInputRules*& slot = deref(rules);
    slot = new SlimInputRules{runner::Manifest(&deref(manifest, "the manifest"))};
  });
}

void slim_input_rules_delete(SlimInputRules* rules) { delete rules; }

AOTITorchError slim_input_rules_check(const SlimInputRules* given_rules, const AtenTensorHandle* inputs, size_t count,
                                      AtenTensorHandle* checked) {
  return guarded([&] {
    const runner::Manifest& rules = deref(given_rules, "the rules").manifest;
    const auto slots = list_of(checked, count, "results");
    std::vector<SlimTensor> given;
    std::ranges::transform(list_of(inputs, count, "inputs"), std::back_inserter(given), unwrap);
    const runner::CheckedInputs passed(rules, std::nullopt, given);
    passed.require_writable();
    std::vector<OwnedHandle> handles(count);
    for (size_t i = 0; i < count; ++i) {
      handles[i].reset(new_handle(rules.inputs[i].use == runner::Use::Written ? given[i] : passed.tensors()[i]));
    }
    std::ranges::transform(handles, slots.begin(), [](OwnedHandle& handle) { return handle.release(); });
  });
}

AOTITorchError slim_model_run(SlimModel* model, const AtenTensorHandle* inputs, size_t num_inputs,
                              AtenTensorHandle* outputs, size_t num_outputs) {
  return guarded([&] {
    const auto given = list_of(inputs, num_inputs, "inputs");
    const auto slots = list_of(outputs, num_outputs, "outputs");
    run(
        model_of(model), num_inputs, [&](size_t i) { return unwrap(given[i]); }, num_outputs, false,
        [&](size_t i, AtenTensorHandle handle) { slots[i] = handle; });
  });
}

AOTITorchError slim_model_run_arrays(SlimModel* model, const SlimTensorInfo* inputs, size_t num_inputs,
                                     SlimResult* outputs, size_t num_outputs) {
  return guarded([&] {
    const auto given = list_of(inputs, num_inputs, "inputs");
    const auto slots = list_of(outputs, num_outputs, "outputs");
    const auto input = [&](size_t i) { return tensor_of(given[i]); };
    run(model_of(model), num_inputs, input, num_outputs, true, [&](size_t i, AtenTensorHandle handle) {
      slots[i] = {handle, handle != nullptr ? info_of(handle->tensor) : SlimTensorInfo{}};
    });
  });
}

AOTITorchError slim_model_list_weights(SlimModel* model, void (*visit)(void* context, const char* name),
                                       void* context) {
  return guarded([&] {
    require(visit != nullptr, "the function to call is null");
    for (const std::string& name : model_of(model).weight_names()) {
      visit(context, name.c_str());
    }
  });
}

AOTITorchError slim_model_weight_info(SlimModel* model, const char* name, SlimWeightInfo* info) {
  return guarded([&] {
    const runner::Admission::Ticket ticket(model_of(model).admission(), false);
    const runner::Weight& weight = model_of(model).weight(&deref(name, "the weight's name"));
    deref(info) = {static_cast<int32_t>(weight.tensor.dtype()), static_cast<int32_t>(weight.tensor.dim()),
                   weight.tensor.sizes().data(), weight.parameter, weight.written};
  });
}

AOTITorchError slim_model_read_weight(SlimModel* model, const char* name, AtenTensorHandle* result) {
  return returning(result, [&] { return model_of(model).read_weight(&deref(name, "the weight's name")); });
}

AOTITorchError slim_model_stored_weight(SlimModel* model, const char* name, int64_t* offset, AtenTensorHandle* result) {
  return returning(result, [&] {
    const runner::Admission::Ticket ticket(model_of(model).admission(), false);
    const runner::Weight& weight = model_of(model).weight(&deref(name, "the weight's name"));
    deref(offset) = is_blocked(weight.tensor) ? -1 : weight.stored_at;
    return read_only_bytes(weight.tensor.storage());
  });
}

AOTITorchError slim_model_compact_weight(SlimModel* model, const char* name, bool transposed,
                                         AtenTensorHandle* result) {
  return returning(result, [&] {
    const runner::Admission::Ticket ticket(model_of(model).admission(), false);
    const runner::Weight& weight = model_of(model).weight(&deref(name, "the weight's name"));
    model_of(model).container().check_usable();
    return runner::is_held(weight) ? read_only_bytes(cpu::compact_copy(runner::as_operand(weight, transposed)).data)
                                   : empty({0}, DType::UInt8);
  });
}

AOTITorchError slim_model_update_weights(SlimModel* model, const SlimNamedTensor* weights, size_t count) {
  return slim_model_update_all(&model, 1, weights, count);
}

AOTITorchError slim_model_update_all(SlimModel* const* models, size_t num_models, const SlimNamedTensor* weights,
                                     size_t count) {
  return guarded([&] { runner::update_weights(models_of(models, num_models), tensors_of(weights, count)); });
}
