#include "runner/inputs.h"

#include "core/copy.h"
#include "core/pages.h"
#include "core/views.h"

namespace slim::runner {
namespace {

constexpr int64_t kGpuAlignment = 16;  // what Inductor's GPU kernels assume

SlimTensor host_values(const SlimTensor& tensor, DType dtype) { return contiguous(to(tensor, dtype, kCpu)); }

bool has_broadcasts(const SlimTensor& tensor) {
  return without_broadcasts(tensor, tensor.strides()).numel() != tensor.numel();
}

}  // namespace

bool same_values(const SlimTensor& a, const SlimTensor& b, DType dtype) {
  const SlimTensor first = host_values(a, dtype);
  return a.sizes() == b.sizes() &&
         (a.numel() == 0 || memcmp(first.bytes(), host_values(b, dtype).bytes(), first.span_bytes()) == 0);
}

CheckedInputs::CheckedInputs(const Manifest& manifest, std::optional<Device> device, std::span<const SlimTensor> given)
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
  for (const Guard& guard : manifest.guards) {
    if (guard.holds.evaluate(given, symbols_) == 0) [[unlikely]] {
      fail(ErrorKind::Input, "the inputs of ", manifest.name, ": expected ", guard.text, ", got them",
           values_in(guard.holds));
    }
  }
  for (size_t i = 0; i < count; ++i) {
    prepare(i, !device ? given[i].device() : manifest.inputs[i].device == DeviceType::CPU ? kCpu : *device);
  }
}

std::string CheckedInputs::name_of(size_t index) const {
  const std::string& name = manifest_.inputs[index].name;
  return concat("input ", index, name.empty() ? "" : concat(" (", name, ")"), " of ", manifest_.name);
}

// As " with n = 3 (from input 0)".
std::string CheckedInputs::values_in(const Expression& expression) const {
  std::string text;
  for (size_t s = 0; s < symbols_.size(); ++s) {
    const SymbolRule& symbol = manifest_.symbols[s];
    if (expression.uses_symbol(s)) {
      text += concat(text.empty() ? " with " : " and ", symbol.name, " = ", symbols_[s], " (from input ", symbol.input,
                     ")");
    }
  }
  return text;
}

void CheckedInputs::refuse(size_t index, const std::string& condition, const std::string& advice) const {
  const InputRule& rule = manifest_.inputs[index];
  std::string sizes;
  for (const DimRule& dim : rule.dims) {
    sizes += (sizes.empty() ? "" : ", ") + dim.label;
  }
  fail(ErrorKind::Input, name_of(index), ": expected ", rule.dtype, "[", sizes, "]", condition, ", got ", given_[index],
       advice);
}

void CheckedInputs::check_kind(size_t index) const {
  const InputRule& rule = manifest_.inputs[index];
  const DTypeKind kind = kind_of(given_[index].dtype());
  const bool is_mask = kind == DTypeKind::Bool && kind_of(rule.dtype) == DTypeKind::Integer;
  if ((kind != kind_of(rule.dtype) && !is_mask) || given_[index].dim() != std::ssize(rule.dims)) {
    refuse(index, "");
  }
}

