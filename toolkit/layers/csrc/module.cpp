// The entry point of toolkit._C. Each subject adds its own submodule through common/binding.h.
#include "common/binding.h"
#include "common/device.h"
#include "common/simd.h"

PYBIND11_MODULE(_C, m) {
  m.def("vector_path", [] { return toolkit::vector_path_name(toolkit::vector_path()); });
#ifdef TOOLKIT_WITH_CUDA
  constexpr bool with_cuda = true;
  m.def("get_cuda_version", toolkit::cuda::version);
#else
  constexpr bool with_cuda = false;
  m.def("get_cuda_version", [] { return "not available"; });
#endif
  m.attr("with_cuda") = with_cuda;
  m.def("has_cuda", [] { return with_cuda; });
#ifdef __clang__
  m.def("get_compiler_version", [] { return __VERSION__; });
#else
  m.def("get_compiler_version", [] { return "GCC " __VERSION__; });
#endif
  for (const auto& [name, define] : toolkit::submodules()) {
    auto submodule = m.def_submodule(name);
    define(submodule);
  }
}
