#include "entries/multinomial.h"

#include "core/views.h"
#include "cpu/ops/random.h"
#include "cuda/ops/ops.h"

namespace slim::composite {

SlimTensor multinomial(DeviceType on, const SlimTensor& self, int64_t num_samples, bool replacement) {
  const SlimTensor drawn =
      pick(on, cpu::multinomial, cuda::multinomial)(ops::check_multinomial(self, num_samples, replacement));
  return self.dim() == 1 ? select(drawn, 0, 0) : drawn;
}

}  // namespace slim::composite
