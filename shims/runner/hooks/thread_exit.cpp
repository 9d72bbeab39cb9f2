#include "runner/hooks/thread_exit.h"

#include <dlfcn.h>
#include <pthread.h>

#include <new>

#include "core/mutex.h"

namespace slim::runner {
namespace {

struct Entry {
  void (*destroy)(void*);
  void* object;
  const void* library;
  pthread_t thread;
  Entry* next;
};
constinit Mutex mutex;
constinit Entry* entries = nullptr;  // newest first

template <class Matches>
void remove_entries(bool destroy, const Matches& matches) {
  const std::scoped_lock lock(mutex);
  for (Entry** link = &entries; *link != nullptr;) {
    Entry* entry = *link;
    if (!matches(*entry)) {
      link = &entry->next;
      continue;
    }
    if (destroy) {
      entry->destroy(entry->object);
    }
    *link = entry->next;
    delete entry;
  }
}

bool is_own(const Entry& entry) { return pthread_equal(entry.thread, pthread_self()) != 0; }

// A forked child has only the thread that forked; the objects of the others are gone.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { remove_entries(false, [](const Entry& entry) { return !is_own(entry); }); });
}

const void* base_of(const void* address) {
  Dl_info info{};
  dladdr(address, &info);
  return info.dli_fbase;
}

}  // namespace

int at_thread_exit(void (*destroy)(void*), void* object, void* library) noexcept {
  struct OnExit {
    ~OnExit() { remove_entries(true, is_own); }
  };
  thread_local const OnExit on_exit;
  auto* entry = new (std::nothrow) Entry{destroy, object, base_of(library), pthread_self(), nullptr};
  if (entry == nullptr) {
    return -1;
  }
  const std::scoped_lock lock(mutex);
  entry->next = entries;
  entries = entry;
  return 0;
}

void run_thread_destructors(const void* library) noexcept {
  const void* base = base_of(library);
  remove_entries(true, [&](const Entry& entry) { return entry.library == base; });
}

}  // namespace slim::runner
