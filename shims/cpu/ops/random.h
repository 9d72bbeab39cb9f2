// Random numbers from the process's sequence (core/ops/random.h). Each function fills `out` and returns it.
#pragma once

#include "core/ops/multinomial.h"

namespace slim::cpu {

SlimTensor fill_uniform(const SlimTensor& out, double low = 0, double high = 1);
SlimTensor fill_normal(const SlimTensor& out, double mean = 0, double deviation = 1);
SlimTensor fill_exponential(const SlimTensor& out, double rate);
SlimTensor fill_integers(const SlimTensor& out, int64_t low, int64_t high);
// `chances` broadcasts to out's sizes.
SlimTensor fill_bernoulli(const SlimTensor& out, const SlimTensor& chances);
SlimTensor fill_permutation(const SlimTensor& out);

SlimTensor multinomial(const ops::Multinomial& op);

}  // namespace slim::cpu
