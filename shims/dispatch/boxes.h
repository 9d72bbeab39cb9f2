// The stable ABI's form of values: 64 bits each, whose meaning only a schema tells. A box owns what it points to.
#pragma once

#include "dispatch/schema.h"

// A list does not own its items: whoever unboxes it takes them.
struct StableListOpaque {
  std::vector<uint64_t> items;
};
struct StringOpaque {
  std::string text;
};

namespace slim::dispatcher {

// Throws unless every type of the schema has a box.
void require_boxable(const Schema& schema);
// The value is of the type.
uint64_t to_box(Type type, const Value& value);
// Empties the box.
Value from_box(Type type, uint64_t box, Arena& arena);

}  // namespace slim::dispatcher
