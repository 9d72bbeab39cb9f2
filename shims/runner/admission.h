// Admits calls to a model. The container's own queue is not used: a failed run wakes none of its waiters.
#pragma once

#include <atomic>
#include <condition_variable>
#include <forward_list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace slim::runner {

class Admission {
 public:
  Admission(std::string name, int capacity) : name_(std::move(name)), capacity_(capacity), free_(capacity) {}

  int capacity() const { return capacity_; }

  // Waits for one place, or for all of them, and holds it. Throws where the wait could never end: if the thread
  // already has a place, or if another thread was using the model when the process forked.
  class Ticket {
   public:
    Ticket(Admission& admission, bool exclusive);
    ~Ticket();
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

   private:
    Admission& admission_;
    int places_;
    Ticket* outer_;
  };

 private:
  void count_user();

  std::string name_;
  int capacity_;
  std::atomic<uint64_t> users_{0};  // the low half counts; the high half tells which process they are in
  std::mutex mutex_;
  std::condition_variable changed_;
  int free_;
  int waiting_for_all_ = 0;  // they go first, so that a stream of calls cannot starve them
};

// A ticket for each, taken in the order of their addresses so that no two takers wait for each other.
class Tickets {
 public:
  Tickets(std::vector<Admission*> admissions, bool exclusive);
  explicit Tickets(std::span<const std::shared_ptr<Admission>> sorted);
  Tickets(const Tickets&) = delete;
  Tickets& operator=(const Tickets&) = delete;

 private:
  std::forward_list<Admission::Ticket> held_;  // the last taken is first, and goes first
};

}  // namespace slim::runner
