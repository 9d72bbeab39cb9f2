/* The most that this machine's threads can compute and read. Each function returns a rate per second. */
#include <omp.h>
#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

static volatile float sink;

/* Independent chains of multiply-adds in registers, enough to hide their latency. */
double operation_rate(void) {
  enum { CHAINS = 14, STEPS = 1 << 20 };
  const double start = omp_get_wtime();
#pragma omp parallel
  {
    const Vector zero = {0}, factor = zero + 0.5F + sink * 0, term = zero + 1 + sink * 0;
    Vector sums[CHAINS];
#pragma GCC unroll 16
    for (int i = 0; i < CHAINS; ++i) {
      sums[i] = zero + (float)i;
    }
    for (int step = 0; step < STEPS; ++step) {
#pragma GCC unroll 16
      for (int i = 0; i < CHAINS; ++i) {
        sums[i] = sums[i] * factor + term;
      }
    }
#pragma GCC unroll 16
    for (int i = 1; i < CHAINS; ++i) {
      sums[0] += sums[i];
    }
    for (int lane = 0; lane < LANES; ++lane) {
      sink = sums[0][lane];
    }
  }
  return 2.0 * LANES * CHAINS * STEPS * omp_get_max_threads() / (omp_get_wtime() - start);
}

/* Bytes read from memory, by threads that each follow `streams` sequences of addresses. */
double read_rate(const Vector* data, int64_t nbytes, int64_t streams) {
  enum { RUN = 64 / sizeof(Vector) };
  const int64_t length = nbytes / 64 / streams;
  const double start = omp_get_wtime();
#pragma omp parallel
  {
    Vector sums[RUN] = {{0}};
#pragma omp for schedule(static)
    for (int64_t i = 0; i < length; ++i) {
      for (int64_t stream = 0; stream < streams; ++stream) {
#pragma GCC unroll 4
        for (int j = 0; j < RUN; ++j) {
          sums[j] += data[(stream * length + i) * RUN + j];
        }
      }
    }
    for (int i = 0; i < RUN * LANES; ++i) {
      sink = sums[i / LANES][i % LANES];
    }
  }
  return (double)nbytes / (omp_get_wtime() - start);
}
