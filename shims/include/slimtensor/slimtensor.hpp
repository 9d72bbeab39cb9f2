// Running an unpacked model from C++17. What fails throws slimtensor::Error.
#ifndef SLIMTENSOR_SLIMTENSOR_HPP
#define SLIMTENSOR_SLIMTENSOR_HPP

#include <slimtensor/kernels.h>

#include <algorithm>
#include <map>
#include <memory>
#include <slimtensor/guards.hpp>
#include <slimtensor/tensor.hpp>
#include <string>
#include <utility>
#include <vector>

namespace slimtensor {

// Those of Python's load(). An empty text is left unset.
struct Options {
  std::string name;  // of the model, in a folder that has several
  int32_t instances = 1;
  int32_t device_index = -1;
  std::string precision;
  bool cuda_graphs = false;
  std::map<std::string, std::pair<int64_t, int64_t>> bounds;  // the least and the most of a dynamic size
  bool own_state = false;
  std::vector<std::string> keep_float;
};

// A fixed size has min == max, and one with no bound has INT64_MAX.
struct InputSize {
  std::string name;
  int64_t min, max;
};

// A name is empty if the package does not have it.
struct Input {
  std::string name;
  int32_t dtype;
  std::vector<InputSize> sizes;
};

struct Output {
  std::string name;
  int32_t dtype;                   // -1 if it is not known, and then there are no sizes
  std::vector<std::string> sizes;  // as "16" or "2*batch"
};

inline void load_library(const std::string& path) { check(slim_load_library(path.c_str())); }

// Any thread may call a model. Results outlive it.
class Model {
 public:
  // Loads a folder that `slimtensor unpack` made, which runs its code.
  explicit Model(const std::string& folder, const Options& options = {}) {
    with_source(folder, options, [&](const SlimModelSource& source) {
      SlimModel* model = nullptr;
      check(slim_model_create(&source, &model));
      model_.reset(model);
    });
  }

  // Every model of a folder by its name, sharing weights and state.
  static std::map<std::string, Model> load_all(const std::string& folder, const Options& options = {}) {
    std::map<std::string, Model> models;
    with_source(folder, options, [&](const SlimModelSource& source) {
      const auto take = [](void* context, const char* name, SlimModel* model) {
        static_cast<std::map<std::string, Model>*>(context)->emplace(name, Model(model));
      };
      check(slim_model_create_all(&source, take, &models));
    });
    return models;
  }

  // For the C functions, which borrow it.
  SlimModel* handle() const noexcept { return model_.get(); }

  std::vector<Input> inputs() const {
    std::vector<Input> all;
    for (size_t index = 0, count = info().num_inputs; index < count; ++index) {
      SlimInputInfo input{};
      const char* name = nullptr;
      check(slim_model_input(handle(), index, &input));
      check(slim_model_input_name(handle(), index, &name));
      all.push_back({name != nullptr ? name : "", input.dtype, {}});
      for (int32_t d = 0; d < input.dim; ++d) {
        SlimSizeInfo size{};
        check(slim_model_input_size(handle(), index, d, &size));
        all.back().sizes.push_back({size.name, size.min, size.max});
      }
    }
    return all;
  }

  std::vector<Output> outputs() const {
    std::vector<Output> all;
    for (size_t index = 0, count = info().num_outputs; index < count; ++index) {
      SlimOutputInfo output{};
      check(slim_model_output(handle(), index, &output));
      all.push_back({output.name != nullptr ? output.name : "", output.dtype, {}});
      for (int32_t d = 0; d < output.dim; ++d) {
        const char* size = nullptr;
        check(slim_model_output_size(handle(), index, d, &size));
        all.back().sizes.emplace_back(size);
      }
    }
    return all;
  }

  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> all;
    for (const std::string& key : listed(slim_model_list_metadata)) {
      const char* value = nullptr;
      check(slim_model_metadata(handle(), key.c_str(), &value));
      all.emplace(key, value);
    }
    return all;
  }

