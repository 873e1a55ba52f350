// The tensor operations. They take addresses, so toolkit/layers checks every argument before it calls them.
#include "boxes/iou.h"
#include "boxes/nms.h"
#include "common/binding.h"

namespace toolkit {
namespace {

// How Python passes an argument: an address or an enumerator is an int.
template <class T>
using Wire = std::conditional_t<std::is_pointer_v<T> || std::is_enum_v<T>, uintptr_t, T>;

template <class Result, class... Args>
void define(py::module_& m, const char* name, Result (*kernel)(Cpu, Args...)) {
  m.def(
      name, [kernel](int threads, Wire<Args>... args) { return kernel(Cpu{threads}, Args(args)...); },
      py::call_guard<py::gil_scoped_release>());
}

TOOLKIT_SUBMODULE(cpu, m) {
  define(m, "box_overlap", TOOLKIT_SIMD(box_overlap));
  define(m, "box_iou_rotated", TOOLKIT_SIMD(box_iou_rotated));
  define(m, "nms", TOOLKIT_SIMD(nms));
}

}  // namespace
}  // namespace toolkit
