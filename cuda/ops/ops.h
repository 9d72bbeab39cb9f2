// The CUDA operators. Each takes checked arguments, and queues its work on their device's current stream. None waits
// for the GPU, unless the result's size depends on values there, or indices or values come from the host.
#pragma once

#include "core/ops/cells.h"
#include "core/ops/convolution.h"
#include "core/ops/elementwise.h"
#include "core/ops/embedding_bag.h"
#include "core/ops/grid_sample.h"
#include "core/ops/histogram.h"
#include "core/ops/indexing.h"
#include "core/ops/matmul.h"
#include "core/ops/multinomial.h"
#include "core/ops/pooling.h"
#include "core/ops/resize.h"
#include "core/ops/running.h"
#include "core/ops/scan.h"
#include "core/ops/sort.h"

namespace slim::cuda {

// `out` may also be float32 where the factors have 16 bits.
void matmul(const ops::Matmul& op);
void int_mm(const SlimTensor& out, const SlimTensor& a, const SlimTensor& b);
void scaled_mm(const ops::ScaledProduct& op);
void grouped_mm(const ops::GroupedProduct& op);
void int4_mm(const ops::Int4Product& op);
SlimTensor convolution(const ops::Convolution& op);

SlimTensor average_pool(const ops::Pooling& op);
std::array<SlimTensor, 2> max_pool(const ops::Pooling& op);
void resize(const ops::ResizePass& pass);
SlimTensor sample_volume(const SlimTensor& input, const SlimTensor& grid, const ops::Sampling& sampling);
std::array<SlimTensor, 4> embedding_bag(const ops::EmbeddingBag& op);
void step_cell(const ops::Cell& op);

// Operands may be 0-d tensors on the CPU, but not all of them.
SlimTensor elementwise(const ops::Elementwise& op);

std::array<SlimTensor, 2> sort(const ops::Sort& op);
SlimTensor searchsorted(const SlimTensor& sequence, const SlimTensor& values, bool right, DType out_dtype);
void count_in_bins(const SlimTensor& counts, const SlimTensor& input, const ops::Bins& bins);
SlimTensor cumsum(const ops::Scan& op);
// As cpu::scan_in_place.
void scan_in_place(const ops::Scan& op, ops::Running running, const SlimTensor& values, const SlimTensor& indices);
// Transforms each row of a contiguous complex matrix in place, unscaled. False if cuFFT is not there to do it.
bool fourier(const SlimTensor& lines, bool forward);
// So many rows or up to a quarter more, so that a batch that varies needs few of cuFFT's plans.
int64_t fourier_batch(int64_t lines);
SlimTensor nonzero(const SlimTensor& input);
SlimTensor nonzero_static(const SlimTensor& input, int64_t size, int64_t fill);
SlimTensor repeat_interleave(const SlimTensor& repeats, std::optional<int64_t> output_size);
SlimTensor multinomial(const ops::Multinomial& op);

// A copy of a tensor with one element. Unlike a copy from the host, this does not wait for the stream.
SlimTensor upload_element(const SlimTensor& host, Device device);
SlimTensor gather(const ops::Gather& op);
void scatter(const ops::Scatter& op);
// These check their arguments themselves. A single value from the host travels in a kernel's parameters.
void index_put(const SlimTensor& out, const SlimTensor& self, ops::IndexList indices, const SlimTensor& values,
               bool accumulate);
void scatter_value(const SlimTensor& out, const SlimTensor& self, int64_t dim, const SlimTensor& index, Scalar value);

// These fill `out` and return it.
SlimTensor fill_fractions(const SlimTensor& out);
SlimTensor fill_integers(const SlimTensor& out, int64_t low, int64_t high);

}  // namespace slim::cuda
