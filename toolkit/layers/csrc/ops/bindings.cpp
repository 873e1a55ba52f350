// The tensor operations. They take addresses, so toolkit/layers checks every argument before it calls them.
#include "common/binding.h"

#include <pybind11/gil_safe_call_once.h>
#include <pybind11/stl.h>

#include <array>

#include "ops/boxes/angles.h"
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

// Reads tensors as Python code would, since this module does not link against torch.
struct Torch {
  const py::object module = py::module_::import("torch"), tensor = module.attr("Tensor"),
                   float32 = module.attr("float32"), get_num_threads = module.attr("get_num_threads");
  const py::handle dtype = name("dtype"), is_cpu = name("is_cpu"), requires_grad = name("requires_grad"),
                   shape = name("shape"), is_contiguous = name("is_contiguous"), data_ptr = name("data_ptr"),
                   new_empty = name("new_empty");

  static py::handle name(const char* text) { return PyUnicode_InternFromString(text); }

  template <class... Args>
  static py::object call(py::handle object, py::handle method, Args... args) {
    PyObject* given[] = {object.ptr(), args.ptr()...};
    PyObject* result = PyObject_VectorcallMethod(method.ptr(), given, 1 + sizeof...(args), nullptr);
    return result ? py::reinterpret_steal<py::object>(result) : throw py::error_already_set();
  }

  void* address(py::handle value) const { return PyLong_AsVoidPtr(call(value, data_ptr).ptr()); }

  // The address of plain, contiguous (rows, columns) float32 on the CPU, and null for anything else.
  void* matrix(py::handle value, int64_t columns, py::object& rows) const {
    if (!py::type::handle_of(value).is(tensor) || !py::getattr(value, dtype).is(float32) ||
        !py::getattr(value, is_cpu).cast<bool>() || py::getattr(value, requires_grad).cast<bool>() ||
        !call(value, is_contiguous).cast<bool>())
      return nullptr;
    const py::tuple sizes = py::getattr(value, shape);
    if (sizes.size() != 2 || sizes[1].cast<int64_t>() != columns) return nullptr;
    return rows = sizes[0], address(value);
  }
};

// The overlaps of upright boxes (4 columns) or rotated ones (5), or None unless both tensors are ready
// for the kernel. Checking, allocating and launching from Python takes longer than a few boxes do.
py::object overlap_if_ready(py::handle boxes1, py::handle boxes2, int columns, int kind) {
  static py::gil_safe_call_once_and_store<Torch> stored;
  const Torch& torch = stored.call_once_and_store_result([] { return Torch(); }).get_stored();
  py::object rows1, rows2;
  const void* first = torch.matrix(boxes1, columns, rows1);
  const void* second = first ? torch.matrix(boxes2, columns, rows2) : nullptr;
  if (!second) return py::none();
  py::object result = Torch::call(boxes1, torch.new_empty, rows1, rows2);
  void* out = torch.address(result);
  const Cpu cpu{torch.get_num_threads().cast<int>()};
  const int64_t n = rows1.cast<int64_t>(), m = rows2.cast<int64_t>();
  {
    py::gil_scoped_release released;
    if (columns == 5)
      TOOLKIT_SIMD(box_iou_rotated)(cpu, Dtype::float32, first, n, second, m, out);
    else
      TOOLKIT_SIMD(box_overlap)(cpu, Dtype::float32, first, n, second, m, Overlap(kind), out);
  }
  return result;
}

TOOLKIT_SUBMODULE(cpu, m) {
  m.def("overlap_if_ready", overlap_if_ready);
  define(m, "normalize_angles", normalize_angles);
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
