// The operators on a paged cache of keys and values.
#pragma once

#include "core/ops/paged.h"

namespace slim::cpu {

void store_in_pages(const ops::PagedStore& op);
void attend_to_pages(const ops::PagedAttention& op);

}  // namespace slim::cpu
