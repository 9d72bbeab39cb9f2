#include "runner/precision.h"

#include <fnmatch.h>

#include "core/compact.h"
#include "core/copy.h"
#include "core/views.h"
#include "runner/manifest/expression.h"

namespace slim::runner {
namespace {

bool reaches(Precision precision, const Operand& operand) {
  if (operand.kind == Operand::Product) {
    return operand.sizes.size() > 1 && compacts_matrices(precision, operand.dtype);
  }
  return operand.kind == Operand::Convolution && operand.dtype == DType::Float32 && operand.sizes.size() > 2 &&
         compacts_filters(precision, operand.sizes);
}

SlimTensor arranged(const SlimTensor& tensor, bool transposed) {
  return tensor.dim() > 2 ? as_filters(tensor) : transposed ? transpose(tensor, 0, 1) : tensor;
}

}  // namespace

bool StoredCompact::read_line(std::string_view key, std::string_view line) {
  if (key == "precision") {
    precision = precision_from_name(line);
  } else if (key == "keep-float") {
    keep_float.emplace_back(line);
  } else if (key == "gap") {
    const int64_t offset = parse_integer(take_field(line, ' '));
    gaps.push_back({static_cast<uint64_t>(offset), static_cast<uint64_t>(parse_integer(line))});
  } else if (key == "rounded" || key == "compact") {  // the second is of releases before 0.3
    const int64_t offset = parse_integer(take_field(line, ' '));
    const std::string_view use = take_field(line, ' ');
    const std::string_view company = take_field(line, ' ');
    require((use == "plain" || use == "transposed") && (company == "beside" || company == "alone"),
            "expected plain or transposed and beside or alone, got '", use, "' and '", company, "'");
    items.push_back({std::string(line), offset, use == "transposed", company == "alone", key == "compact"});
  } else {
    return false;
  }
  return true;
}

void StoredCompact::require_allowed(Precision asked) const {
  require(precision == Precision::Exported || asked == Precision::Exported || asked == precision,
          "it was unpacked with the precision ", name_of(precision), ", and cannot have ", name_of(asked),
          "; load its package for that");
}

StorageRef StoredCompact::supply(std::span<const Weight> weights) const {
  StorageRef whole = items.empty() ? StorageRef() : map_range(file);
  for (const Item& item : items) {
    const auto weight = std::ranges::find(weights, item.name, &Weight::original_name);
    if (weight == weights.end()) {
      fail(ErrorKind::Format, "its manifest has a compact weight '", item.name, "', which the model lacks");
    }
    const SlimTensor operand = as_operand(*weight, item.transposed);
    const CompactWeight form = compact_form(operand, copies_of(operand).precision(), item.in_blocks);
    if (item.offset < 0 || item.offset % kBlockGroupBytes != 0 ||
        item.offset > static_cast<int64_t>(whole->nbytes()) - form.nbytes()) {
      fail(ErrorKind::Format, "the compact weight '", item.name, "' is misaligned, or beyond the end of its file");
    }
    copies_of(operand).adopt(operand, form.key(), share(whole, whole->data() + item.offset, form.nbytes()), item.alone);
  }
  return whole;
}

std::set<std::string> reached(const Manifest& manifest, std::span<const Operand> operands, Precision precision,
                              std::span<const std::string> keep_float) {
  std::set<std::string> names;
  for (const Operand& each : operands) {
    if (reaches(precision, each) && !is_kept_float(manifest, each.name, keep_float)) {
      names.insert(each.name);
    }
  }
  return names;
}

std::vector<Operand> possible_operands(std::span<const Weight> weights) {
  std::vector<Operand> operands;
  for (const Weight& each : weights) {
    if (!each.written) {
      operands.push_back({each.tensor.dim() > 3 ? Operand::Convolution : Operand::Product, each.tensor.dtype(),
                          each.tensor.sizes(), each.original_name});
    }
  }
  return operands;
}

bool is_kept_float(const Manifest& manifest, const std::string& weight, std::span<const std::string> patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const auto matches = [&](const std::string& name) {
      return fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
    };
    return matches(weight) || std::ranges::any_of(manifest.tied, [&](const auto& names) {
             return names.second == weight && matches(names.first);
           });
  });
}

bool is_held(const Weight& weight) {
  const SlimTensor& tensor = weight.tensor;
  const bool filters = tensor.dim() > 2 && tensor.dim() <= 5;
  return (filters || tensor.dim() == 2) && tensor.numel() > 0 && is_compacted(tensor) &&
         (!filters ||
          (tensor.dtype() == DType::Float32 && compacts_filters(copies_of(tensor).precision(), tensor.sizes())));
}

SlimTensor as_operand(const Weight& weight, bool transposed) {
  require(is_held(weight), "the weight '", weight.original_name, "' is not one that is held at a precision");
  return arranged(weight.tensor, transposed);
}

SlimTensor values_of(const Weight& weight) {
  const SlimTensor& tensor = weight.tensor;
  if (!is_constant(tensor) || !copies_of(tensor).alone()) {
    return clone(tensor);
  }
  const SlimTensor values = empty(tensor.sizes(), tensor.dtype());
  for (const bool transposed : {false, true}) {
    const SlimTensor operand = as_operand(weight, transposed);
    if (const CompactWeight form = find_compact(operand, copies_of(operand)); form.data) {
      copy(arranged(values, transposed), expanded(form, operand.sizes()));
    }
  }
  return values;
}

}  // namespace slim::runner
