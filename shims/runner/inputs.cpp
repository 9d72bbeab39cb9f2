#include "runner/inputs.h"

#include "core/copy.h"
#include "core/views.h"

namespace slim::runner {
namespace {

constexpr int64_t kGpuAlignment = 16;  // what Inductor's GPU kernels assume

SlimTensor host_values(const SlimTensor& tensor, DType dtype) { return contiguous(to(tensor, dtype, kCpu)); }

bool same_values(const SlimTensor& a, const SlimTensor& b, DType dtype) {
  const SlimTensor first = host_values(a, dtype);
  return a.numel() == 0 || memcmp(first.bytes(), host_values(b, dtype).bytes(), first.span_bytes()) == 0;
}

bool has_broadcasts(const SlimTensor& tensor) {
  return without_broadcasts(tensor, tensor.strides()).numel() != tensor.numel();
}

}  // namespace

CheckedInputs::CheckedInputs(const Manifest& manifest, Device device, std::span<const SlimTensor> given)
    : manifest_(manifest), given_(given) {
  const size_t count = manifest.inputs.size();
  require(given.size() == count, manifest.name, " takes ", count, count == 1 ? " tensor" : " tensors", ", got ",
          given.size());
  for (size_t i = 0; i < count; ++i) {
    check_kind(i);
  }
  symbols_.reserve(manifest.symbols.size());
  for (const SymbolRule& symbol : manifest.symbols) {
    symbols_.push_back(symbol.value.evaluate(given, symbols_));
  }
  for (size_t i = 0; i < count; ++i) {
    check_sizes(i);
  }
  for (size_t i = 0; i < count; ++i) {
    prepare(i, manifest.inputs[i].device == DeviceType::CPU ? kCpu : device);
  }
}

void CheckedInputs::refuse(size_t index, const std::string& condition) const {
  const InputRule& rule = manifest_.inputs[index];
  std::string sizes;
  for (const DimRule& dim : rule.dims) {
    sizes += (sizes.empty() ? "" : ", ") + dim.label;
  }
  fail(ErrorKind::Input, "input ", index, " of ", manifest_.name, ": expected ", rule.dtype, "[", sizes, "]", condition,
       ", got ", given_[index]);
}

void CheckedInputs::check_kind(size_t index) const {
  const InputRule& rule = manifest_.inputs[index];
  if (kind_of(given_[index].dtype()) != kind_of(rule.dtype) || given_[index].dim() != std::ssize(rule.dims)) {
    refuse(index, "");
  }
}

void CheckedInputs::check_sizes(size_t index) const {
  const std::vector<DimRule>& dims = manifest_.inputs[index].dims;
  for (size_t d = 0; d < dims.size(); ++d) {
    const DimRule& dim = dims[d];
    const int64_t size = given_[index].sizes()[d];
    if (!dim.size.empty() && dim.size.evaluate(given_, symbols_) != size) {
      std::string condition;
      for (size_t s = 0; s < symbols_.size(); ++s) {
        const SymbolRule& symbol = manifest_.symbols[s];
        if (dim.size.uses_symbol(s)) {
          condition += concat(condition.empty() ? " with " : " and ", symbol.name, " = ", symbols_[s], " (from input ",
                              symbol.input, ")");
        }
      }
      refuse(index, condition);
    }
    const auto matches = [&](const Expression& choice) { return choice.evaluate(given_, symbols_) == size; };
    if (!dim.among.empty() && std::ranges::none_of(dim.among, matches)) {
      refuse(index, concat(" with dimension ", d, " equal to one of the dynamic sizes before it"));
    }
    if (size < dim.lowest || size > dim.highest) {
      refuse(index,
             concat(" with ", dim.label == "?" ? concat("dimension ", d) : dim.label,
                    size < dim.lowest ? " at least " : " at most ", size < dim.lowest ? dim.lowest : dim.highest));
    }
  }
}

void CheckedInputs::prepare(size_t index, Device device) {
  const InputRule& rule = manifest_.inputs[index];
  const SlimTensor& given = given_[index];
  Dims strides(rule.dims.size());
  for (size_t d = 0; d < strides.size(); ++d) {
    strides[d] = rule.dims[d].stride.evaluate(given_, symbols_);
  }
  const int64_t alignment = device.is_cpu() ? item_size(rule.dtype) : kGpuAlignment;
  const bool usable =
      given.dtype() == rule.dtype && given.device() == device && same_layout(given.sizes(), given.strides(), strides) &&
      reinterpret_cast<uintptr_t>(given.bytes()) % alignment == 0 && (rule.unwritten || !given.storage()->read_only());
  if (usable && given.strides() == strides) [[likely]] {
    return;
  }
  if (replaced_.empty()) {
    replaced_.assign(given_.begin(), given_.end());
  }
  // A usable tensor differs only in the strides of dimensions of size 1, but the model may read them.
  replaced_[index] = usable ? reinterpret(given, given.sizes(), strides, 0) : copy_input(index, strides, device);
  if (!usable && !rule.unwritten) {
    copies_.push_back({index, clone(replaced_[index])});
  }
}

SlimTensor CheckedInputs::copy_input(size_t index, const Dims& strides, Device device) const {
  const SlimTensor& given = given_[index];
  const DType dtype = manifest_.inputs[index].dtype;
  SlimTensor tensor = empty_strided(given.sizes(), strides, dtype, device);
  copy(without_broadcasts(tensor, strides), without_broadcasts(given, strides));
  if (!tensor.is_dense() && !same_values(tensor, given, dtype)) {
    refuse(index,
           concat(" with equal elements wherever its strides ", strides, " overlap, as in the exported example"));
  }
  // An integer that wrapped differs from its source by far more than a double's rounding.
  if (dtype != given.dtype() && kind_of(dtype) == DTypeKind::Integer && !same_values(tensor, given, DType::Float64)) {
    refuse(index, concat(" or integers that fit in ", dtype));
  }
  return tensor;
}

void CheckedInputs::write_back() const {
  std::string lost;
  for (const Copy& input : copies_) {
    const SlimTensor& given = given_[input.index];
    const SlimTensor& after = replaced_[input.index];
    const DType dtype = after.dtype();
    if (same_values(after, input.before, dtype)) {
      continue;
    }
    if (given.dtype() == dtype && !given.storage()->read_only() && !has_broadcasts(given)) {
      copy(given, after);
    } else if (lost.empty()) {
      lost = concat("input ", input.index, " of ", manifest_.name, ": the model changed it, but the change cannot ",
                    "reach the caller's ", given, "; pass a writable array of ", dtype);
    }
  }
  require(lost.empty(), lost);
}

}  // namespace slim::runner
