// From a shim's C arguments to its operator, for the generated entry points.
#pragma once

#include <bit>

#include "dispatch/table.h"

namespace slim::abi {

// A C argument of any type. The operator's parameter says how to read it.
inline uint64_t word(std::integral auto value) { return static_cast<uint64_t>(value); }
inline uint64_t word(double value) { return std::bit_cast<uint64_t>(value); }
inline uint64_t word(const void* value) { return reinterpret_cast<uintptr_t>(value); }

// Writes all the results to their slots, or none.
AOTITorchError call_shim(const dispatcher::Operator& op, const char* shim, std::optional<DeviceType> device,
                         const uint64_t* words, std::initializer_list<void*> slots) noexcept;

}  // namespace slim::abi
