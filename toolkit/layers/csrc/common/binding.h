// What every bindings file shares. Cores never include this: they know nothing of Python.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <memory>
#include <utility>
#include <vector>

namespace py = pybind11;

namespace toolkit {

// An argument that is converted to a C-contiguous array of T if it is not one already.
template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Hands a contiguous container's memory to NumPy without a copy.
template <class Container>
auto to_array(Container values) {
  auto held = std::make_unique<Container>(std::move(values));
  py::capsule owner(held.get(), [](void* p) { delete static_cast<Container*>(p); });
  const Container& kept = *held.release();
  return py::array_t<typename Container::value_type>(py::ssize_t(kept.size()), kept.data(), owner);
}

inline auto& submodules() {
  static std::vector<std::pair<const char*, void (*)(py::module_&)>> all;
  return all;
}

}  // namespace toolkit

// Defines toolkit._C.<name>:  TOOLKIT_SUBMODULE(masks, m) { m.def(...); }
#define TOOLKIT_SUBMODULE(name, m)                                                                    \
  static void define_##name(py::module_&);                                                            \
  static const bool added_##name = (toolkit::submodules().emplace_back(#name, &define_##name), true); \
  static void define_##name(py::module_& m)
