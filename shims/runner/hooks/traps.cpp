#include "runner/hooks/traps.h"

#include "runner/file.h"

namespace slim::runner {

// The code was compiled for a size of 2 or more, so it reaches about as far as such a tensor would.
std::byte* Traps::address_for(const SlimTensor& empty) {
  constexpr double kLeast = 1 << 20;
  constexpr double kMost = 1 << 30;
  double reach = 4.0 * static_cast<double>(empty.item_size());
  for (const int64_t size : empty.sizes()) {
    reach *= static_cast<double>(size != 0 ? size : 2);
  }
  const size_t nbytes = std::bit_ceil(static_cast<size_t>(std::clamp(reach, kLeast, kMost)));
  if (zones_.empty() || zones_.front().memory->nbytes() < nbytes) {
    zones_.emplace_front(reserve_addresses(nbytes));
  }
  return zones_.front().memory->data() + zones_.front().memory->nbytes() / 2;
}

}  // namespace slim::runner
