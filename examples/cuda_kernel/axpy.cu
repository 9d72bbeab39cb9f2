// out = a * x + y, one element to a thread.
extern "C" __global__ void axpy(float a, const float* x, const float* y, float* out, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) {
    out[i] = a * x[i] + y[i];
  }
}
