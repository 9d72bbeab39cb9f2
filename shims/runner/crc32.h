// The CRC-32 of zip archives. zlib's takes longer than all the rest of loading a model and running it once.
#pragma once

#include "runner/file.h"

namespace slim::runner {

// Reads the range, on several threads if it is large, and leaves none of it mapped.
uint32_t crc32_of(const FileRange& range);

}  // namespace slim::runner