void CheckedInputs::check_sizes(size_t index) {
  const std::vector<DimRule>& dims = manifest_.inputs[index].dims;
  for (size_t d = 0; d < dims.size(); ++d) {
    const DimRule& dim = dims[d];
    const int64_t size = given_[index].sizes()[d];
    if (!dim.size.empty() && dim.size.evaluate(given_, symbols_) != size) {
      refuse(index, values_in(dim.size));
    }
    const auto matches = [&](const Expression& choice) { return choice.evaluate(given_, symbols_) == size; };
    if (!dim.among.empty() && std::ranges::none_of(dim.among, matches)) {
      refuse(index, concat(" with dimension ", d, " equal to one of the dynamic sizes before it"));
    }
    if (size < dim.lowest || size > dim.highest) {
      const std::string key = dim.label == "?" ? concat("(", index, ", ", d, ")") : concat("\"", dim.label, "\"");
      const std::string advice =
          concat(". If the model can take that, load it with bounds={", key, ": (", std::min(size, dim.lowest), ", ",
                 size > dim.highest || dim.highest == INT64_MAX ? "None" : to_text(dim.highest), ")}");
      refuse(index,
             concat(" with ", dim.label == "?" ? concat("dimension ", d) : dim.label,
                    size < dim.lowest ? " at least " : " at most ", size < dim.lowest ? dim.lowest : dim.highest),
             dim.exact ? "" : advice);
    }
    if (size < dim.untried_below) {
      untried_.push_back({static_cast<int64_t>(index), size, ceil_div(dim.untried_below, std::max<int64_t>(size, 1))});
    }
    has_empty_size_ = has_empty_size_ || (size == 0 && !dim.size.constant());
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
  const bool usable = rule.use != Use::Scratch && given.dtype() == rule.dtype && given.device() == device &&
                      same_layout(given.sizes(), given.strides(), strides) &&
                      reinterpret_cast<uintptr_t>(given.bytes()) % alignment == 0 &&
                      (rule.use == Use::Unwritten || !given.storage()->read_only());
  if (rule.unusual_layout || !usable) [[unlikely]] {
    doubt_layout(index, strides);
  }
  if (usable && given.strides() == strides) [[likely]] {
    return;
  }
  if (replaced_.empty()) {
    replaced_.assign(given_.begin(), given_.end());
  }
  // A usable tensor differs only in the strides of dimensions of size 1, but the model may read them.
  replaced_[index] = usable ? reinterpret(given, given.sizes(), strides, 0) : copy_input(index, strides, device);
  if (!usable && rule.use != Use::Unwritten && rule.use != Use::Scratch) {
    copies_.push_back({index, rule.use == Use::Written && can_write(index) ? SlimTensor() : clone(replaced_[index])});
  }
}

// Where strides are a guess, a dense input that has the recorded ones in another order may be as the example was.
void CheckedInputs::doubt_layout(size_t index, const Dims& strides) const {
  const InputRule& rule = manifest_.inputs[index];
  const SlimTensor& given = given_[index];
  bool rival = given.is_dense() && !same_layout(given.sizes(), given.strides(), strides);
  for (int64_t d = 0; d < given.dim(); ++d) {
    rival = rival && (rule.dims[d].stride_guessed || given.size(d) == 1 || given.stride(d) == strides[d]);
  }
  if (rival || rule.unusual_layout) {
    fail(ErrorKind::Input, name_of(index), ": the package does not record all its strides. They are taken to be ",
         strides,
         rival ? concat(", but the example may have had this array's, ", given.strides()) : ", which is only a guess",
         rule.unusual_layout ? ". Export it" : ". Pass an array with the former if that is right; else export it",
         " with slimtensor.export(), or from a contiguous example");
  }
}

bool CheckedInputs::can_write(size_t index) const {
  const SlimTensor& given = given_[index];
  return given.dtype() == manifest_.inputs[index].dtype && !given.storage()->read_only() && !has_broadcasts(given);
}

void CheckedInputs::require_writable() const {
  for (size_t i = 0; i < given_.size(); ++i) {
    if (manifest_.inputs[i].use == Use::Written && !can_write(i)) {
      refuse(i, ", writable and of that very dtype, since the model changes it");
    }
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
    if (input.before.defined() && same_values(after, input.before, dtype)) {
      continue;
    }
    if (can_write(input.index)) {
      copy(given, after);
    } else if (lost.empty()) {
      lost = concat(name_of(input.index), ": the model changed it, but the change cannot ", "reach the caller's ",
                    given, "; pass a writable array of ", dtype);
    }
  }
  require(lost.empty(), lost);
}

}  // namespace slim::runner
