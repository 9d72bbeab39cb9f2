#include "runner/loading.h"

#include "core/compact.h"
#include "runner/manifest/folder.h"
#include "runner/sharing.h"

namespace slim::runner {
namespace {

void require_sizes(std::span<const Manifest> manifests, std::span<const Bound> bounds) {
  for (const Bound& bound : bounds) {
    if (std::ranges::none_of(manifests, [&](const Manifest& each) { return each.has_size(bound.name); })) {
      std::vector<std::string> names(manifests.front().symbols.size());
      std::ranges::transform(manifests.front().symbols, names.begin(), &SymbolRule::name);
      fail(ErrorKind::Input, manifests.front().name, " has no dynamic size named '", bound.name, "' to bound; it has ",
           some_of(names));
    }
  }
}

void require_partners(const Manifest& manifest, std::span<const ModelSource> sources) {
  for (const std::string& partner : manifest.partners) {
    require(std::ranges::find(sources, partner, &ModelSource::name) != sources.end(), manifest.name,
            " shares state with ", partner, ". Take them together, with load_all(), slim_model_create_all() or --all; ",
            "or give it a copy of its own, with own_state or --own-state");
  }
}

void require_effect(std::span<const std::shared_ptr<Model>> models, const Options& options) {
  const std::string& name = models.front()->manifest().name;
  for (const std::string& pattern : options.keep_float) {
    const auto has_match = [&](const std::shared_ptr<Model>& model) {
      return std::ranges::any_of(model->container().weights(), [&](const Weight& weight) {
        return is_kept_float(model->manifest(), weight.original_name, {&pattern, 1});
      });
    };
    require(pattern == kAttention || std::ranges::any_of(models, has_match), "keep_float: no weight of ", name,
            " matches '", pattern, "'; it has ", some_of(models.front()->weight_names()));
  }
  const auto is_reached = [&](const std::shared_ptr<Model>& model) {
    const Manifest& manifest = model->manifest();
    return !reached(manifest, manifest.operands.value_or(possible_operands(model->container().weights())),
                    options.precision, options.keep_float)
                .empty();
  };
  require(options.precision == Precision::Exported || std::ranges::any_of(models, is_reached), "the precision ",
          name_of(options.precision), " reaches no weight of ", name, ". `slimtensor inspect` says what int8 reaches, ",
          "and the manual's page on quantizing which weights each precision is for");
}

}  // namespace

std::vector<Manifest> manifests_for(std::span<const ModelSource> sources) {
  require(!sources.empty(), "the list of sources is empty");
  std::vector<Manifest> manifests;
  for (const ModelSource& source : sources) {
    const Manifest& manifest = manifests.emplace_back(source.manifest, source.bounds);
    if (source.options.precision != Precision::Exported && manifest.device != DeviceType::CPU) {
      fail(ErrorKind::Unsupported, "the precision ", name_of(source.options.precision), " is only for the CPU, and ",
           manifest.name, " is for cuda; export it in bfloat16, or with torchao's int4 weights");
    }
    if (!source.own_state) {
      require_partners(manifest, sources);
    }
  }
  require_sizes(manifests, sources.front().bounds);
  return manifests;
}

void share_with(Model& other, ModelSource& source) {
  const Admission::Ticket ticket(other.admission(), false);
  const Container& container = other.container();
  if (source.folder) {
    source.folder_copies.insert(container.folder_copies().begin(), container.folder_copies().end());
  } else {
    std::ranges::copy(container.weights(), std::back_inserter(source.namesakes));
  }
}

std::vector<std::shared_ptr<Model>> load_models(std::span<ModelSource> sources, bool share) {
  std::vector<Manifest> manifests = manifests_for(sources);
  const Options asked = sources.front().options;
  std::vector<std::shared_ptr<Model>> models;
  for (ModelSource& source : sources) {
    for (size_t earlier = 0; share && earlier < models.size(); ++earlier) {
      share_with(*models[earlier], source);
    }
    const std::vector<NamedTensor> given = source.weights;
    if (source.folder) {  // and the choices that it was unpacked with, which were checked then
      source.folder->read_weights(source);
      source.options.precision = std::max(source.options.precision, source.compact.precision);
      std::ranges::copy(source.compact.keep_float, std::back_inserter(source.options.keep_float));
    }
    auto model = std::make_shared<Model>(source, std::move(manifests[models.size()]));
    Model* const loaded = models.emplace_back(std::move(model)).get();
    enrol(*loaded);
    if (!given.empty() && (source.folder || !loaded->container().was_supplied())) {
      update_weights({&loaded, 1}, given);
      loaded->keep_state();
    }
  }
  require_effect(models, asked);
  return models;
}

}  // namespace slim::runner
