// What compiled code assumes of an operator's result. It reads that through a raw pointer, and checks nothing.
#pragma once

#include "dispatch/value.h"
#include "runner/manifest/expression.h"

namespace slim::runner {

struct Assumed {
  // From a manifest's `gives` line, without that word.
  Assumed(std::string_view line, size_t symbols);

  bool is_tensor = true;
  std::optional<DType> dtype;
  // A size and a stride for each dimension, if they are recorded. An empty one depends on the data.
  std::optional<std::vector<std::pair<Expression, Expression>>> dims;
};

// Generated code takes a result for a temporary, and may write over it, unless the operator's schema says that it is a
// view. So one that lies in anyone else's memory, as an argument's or a cached copy's, is replaced by a copy.
void make_own(AtenTensorHandle result);

// Result `index` of a call, in the dtype and layout that the running model assumes. A shim is not told which of its
// calls this is, so there may be several choices: the result's sizes and the arguments' dtypes have to tell.
SlimTensor as_assumed(const dispatcher::Value& result, size_t index, std::vector<const Assumed*> choices,
                      std::span<const dispatcher::Value> arguments);

}  // namespace slim::runner
