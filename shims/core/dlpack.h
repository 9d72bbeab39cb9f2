// Exchange with other libraries through DLPack 1.x. `managed` points to the structure that `versioned` names.
#pragma once

#include "core/tensor.h"

namespace slim::dlpack {

// A new managed tensor that keeps the storage alive.
void* export_tensor(const SlimTensor& tensor, bool versioned, bool copied);
// A non-owning tensor; the caller keeps `managed` alive.
SlimTensor view(void* managed, bool versioned);
// The function that deletes a managed tensor from any producer. It accepts null.
Storage::Release deleter(bool versioned);

}  // namespace slim::dlpack
