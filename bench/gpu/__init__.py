"""The check of a real GPU with its benchmarks, and what the CUDA kernels cost."""
