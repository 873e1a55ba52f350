// The tensor operations. They take addresses, so toolkit/layers checks every argument before it calls them.
#include "common/binding.h"

#include <pybind11/stl.h>

#include <array>

#include "common/scalar.h"
#include "ops/kernels.h"

namespace toolkit {
namespace {

// How Python passes an argument: an address or an enumerator as an int, and a shape as a tuple of ints.
template <class T>
using Wire = std::conditional_t<std::is_class_v<T>, std::array<int64_t, sizeof(T) / 8>,
                                std::conditional_t<std::is_arithmetic_v<T>, T, uintptr_t>>;

template <class T>
T from_wire(const Wire<T>& value) {
  if constexpr (std::is_class_v<T>)
    return bit_cast<T>(value);
  else
    return T(value);
}

template <class Result, class... Args>
void define(py::module_& m, const char* name, Result (*kernel)(Cpu, Args...)) {
  const auto call = [kernel](int threads, Wire<Args>... args) { return kernel({threads}, from_wire<Args>(args)...); };
  m.def(name, call, py::call_guard<py::gil_scoped_release>());
}

template <class Result, class... Args>
void define(py::module_& m, const char* name, Result (*kernel)(Gpu, Args...)) {
  const auto call = [kernel](int device, uintptr_t stream, Wire<Args>... args) {
    return kernel({device, (void*)stream}, from_wire<Args>(args)...);
  };
  m.def(name, call, py::call_guard<py::gil_scoped_release>());
}

TOOLKIT_SUBMODULE(cpu, m) {
#define DEFINE_CPU(name) define(m, #name, TOOLKIT_SIMD(name));
  TOOLKIT_CPU_KERNELS(DEFINE_CPU)
}

#ifdef TOOLKIT_WITH_CUDA
TOOLKIT_SUBMODULE(cuda, m) {
#define DEFINE_CUDA(name) define(m, #name, cuda::name);
  TOOLKIT_CUDA_KERNELS(DEFINE_CUDA)
}
#endif

}  // namespace
}  // namespace toolkit
