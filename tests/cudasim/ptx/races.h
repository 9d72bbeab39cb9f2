// Finds accesses of two threads to the same memory, one of them a write, that nothing puts in order.
//
// In shared memory, a block's barrier orders all threads and `bar.warp.sync` the lanes of a warp. In global memory,
// nothing orders two blocks. Each word remembers one read and one write, so a race can be missed, but none is made up.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace cudasim::ptx {

class Races {
 public:
  enum Kind : uint8_t {
    kRead,
    kWrite,
    kIdleWrite,    // it changes nothing, as when several threads store one value
    kCopyStarted,  // by cp.async, which may write from now on
  };
  struct Thread {
    int warp, lane;
  };

  explicit Races(size_t shared_bytes) : shared_((shared_bytes + 3) / 4) {}

  void start_block() { block_start_ = block_barrier_ = ++now_; }
  void order_block() { block_barrier_ = ++now_; }
  void order_warp(int warp) { warp_barriers_[warp] = ++now_; }
  // A kernel with a fence may hand data from block to block by a protocol of its own.
  void trust_blocks() { trusts_blocks_ = true; }

  // Both throw a Fault at a race.
  void shared(Thread thread, uint64_t offset, uint32_t size, Kind kind);
  void global(uint64_t address, uint32_t size, Kind kind);

 private:
  struct Access {
    uint32_t time = 0, lanes = 0;
    int8_t warp = 0;    // -1: several
    uint8_t bytes = 0;  // of its word, a bit for each
  };
  struct Word {
    Access read, write;
  };
  static constexpr uint64_t kPageWords = 256;

  template <class IsOrdered>
  static void visit(Word& word, Access access, Kind kind, const IsOrdered& is_ordered, const char* where);

  std::vector<Word> shared_;
  std::unordered_map<uint64_t, std::array<Word, kPageWords>> global_;
  std::pair<uint64_t, Word*> recent_page_{};
  uint32_t now_ = 0, block_start_ = 0, block_barrier_ = 0;
  std::array<uint32_t, 32> warp_barriers_{};
  bool trusts_blocks_ = false;
};

}  // namespace cudasim::ptx
