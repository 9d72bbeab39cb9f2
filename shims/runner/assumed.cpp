#include "runner/assumed.h"

#include <set>

#include "core/copy.h"
#include "core/views.h"
#include "runner/hooks/call.h"

namespace slim::runner {
namespace {

// Of a result that has these `own` sizes, in the running call.
Dims sizes_of(const Assumed& assumed, const Dims& own) {
  if (!assumed.dims) {
    return own;
  }
  Dims sizes;
  for (const auto& [size, stride] : *assumed.dims) {
    sizes.push_back(!size.empty()               ? size.evaluate({}, Call::current()->symbols())
                    : sizes.size() < own.size() ? own[sizes.size()]
                                                : -1);
  }
  return sizes;
}

// Those that are not recorded come from `others`.
Dims strides_of(const Assumed& assumed, Dims others) {
  for (size_t d = 0; assumed.dims && d < others.size(); ++d) {
    const Expression& stride = (*assumed.dims)[d].second;
    others[d] = stride.empty() ? others[d] : stride.evaluate({}, Call::current()->symbols());
  }
  return others;
}

DType dtype_among(std::span<const Assumed* const> choices, DType own, std::span<const dispatcher::Value> arguments) {
  std::set<DType> wanted;
  for (const Assumed* choice : choices) {
    wanted.insert(choice->dtype.value_or(own));
  }
  if (wanted.size() > 1) {
    const std::vector<dispatcher::Value> leaves = dispatcher::leaves_of(arguments);
    std::erase_if(wanted, [&](DType dtype) {
      return std::ranges::none_of(leaves, [&](const dispatcher::Value& leaf) {
        return leaf.kind == SLIM_VALUE_TENSOR && leaf.tensor->tensor.dtype() == dtype;
      });
    });
  }
  require(wanted.size() == 1 || wanted.contains(own), "the model's calls of it expect several dtypes, and this call ",
          "may be any of them");
  return wanted.size() == 1 ? *wanted.begin() : own;
}

SlimTensor converted(const SlimTensor& tensor, std::vector<const Assumed*>& choices,
                     std::span<const dispatcher::Value> arguments) {
  const Dims& sizes = tensor.sizes();
  const Dims first_sizes = sizes_of(*choices[0], sizes);
  std::erase_if(choices, [&](const Assumed* choice) { return sizes_of(*choice, sizes) != sizes; });
  require(!choices.empty(), "it gave ", tensor, " where the model expects sizes ", first_sizes);
  const DType dtype = dtype_among(choices, tensor.dtype(), arguments);
  require(kind_of(tensor.dtype()) <= std::max(kind_of(dtype), DTypeKind::Integer), "it gave ", tensor,
          " where the model expects ", dtype);
  std::erase_if(choices, [&](const Assumed* choice) { return choice->dtype.value_or(tensor.dtype()) != dtype; });
  if (std::ranges::any_of(choices, [&](const Assumed* choice) {
        return same_layout(sizes, strides_of(*choice, tensor.strides()), tensor.strides());
      })) {
    return to(tensor, dtype, tensor.device());
  }
  const Dims strides = strides_of(*choices[0], contiguous_strides(sizes));
  require(is_dense(sizes, strides) || strides == strides_of(*choices[0], tensor.strides()), "it gave strides ",
          tensor.strides(), " where the model expects others");
  const SlimTensor laid_out = empty_strided(sizes, strides, dtype, tensor.device());
  copy(without_broadcasts(laid_out, strides), without_broadcasts(tensor, strides));
  return laid_out;
}

}  // namespace

Assumed::Assumed(std::string_view line, size_t symbols) {
  const auto expression = [&](std::string_view text) {
    Expression made = text == "?" ? Expression() : Expression(text);
    made.validate({}, symbols);
    return made;
  };
  const std::string_view name = take_field(line, ' ');
  is_tensor = name != "nothing";
  if (is_tensor && name != "?") {
    dtype = dtype_from_name(name);
  }
  if (line != "any") {
    auto& all = dims.emplace();
    while (!line.empty()) {
      std::string_view dim = take_field(line, ' ');
      Expression size = expression(take_field(dim, ':'));
      all.emplace_back(std::move(size), expression(dim));
    }
  }
}

void make_own(AtenTensorHandle result) {
  if (const Storage* storage = result != nullptr ? result->tensor.storage().get() : nullptr;
      storage != nullptr && (!storage->owns_data() || storage->use_count() > 1 || storage->read_only())) [[unlikely]] {
    assign_handle(result, clone_preserve_strides(result->tensor));
  }
}

SlimTensor as_assumed(const dispatcher::Value& result, size_t index, std::vector<const Assumed*> choices,
                      std::span<const dispatcher::Value> arguments) {
  try {
    require(result.kind == SLIM_VALUE_TENSOR, "it gave no tensor where the model expects one");
    return choices.empty() ? result.tensor->tensor : converted(result.tensor->tensor, choices, arguments);
  } catch (const Error& error) {
    fail(error.kind(), "result ", index, ": ", error.what());
  }
}

}  // namespace slim::runner
