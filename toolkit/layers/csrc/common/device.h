// Where a tensor operation runs, and the element types of its tensors.
#pragma once

#include <cstdint>
#include <string>

namespace toolkit {

struct Cpu {
  int threads;
};

struct Gpu {
  int index;
  void* stream;
};

namespace cuda {
// Throws if this GPU or its driver cannot run the kernels as they were built.
void probe(Gpu);
// Of the CUDA toolkit that built them, such as "12.4".
std::string version();
}  // namespace cuda

// In the order of DTYPE_CODES in layers/ops/native.py.
enum class Dtype { float32, float64, float16, bfloat16, boolean };

// Calls body(T()) with float or double, for operations whose narrower inputs Python widens.
template <class Body>
auto with_real(Dtype dtype, Body&& body) {
  return dtype == Dtype::float64 ? body(double()) : body(float());
}

}  // namespace toolkit
