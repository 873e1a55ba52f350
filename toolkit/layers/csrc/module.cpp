// The entry point of toolkit._C. Each subject adds its own submodule through common/binding.h.
#include "common/binding.h"
#include "common/simd.h"

PYBIND11_MODULE(_C, m) {
  m.def("vector_path", [] { return toolkit::vector_path_name(toolkit::vector_path()); });
#ifdef TOOLKIT_WITH_CUDA
  m.attr("with_cuda") = true;
#else
  m.attr("with_cuda") = false;
#endif
#ifdef __clang__
  m.attr("compiler") = __VERSION__;
#else
  m.attr("compiler") = "GCC " __VERSION__;
#endif
  for (const auto& [name, define] : toolkit::submodules()) {
    auto submodule = m.def_submodule(name);
    define(submodule);
  }
}
