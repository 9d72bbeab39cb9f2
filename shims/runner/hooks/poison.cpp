#include "runner/hooks/poison.h"

#include <cmath>

#include "core/copy.h"
#include "core/ops/random.h"
#include "core/pages.h"
#include "core/replay.h"
#include "core/scalar.h"
#include "core/views.h"

namespace slim::runner {
namespace {

// But for the order of a sum.
bool agree(const SlimTensor& a, const SlimTensor& b) {
  constexpr float kTolerance = 1e-2;
  if (!a.defined() || same_values(a, b, a.dtype())) {
    return true;
  }
  if (kind_of(a.dtype()) != DTypeKind::Float || a.sizes() != b.sizes()) {
    return false;
  }
  const SlimTensor first = contiguous(to(a, DType::Float32, kCpu));
  const SlimTensor second = contiguous(to(b, DType::Float32, kCpu));
  return std::equal(
      first.data<float>(), first.data<float>() + first.numel(), second.data<float>(), [](float x, float y) {
        return x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) <= kTolerance * (std::abs(y) + kTolerance);
      });
}

std::vector<SlimTensor> copies(std::span<const SlimTensor> tensors) {
  std::vector<SlimTensor> made(tensors.size());
  std::ranges::transform(tensors, made.begin(), clone_preserve_strides);
  return made;
}

void assign(const SlimTensor& to, const SlimTensor& values) {
  copy(without_broadcasts(to, to.strides()), without_broadcasts(values, to.strides()));
}

}  // namespace

Poison::Poison(uint8_t value, int64_t reach, std::span<const Weight> weights) : value_(value), reach_(reach) {
  for (const Weight& weight : weights) {
    weights_.insert(weight.tensor.storage().get());
  }
}

void Poison::surround(const SlimTensor& tensor) {
  constexpr int64_t kLeastMargin = 4096;
  const StorageRef& storage = tensor.storage();
  if (!storage || !storage->owns_data() || storage->packed_copies() != nullptr || weights_.contains(storage.get())) {
    return;
  }
  check_margins(false);
  const auto nbytes = static_cast<int64_t>(storage->nbytes());
  const int64_t margin = round_up(reach_ * nbytes + 1, kLeastMargin);
  const SlimTensor whole = empty({nbytes + 2 * margin}, DType::UInt8, storage->device());
  copy(whole, Scalar(int64_t{value_}).element(DType::UInt8, storage->device()));
  copy(narrow(whole, 0, margin, nbytes), {storage, DType::UInt8, Dims{nbytes}, Dims{1}, 0});
  buffers_.push_back({whole, margin});
  storage->trade_memory(*share(whole.storage(), whole.bytes() + margin, nbytes));
}

void Poison::check_margins(bool all) {
  std::erase_if(buffers_, [&](const Buffer& buffer) {
    if (!all && buffer.whole.storage()->use_count() > 1) {
      return false;
    }
    for (const int64_t start : {int64_t{0}, buffer.whole.numel() - buffer.margin}) {
      const SlimTensor margin = to(narrow(buffer.whole, 0, start, buffer.margin), DType::UInt8, kCpu);
      const auto* bytes = margin.data<uint8_t>();
      intact_ = intact_ && bytes[0] == value_ && memcmp(bytes, bytes + 1, buffer.margin - 1) == 0;
    }
    return true;
  });
}

bool Poison::intact() {
  check_margins(true);
  return intact_;
}

std::vector<SlimTensor> try_call(
    const CheckedInputs& checked, std::span<const Weight> weights,
    const std::function<std::vector<SlimTensor>(std::span<const SlimTensor>, Poison*)>& call) {
  require(!is_recording(),
          "its first call with so small a batch is a trial, which cannot be captured; make that one first");
  std::vector<SlimTensor> state;
  for (const Weight& weight : weights) {
    if (weight.written) {
      state.push_back(weight.tensor);
    }
  }
  const auto set_state = [&](std::span<const SlimTensor> values) {
    for (size_t i = 0; i < state.size(); ++i) {
      assign(state[i], values[i]);
    }
  };
  struct Outcome {
    std::vector<SlimTensor> inputs, outputs = {}, state = {};
    bool intact = false;
  };
  const std::vector<SlimTensor> before = copies(state);
  ops::RandomTape tape;
  const auto attempt = [&](uint8_t value) {
    tape.rewind();
    // The code is right where the size, and so a buffer, is that many times larger.
    Poison poison(value, std::ranges::max(checked.untried(), {}, &Untried::times).times - 1, weights);
    Outcome outcome{copies(checked.tensors())};
    try {
      outcome.outputs = call(outcome.inputs, &poison);
      outcome.intact = poison.intact();
      outcome.state = copies(state);
    } catch (...) {
      set_state(before);
      throw;
    }
    set_state(before);
    return outcome;
  };
  // As floats, the first is NaN and the second is a plain positive number.
  const Outcome first = attempt(0xff);
  Outcome second = attempt(0x41);
  const Untried& small = checked.untried().front();
  require(first.intact && second.intact && std::ranges::equal(first.outputs, second.outputs, agree) &&
              std::ranges::equal(first.inputs, second.inputs, agree) &&
              std::ranges::equal(first.state, second.state, agree),
          "its code goes out of bounds where the first size of input ", small.input, " is ", small.size,
          ". If the model can take that, load it with bounds={(", small.input, ", 0): (", small.size, ", None)}");
  set_state(second.state);
  for (size_t i = 0; i < second.inputs.size(); ++i) {
    if (checked.manifest().inputs[i].use != Use::Unwritten) {
      assign(checked.tensors()[i], second.inputs[i]);
    }
  }
  return std::move(second.outputs);
}

}  // namespace slim::runner
