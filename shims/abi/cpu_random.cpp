#include "abi/cpu_arguments.h"
#include "core/ops/elementwise.h"
#include "cpu/random.h"
#include "slimtensor/ops_cpu_random.h"

using namespace slim;
using namespace slim::abi;

namespace {

void own_generator(const AtenGeneratorHandle* generator) {
  if (generator != nullptr && *generator != nullptr) {
    fail(ErrorKind::Unsupported, "a torch.Generator cannot be used; call manual_seed instead");
  }
}

}  // namespace

AOTITorchError aoti_torch_cpu_rand(const int64_t* size, int64_t size_len_, int32_t* dtype, int32_t* layout,
                                   int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                   AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_uniform(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Float32));
  });
}

AOTITorchError aoti_torch_cpu_rand_generator(const int64_t* size, int64_t size_len_, AtenGeneratorHandle* generator,
                                             int32_t* dtype, int32_t* layout, int32_t* device, int32_t device_index_,
                                             int32_t* /*pin_memory*/, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_uniform(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Float32));
  });
}

AOTITorchError aoti_torch_cpu_rand_like(AtenTensorHandle self, int32_t* dtype, int32_t* layout, int32_t* device,
                                        int32_t device_index_, int32_t* /*pin_memory*/, int32_t* memory_format,
                                        AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_uniform(
        TensorOptions{dtype, layout, device, device_index_}.empty_like(on_cpu(self), memory_format));
  });
}

AOTITorchError aoti_torch_cpu_rand_like_generator(AtenTensorHandle self, AtenGeneratorHandle* generator, int32_t* dtype,
                                                  int32_t* layout, int32_t* device, int32_t device_index_,
                                                  int32_t* /*pin_memory*/, int32_t* memory_format,
                                                  AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_uniform(
        TensorOptions{dtype, layout, device, device_index_}.empty_like(on_cpu(self), memory_format));
  });
}

AOTITorchError aoti_torch_cpu_randn(const int64_t* size, int64_t size_len_, int32_t* dtype, int32_t* layout,
                                    int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                    AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_normal(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Float32));
  });
}

AOTITorchError aoti_torch_cpu_randn_generator(const int64_t* size, int64_t size_len_, AtenGeneratorHandle* generator,
                                              int32_t* dtype, int32_t* layout, int32_t* device, int32_t device_index_,
                                              int32_t* /*pin_memory*/, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_normal(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Float32));
  });
}

AOTITorchError aoti_torch_cpu_randn_like(AtenTensorHandle self, int32_t* dtype, int32_t* layout, int32_t* device,
                                         int32_t device_index_, int32_t* /*pin_memory*/, int32_t* memory_format,
                                         AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_normal(
        TensorOptions{dtype, layout, device, device_index_}.empty_like(on_cpu(self), memory_format));
  });
}

AOTITorchError aoti_torch_cpu_randn_like_generator(AtenTensorHandle self, AtenGeneratorHandle* generator,
                                                   int32_t* dtype, int32_t* layout, int32_t* device,
                                                   int32_t device_index_, int32_t* /*pin_memory*/,
                                                   int32_t* memory_format, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_normal(
        TensorOptions{dtype, layout, device, device_index_}.empty_like(on_cpu(self), memory_format));
  });
}

AOTITorchError aoti_torch_cpu_randint(int64_t high, const int64_t* size, int64_t size_len_, int32_t* dtype,
                                      int32_t* layout, int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                      AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_integers(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Int64), 0, high);
  });
}

AOTITorchError aoti_torch_cpu_randint_generator(int64_t high, const int64_t* size, int64_t size_len_,
                                                AtenGeneratorHandle* generator, int32_t* dtype, int32_t* layout,
                                                int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                                AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_integers(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Int64), 0, high);
  });
}

AOTITorchError aoti_torch_cpu_randint_low(int64_t low, int64_t high, const int64_t* size, int64_t size_len_,
                                          int32_t* dtype, int32_t* layout, int32_t* device, int32_t device_index_,
                                          int32_t* /*pin_memory*/, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_integers(
        TensorOptions{dtype, layout, device, device_index_}.empty(ints(size, size_len_), DType::Int64), low, high);
  });
}

AOTITorchError aoti_torch_cpu_randint_low_out(AtenTensorHandle out, int64_t low, int64_t high, const int64_t* size,
                                              int64_t size_len_) {
  return guarded([&] {
    require(on_cpu(out).sizes() == ints(size, size_len_), "the output must have sizes ", ints(size, size_len_),
            ", got ", on_cpu(out));
    cpu::fill_integers(on_cpu(out), low, high);
  });
}

AOTITorchError aoti_torch_cpu_randint_like(AtenTensorHandle self, int64_t high, int32_t* dtype, int32_t* layout,
                                           int32_t* device, int32_t device_index_, int32_t* /*pin_memory*/,
                                           int32_t* memory_format, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_integers(
        TensorOptions{dtype, layout, device, device_index_}.empty_like(on_cpu(self), memory_format), 0, high);
  });
}

AOTITorchError aoti_torch_cpu_randint_like_low_dtype(AtenTensorHandle self, int64_t low, int64_t high, int32_t* dtype,
                                                     int32_t* layout, int32_t* device, int32_t device_index_,
                                                     int32_t* /*pin_memory*/, int32_t* memory_format,
                                                     AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_integers(
        TensorOptions{dtype, layout, device, device_index_}.empty_like(on_cpu(self), memory_format), low, high);
  });
}

AOTITorchError aoti_torch_cpu_randperm(int64_t n, int32_t* dtype, int32_t* layout, int32_t* device,
                                       int32_t device_index_, int32_t* /*pin_memory*/, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    return cpu::fill_permutation(TensorOptions{dtype, layout, device, device_index_}.empty(Dims{n}, DType::Int64));
  });
}

AOTITorchError aoti_torch_cpu_uniform(AtenTensorHandle self, double from, double to, AtenGeneratorHandle* generator,
                                      AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_uniform(TensorOptions{}.empty_like(on_cpu(self), nullptr), from, to);
  });
}

AOTITorchError aoti_torch_cpu_normal_functional(AtenTensorHandle self, double mean, double deviation,
                                                AtenGeneratorHandle* generator, AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_normal(TensorOptions{}.empty_like(on_cpu(self), nullptr), mean, deviation);
  });
}

AOTITorchError aoti_torch_cpu_exponential(AtenTensorHandle self, double lambd, AtenGeneratorHandle* generator,
                                          AtenTensorHandle* ret0) {
  return returning(ret0, [&] {
    own_generator(generator);
    return cpu::fill_exponential(TensorOptions{}.empty_like(on_cpu(self), nullptr), lambd);
  });
}

AOTITorchError aoti_torch_cpu_bernoulli__float(AtenTensorHandle self, double p, AtenGeneratorHandle* generator) {
  return guarded([&] {
    own_generator(generator);
    cpu::fill_bernoulli(on_cpu(self), ops::scalar(p, DType::Float64));
  });
}

AOTITorchError aoti_torch_cpu_bernoulli__Tensor(AtenTensorHandle self, AtenTensorHandle p,
                                                AtenGeneratorHandle* generator) {
  return guarded([&] {
    own_generator(generator);
    cpu::fill_bernoulli(on_cpu(self), on_cpu(p));
  });
}

AOTITorchError aoti_torch_cpu_native_dropout(AtenTensorHandle input, double p, int32_t* train, AtenTensorHandle* ret0,
                                             AtenTensorHandle* ret1) {
  return returning_all({ret0, ret1}, [&] { return cpu::dropout(on_cpu(input), p, train == nullptr || *train != 0); });
}
