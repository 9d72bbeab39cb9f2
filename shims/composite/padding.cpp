#include "entries/padding.h"

#include "composite/selecting.h"
#include "core/copy.h"
#include "core/views.h"
#include "entries/filling.h"

namespace slim::composite {
namespace {

int64_t padded_dims(const SlimTensor& self, IntSpan pad) {
  require(pad.size() % 2 == 0 && std::ssize(pad) / 2 <= self.dim(), "padding of ", pad, " does not suit ", self);
  require(std::ranges::all_of(pad, [](int64_t amount) { return std::in_range<int32_t>(amount); }), "padding of ", pad,
          " is too large");
  return std::ssize(pad) / 2;
}

}  // namespace

// Padding comes in pairs, from the last dimension back. Where it is negative, it crops.
SlimTensor constant_pad_nd(DeviceType on, const SlimTensor& self, IntSpan pad, Scalar value) {
  const int64_t count = padded_dims(self, pad);
  Dims sizes = self.sizes();
  for (int64_t i = 0; i < count; ++i) {
    sizes[self.dim() - 1 - i] += pad[2 * i] + pad[2 * i + 1];
  }
  SlimTensor out = full(on, sizes, value, {self.dtype(), self.device(), on});
  SlimTensor from = self;
  SlimTensor into = out;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t dim = self.dim() - 1 - i;
    const int64_t cropped = std::max<int64_t>(-pad[2 * i], 0);
    const int64_t kept = self.size(dim) - cropped + std::min<int64_t>(pad[2 * i + 1], 0);
    from = slim::narrow(from, dim, cropped, kept);
    into = slim::narrow(into, dim, std::max<int64_t>(pad[2 * i], 0), kept);
  }
  copy(into, from);
  return out;
}

SlimTensor pad(DeviceType on, const SlimTensor& self, IntSpan pad, std::string_view mode, std::optional<double> value) {
  if (mode == "constant") {
    return constant_pad_nd(on, self, pad, value.value_or(0));
  }
  require(mode == "reflect" || mode == "replicate" || mode == "circular", "unknown mode of padding '", mode, "'");
  require(value.value_or(0) == 0, "padding in mode ", mode, " takes no value");
  SlimTensor out = self;
  for (int64_t i = 0, count = padded_dims(self, pad); i < count; ++i) {
    const int64_t dim = self.dim() - 1 - i;
    const int64_t size = self.size(dim);
    const int64_t most = std::max(pad[2 * i], pad[2 * i + 1]);
    const bool wraps = mode == "circular";
    require(size > 0 && (mode == "replicate" || most < size + (wraps ? 1 : 0)) &&
                (!wraps || std::min(pad[2 * i], pad[2 * i + 1]) >= 0),
            "padding of ", pad, " in mode ", mode, " does not suit ", self);
    const auto source = [&](int64_t position) {
      const int64_t at = position - pad[2 * i];
      return wraps               ? (at + size) % size
             : mode == "reflect" ? size - 1 - std::abs(size - 1 - std::abs(at))
                                 : std::clamp<int64_t>(at, 0, size - 1);
    };
    out = take_along(on, out, dim, indices_from(size + pad[2 * i] + pad[2 * i + 1], source));
  }
  return pad.empty() ? clone(out) : slim::contiguous(out);
}

}  // namespace slim::composite
