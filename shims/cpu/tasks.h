// Numbered tasks for a team whose threads may run at different speeds.
#pragma once

#include <vector>

#include "core/parallel.h"
#include "cpu/kernels.h"

namespace slim::cpu {

// Each thread works through its own consecutive share, which keeps its data in its cache and lets it prefetch.
// It then helps a few neighbours to finish theirs.
class Tasks {
 public:
  Tasks(int64_t count, int threads) : count_(count), taken_(threads > 1 ? threads : 0) {}

  // Each thread of a team of at most `threads` calls this once; between them they call f(task) once per task.
  template <class F>
  void run(int thread, int team, const F& f) {
    constexpr int64_t kNeighbours = 3;
    const int64_t shares = std::ssize(taken_);
    for (int64_t task = 0; shares == 0 && task < count_; ++task) {
      f(task);
    }
    const int64_t visits = team < shares ? shares : std::min(shares, 1 + kNeighbours);
    for (int64_t visit = 0; visit < visits; ++visit) {
      const int64_t share = (thread + visit) % shares;
      const auto take = [&] {
        return count_ * share / shares + taken_[share].count.fetch_add(1, std::memory_order_relaxed);
      };
      for (int64_t task = take(); task < count_ * (share + 1) / shares; task = take()) {
        f(task);
      }
    }
  }

 private:
  struct alignas(kCacheLine) Counter {
    std::atomic<int64_t> count{0};
  };
  int64_t count_;
  std::vector<Counter> taken_;
};

// Starts to fetch a row, if it is not null, that the calling thread may just have written: a folded bias, say. Tiles
// would wait for each of its lines in turn.
inline void fetch_row(const std::byte* row, int64_t nbytes) {
  constexpr int64_t kMostBytes = 8192;
  for (int64_t at = 0; row != nullptr && at < std::min(nbytes, kMostBytes); at += kCacheLine) {
    __builtin_prefetch(row + at);
  }
}

// How many threads to use for this many multiply-adds: waking the team is not worth it for few.
inline int threads_for(double products) { return products < 1e6 ? 1 : num_threads(); }

}  // namespace slim::cpu