  // Inputs in the order of inputs(), and results in that of outputs(), on the model's device.
  std::vector<Tensor> run(const std::vector<Tensor>& tensors) const {
    std::vector<AtenTensorHandle> given(tensors.size());
    std::transform(tensors.begin(), tensors.end(), given.begin(), [](const Tensor& tensor) { return tensor.handle(); });
    std::vector<AtenTensorHandle> made(info().num_outputs);
    std::vector<Tensor> results(made.size());
    check(slim_model_run(handle(), given.data(), given.size(), made.data(), made.size()));
    std::transform(made.begin(), made.end(), results.begin(), [](AtenTensorHandle result) { return Tensor(result); });
    return results;
  }

  template <class... Tensors>
  std::vector<Tensor> operator()(const Tensors&... tensors) const {
    return run({tensors...});
  }

  std::vector<Tensor> run_by_name(const std::map<std::string, Tensor>& tensors) const {
    const std::vector<Input> wanted = inputs();
    std::vector<Tensor> ordered;
    std::string names;
    for (const Input& input : wanted) {
      if (input.name.empty()) {
        throw Error(SLIM_ERROR_INPUT, "the package does not name its inputs; use run(), or slimtensor.export()");
      }
      names += (names.empty() ? "" : ", ") + input.name;
      if (const auto found = tensors.find(input.name); found != tensors.end()) {
        ordered.push_back(found->second);
      }
    }
    if (ordered.size() != wanted.size() || tensors.size() != wanted.size()) {
      std::string given;
      for (const auto& named : tensors) {
        given += (given.empty() ? "" : ", ") + named.first;
      }
      throw Error(SLIM_ERROR_INPUT, "the model takes (" + names + "), but was given (" + given + ")");
    }
    return run(ordered);
  }

  // Another model on the same weights, with its own copy of the present state.
  Model clone() const {
    SlimModel* other = nullptr;
    check(slim_model_clone(handle(), &other));
    return Model(other);
  }

  // Puts the state back as it was at load.
  void reset() { check(slim_model_reset(handle())); }

  std::vector<std::string> weight_names() const { return listed(slim_model_list_weights); }

  // A copy.
  Tensor weight(const std::string& name) const {
    AtenTensorHandle result = nullptr;
    check(slim_model_read_weight(handle(), name.c_str(), &result));
    return Tensor(result);
  }

  // Changes all of them or none.
  void update_weights(const std::map<std::string, Tensor>& weights) {
    std::vector<SlimNamedTensor> named;
    named.reserve(weights.size());
    for (const auto& [name, tensor] : weights) {
      named.push_back({name.c_str(), tensor.handle()});
    }
    check(slim_model_update_weights(handle(), named.data(), named.size()));
  }

 private:
  struct Delete {
    void operator()(SlimModel* model) const noexcept { slim_model_delete(model); }
  };

  explicit Model(SlimModel* model) : model_(model) {}

  template <class Use>
  static void with_source(const std::string& folder, const Options& options, const Use& use) {
    std::vector<const char*> patterns;
    patterns.reserve(options.keep_float.size());
    for (const std::string& pattern : options.keep_float) {
      patterns.push_back(pattern.c_str());
    }
    std::vector<SlimBound> bounds;
    bounds.reserve(options.bounds.size());
    for (const auto& [name, range] : options.bounds) {
      bounds.push_back({name.c_str(), range.first, range.second});
    }
    SlimModelSource source{};
    source.struct_size = sizeof source;
    source.folder = folder.c_str();
    source.name = options.name.empty() ? nullptr : options.name.c_str();
    source.instances = options.instances;
    source.device_index = options.device_index;
    source.precision = options.precision.empty() ? nullptr : options.precision.c_str();
    source.cuda_graphs = options.cuda_graphs;
    source.own_state = options.own_state;
    source.keep_float = patterns.data();
    source.num_keep_float = patterns.size();
    source.bounds = bounds.data();
    source.num_bounds = bounds.size();
    use(source);
  }

  SlimModelInfo info() const {
    SlimModelInfo result{};
    check(slim_model_info(handle(), &result));
    return result;
  }

  std::vector<std::string> listed(decltype(slim_model_list_weights)* list) const {
    std::vector<std::string> names;
    const auto add = [](void* context, const char* name) {
      static_cast<std::vector<std::string>*>(context)->emplace_back(name);
    };
    check(list(handle(), add, &names));
    return names;
  }

  std::unique_ptr<SlimModel, Delete> model_;
};

}  // namespace slimtensor

#endif
