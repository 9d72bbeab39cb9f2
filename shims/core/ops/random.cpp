#include "core/ops/random.h"

#include <limits>
#include <random>

#include "core/mutex.h"
#include "core/replay.h"

namespace slim::ops {
namespace {

Mutex sequence_mutex;
std::optional<RandomStream> sequence;
constinit thread_local RandomTape* tape = nullptr;

RandomStream next_in_sequence(int64_t count) {
  const std::scoped_lock lock(sequence_mutex);
  if (!sequence) {
    std::random_device system;
    sequence = {std::uniform_int_distribution<uint64_t>()(system), 0};
  }
  return {sequence->seed, std::exchange(sequence->offset, sequence->offset + count)};
}

}  // namespace

RandomTape::RandomTape() : outer_(std::exchange(tape, this)) {}

RandomTape::~RandomTape() { tape = outer_; }

void manual_seed(uint64_t seed) {
  const std::scoped_lock lock(sequence_mutex);
  sequence = {seed, 0};
}

RandomStream reserve_random(int64_t count) {
  note_host_work("draws random numbers, which a graph would repeat");
  if (tape == nullptr) [[likely]] {
    return next_in_sequence(count);
  }
  if (tape->next_ == tape->reserved_.size()) {
    tape->reserved_.push_back(next_in_sequence(count));
  }
  return tape->reserved_[tape->next_++];
}

void check_randint(const SlimTensor& out, int64_t low, int64_t high) {
  require(low < high, "there is no integer from ", low, " up to ", high);
  require_writable(out);
  dispatch(out.dtype(), [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      require(low >= int64_t{Limits::min()} && std::cmp_less_equal(high - 1, uint64_t{Limits::max()}), "integers from ",
              low, " up to ", high, " do not fit ", out.dtype());
    }
  });
}

int significand_digits(DType dtype) {
  switch (dtype) {
    case DType::BFloat16:
      return 8;
    case DType::Float16:
      return 11;
    case DType::Float32:
      return 24;
    case DType::Float64:
      return 53;
    default:
      fail(ErrorKind::Unsupported, "random fractions need a float dtype of 16 bits or more, got ", dtype);
  }
}

}  // namespace slim::ops
