// The shims that come in families: constants, item and scalar_to_tensor.
#include "abi/boundary.h"
#include "core/item.h"
#include "slimtensor/shim.h"

using namespace slim;
using namespace slim::abi;

namespace {

// The core's type for each dtype, by the name that the ABI gives it.
#define SLIM_X(enumerator, name, code, type) using name##_element = type;
SLIM_DTYPES(SLIM_X)
#undef SLIM_X

}  // namespace

#define SLIM_X(name, code) \
  int32_t aoti_torch_##name() { return code; }
SLIM_ABI_CONSTANTS(SLIM_X)
#undef SLIM_X

#define SLIM_X(enumerator, name, code, type) \
  int32_t aoti_torch_dtype_##name() { return code; }
SLIM_DTYPES(SLIM_X)
#undef SLIM_X

// NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type
#define SLIM_X(name, type)                                                                       \
  AOTITorchError aoti_torch_item_##name(AtenTensorHandle tensor, type* value) {                  \
    return guarded([&] { deref(value) = bits_as<type>(item<name##_element>(unwrap(tensor))); }); \
  }                                                                                              \
  AOTITorchError aoti_torch_scalar_to_tensor_##name(type value, AtenTensorHandle* result) {      \
    return returning(result, [&] { return scalar_tensor(bits_as<name##_element>(value)); });     \
  }
SLIM_ABI_SCALARS(SLIM_X)
#undef SLIM_X
// NOLINTEND(bugprone-macro-parentheses)

size_t aoti_torch_dtype_element_size(int32_t dtype) {
  size_t size = 0;
  guarded([&] { size = item_size(dtype_from_code(dtype)); });
  return size;
}

uint64_t aoti_torch_abi_version() { return uint64_t{2} << 56 | uint64_t{14} << 48; }
