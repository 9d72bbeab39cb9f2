#include "races.h"

#include <algorithm>

#include "../fault.h"

namespace cudasim::ptx {
namespace {

// Accesses are aligned to their size.
uint8_t bytes_of_word(uint64_t address, uint32_t size) { return ((1 << std::min(size, 4U)) - 1) << address % 4; }

}  // namespace

template <class IsOrdered>
void Races::visit(Word& word, Access access, Kind kind, const IsOrdered& is_ordered, const char* where) {
  const auto is_open = [&](const Access& earlier) {
    return (earlier.bytes & access.bytes) != 0 && !is_ordered(earlier);
  };
  const bool wrote_it_too = word.write.warp == access.warp && (word.write.lanes & access.lanes) != 0;
  const bool read_it_alone = word.read.warp == access.warp && word.read.lanes == access.lanes;
  if ((kind == kRead || kind == kWrite) && is_open(word.write) && !wrote_it_too) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "race: a %s after a write of another %s", kind == kRead ? "read" : "write", where);
  }
  if ((kind == kWrite || kind == kCopyStarted) && is_open(word.read) && !read_it_alone) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "race: a write after a read of another %s", where);
  }
  Access& kept = kind == kRead ? word.read : word.write;
  if (kept.bytes == 0 || is_ordered(kept) || (kind != kRead && kept.warp != access.warp)) {
    kept = access;
  } else if (kept.bytes == access.bytes) {
    kept.lanes |= access.lanes;
    kept.warp = kept.warp == access.warp ? access.warp : -1;
  }
}

void Races::shared(Thread thread, uint64_t offset, uint32_t size, Kind kind) {
  const Access access{now_, 1U << thread.lane, static_cast<int8_t>(thread.warp), bytes_of_word(offset, size)};
  const auto is_ordered = [&](const Access& earlier) {
    return earlier.time < block_barrier_ || (earlier.warp == thread.warp && earlier.time < warp_barriers_[thread.warp]);
  };
  for (uint64_t word = offset / 4; 4 * word < offset + size; ++word) {
    visit(shared_[word], access, kind, is_ordered, "thread, in shared memory");
  }
}

// Here a block stands for a thread: its earlier accesses are in order, and so a warp and a lane never match.
void Races::global(uint64_t address, uint32_t size, Kind kind) {
  if (trusts_blocks_) {
    return;
  }
  const uint64_t page = address / 4 / kPageWords;
  if (recent_page_.first != page) {
    recent_page_ = {page, global_[page].data()};
  }
  const auto is_ordered = [&](const Access& earlier) { return earlier.time >= block_start_; };
  for (uint64_t word = address / 4; 4 * word < address + size; ++word) {
    Word& found = recent_page_.second[word % kPageWords];
    visit(found, {now_, 1, 0, bytes_of_word(address, size)}, kind, is_ordered, "block, in global memory");
    found.read.lanes = found.write.lanes = 0;
    if (kind == kIdleWrite) {  // this block may now read what it wrote
      found.write.time = now_;
    }
  }
}

}  // namespace cudasim::ptx
