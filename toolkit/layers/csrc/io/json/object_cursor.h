// TextCursor's interface over parsed JSON, which may also hold tuples, bytes, paths, NumPy values and tensors.
// It belongs to the bindings, and needs the GIL.
#pragma once

#include "common/binding.h"
#include "io/json/cursor.h"

namespace toolkit::json {

class ObjectCursor {
 public:
  // plain(value) converts a value of any other type, and dump(key, value) gives a member's JSON.
  struct Helpers {
    py::object plain, dump;
  };

  ObjectCursor(PyObject* value, PyObject* key, const Helpers& helpers)
      : value_(py::reinterpret_borrow<py::object>(value)), key_(key), helpers_(&helpers), kind_(kind_of(value)) {
    if (kind_ == Kind::other) value_ = helpers.plain(value_), kind_ = kind_of(value_.ptr());
  }

  Kind kind() const { return kind_; }
  void skip() {}
  bool boolean() const { return value_.ptr() == Py_True; }

  bool number(double& out) const {
    if (kind_ != Kind::number) return false;
    PyObject* value = value_.ptr();
    out = PyFloat_Check(value) ? PyFloat_AS_DOUBLE(value) : PyLong_AsDouble(value);
    if (out == -1 && PyErr_Occurred()) PyErr_Clear(), out = INFINITY;
    return true;
  }

  bool numbers(Buffer<double>&) const { return false; }

  bool integer(int64_t& out) const {
    if (kind_ != Kind::number || !PyLong_Check(value_.ptr())) return false;
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(value_.ptr(), &overflow);
    if (overflow || value <= -kIntegerLimit || value >= kIntegerLimit) return false;
    return out = value, true;
  }

  std::string_view text(std::string& scratch) const {
    PyObject* value = value_.ptr();
    if (PyBytes_Check(value)) return {PyBytes_AS_STRING(value), size_t(PyBytes_GET_SIZE(value))};
    return PyUnicode_Check(value) ? utf8(value, scratch) : std::string_view(scratch = py::str(value_));
  }

  template <class Read>
  void items(Read&& read) const {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value_.ptr()); ++i) {
      ObjectCursor item(PySequence_Fast_GET_ITEM(value_.ptr(), i), nullptr, *helpers_);
      read(item);
    }
  }

  template <class Read>
  void members(std::string& scratch, Read&& read) const {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(value_.ptr(), &at, &key, &value);) {
      const auto held = py::reinterpret_borrow<py::object>(key);
      ObjectCursor member(value, key, *helpers_);
      read(PyUnicode_Check(key) ? utf8(key, scratch) : std::string_view(), member);
    }
  }

  void keep(Buffer<char>& out) const {
    std::string scratch;
    const py::str member = helpers_->dump(py::handle(key_), value_);
    const std::string_view json = utf8(member.ptr(), scratch);
    out.append(json.data(), json.size());
  }

 private:
  static Kind kind_of(PyObject* value) {
    if (PyFloat_CheckExact(value)) return Kind::number;
    if (PyLong_Check(value)) return PyBool_Check(value) ? Kind::boolean : Kind::number;
    if (PyList_Check(value) || PyTuple_Check(value)) return Kind::array;
    if (PyDict_Check(value)) return Kind::object;
    if (PyUnicode_Check(value) || PyBytes_Check(value)) return Kind::string;
    return value == Py_None ? Kind::null : PyFloat_Check(value) ? Kind::number : Kind::other;
  }

  static std::string_view utf8(PyObject* text, std::string& scratch) {
    if (PyUnicode_IS_COMPACT_ASCII(text))
      return {static_cast<const char*>(PyUnicode_DATA(text)), size_t(PyUnicode_GET_LENGTH(text))};
    PyObject* encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    if (!encoded) throw py::error_already_set();
    return scratch = py::reinterpret_steal<py::bytes>(encoded);
  }

  py::object value_;
  PyObject* key_;
  const Helpers* helpers_;
  Kind kind_;
};

}  // namespace toolkit::json
