#include "core/thread_pool.h"

#include <pthread.h>

#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/futex.h"

namespace slim {
namespace {

constexpr size_t kApart = 128;  // bytes between words that different threads write

// What a share reads first lies on the caller's stack, from its argument upwards. Following those pointers one by one
// would wait for the caller's cache each time.
void fetch_frames(const void* data) {
  constexpr size_t kBytes = 2048;
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < kBytes; at += kLine) {
    __builtin_prefetch(static_cast<const std::byte*>(data) + at);
  }
}

// Each worker is offered the share of its own number, which keeps that share's data in its cache. A worker that is
// late, as on a busy machine, is not waited for: the caller takes its share. That is safe, since a caller that has
// finished its own share with another not yet begun cannot have met a barrier.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  ~Pool() {
    share_ = nullptr;
    for (const auto& worker : workers_) {
      worker->offer();
    }
    for (const auto& worker : workers_) {
      pthread_join(worker->id, nullptr);
    }
  }

  bool is_running() const { return unfinished_.value.load() != 0; }

  void run(Share share, void* data, int team) {
    grow(team - 1);
    share_ = share;
    data_ = data;
    team_ = team;
    unfinished_.value.store(team, std::memory_order_relaxed);
    const std::span helpers(workers_.data(), team - 1);
    for (const auto& worker : helpers) {
      worker->offer();
    }
    share(data, 0, team);
    uint32_t left = unfinished_.value.fetch_sub(1) - 1;
    for (const auto& worker : helpers) {
      if (left != 0 && worker->take()) {
        share(data, worker->number, team);
        left = unfinished_.value.fetch_sub(1) - 1;
      }
    }
    for (; left != 0; left = unfinished_.value.load()) {
      unfinished_.wait(left);
    }
  }

 private:
  struct alignas(kApart) Worker {
    Pool* pool = nullptr;
    int number = 0;
    pthread_t id{};
    Futex turn;  // odd while its share is on offer

    void offer() {
      turn.value.fetch_add(1);
      turn.wake_all();
    }
    bool take() {
      uint32_t seen = turn.value.load();
      return seen % 2 != 0 && turn.value.compare_exchange_strong(seen, seen + 1);
    }
  };

  void grow(size_t count) {
    workers_.reserve(count);
    while (workers_.size() < count) {
      auto worker = std::make_unique<Worker>();
      worker->pool = this;
      worker->number = static_cast<int>(workers_.size()) + 1;
      if (const int code = pthread_create(&worker->id, nullptr, work, worker.get()); code != 0) {
        fail(ErrorKind::OutOfMemory, "cannot start thread ", worker->number + 1, " of ", count + 1, " (",
             std::generic_category().message(code), "); ask for fewer with set_num_threads or OMP_NUM_THREADS");
      }
      pthread_setname_np(worker->id, "slimtensor");
      workers_.push_back(std::move(worker));
    }
  }

  static void* work(void* argument) {
    Worker& self = *static_cast<Worker*>(argument);
    Pool& pool = *self.pool;
    while (true) {
      if (const uint32_t seen = self.turn.value.load(); seen % 2 == 0) {
        self.turn.wait(seen);
      } else if (self.take()) {
        if (pool.share_ == nullptr) {
          return nullptr;
        }
        fetch_frames(pool.data_);
        pool.share_(pool.data_, self.number, pool.team_);
        if (pool.unfinished_.value.fetch_sub(1) == 1) {
          pool.unfinished_.wake_all();
        }
      }
    }
  }

  std::vector<std::unique_ptr<Worker>> workers_;
  Share share_ = nullptr;  // null tells the workers to end
  void* data_ = nullptr;
  int team_ = 0;
  Futex unfinished_;
};

constinit thread_local Pool* pool = nullptr;

// A forked child has none of its parent's workers. Ending them first makes each side start its own.
[[gnu::constructor]] void watch_forks() { pthread_atfork(end_pool, nullptr, nullptr); }

// A key's destructor runs after those of thread_local objects, which may still compute, and not at exit().
void end_with_this_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    if (pthread_key_create(&made, [](void*) { end_pool(); }) != 0) {
      throw std::bad_alloc();
    }
    return made;
  }();
  pthread_setspecific(key, &key);
}

}  // namespace

void run_on_pool(Share share, void* data, int team) {
  if (pool == nullptr) {
    end_with_this_thread();
    pool = new Pool;
  }
  pool->run(share, data, team);
}

void end_pool() noexcept {
  if (pool != nullptr && !pool->is_running()) {
    delete std::exchange(pool, nullptr);
  }
}

}  // namespace slim
