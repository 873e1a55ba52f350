// How the bindings read masks from Python. Converting them there would take longer than most operations do.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/binding.h"
#include "masks/polygon.h"

namespace toolkit::masks {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Returns the number of rows.
inline int64_t check_offsets(const Array<int64_t>& offsets, int64_t items) {
  const int64_t* at = offsets.data();
  const int64_t rows = offsets.size() - 1;
  require(rows >= 0 && at[0] >= 0 && at[rows] <= items && std::is_sorted(at, at + rows + 1),
          "offsets are out of range");
  return rows;
}

inline void check_size(int64_t height, int64_t width) {
  require(valid_size(height, width), "its size is negative or above the limit of 2,147,483,647 pixels");
}

// A list or tuple of anything that can be iterated.
struct Items {
  py::object held;
  explicit Items(py::handle values) : held(py::reinterpret_steal<py::object>(PySequence_Fast(values.ptr(), ""))) {
    if (!held) PyErr_Clear(), require(false, "a list was expected");
  }
  int64_t size() const { return PySequence_Fast_GET_SIZE(held.ptr()); }
  py::handle operator[](int64_t i) const { return PySequence_Fast_GET_ITEM(held.ptr(), i); }
};

// Appends the numbers of a list or an array of any shape, which must be finite.
inline void append_numbers(py::handle values, std::vector<double>& out) {
  const size_t start = out.size();
  const int64_t size = PyList_Check(values.ptr()) ? PyList_GET_SIZE(values.ptr()) : -1;
  for (int64_t i = 0; i < size; ++i) {
    PyObject* item = PyList_GET_ITEM(values.ptr(), i);
    if (!PyFloat_CheckExact(item) && !PyLong_CheckExact(item)) break;
    out.push_back(PyFloat_AsDouble(item));
    if (out.back() == -1 && PyErr_Occurred()) throw py::error_already_set();
  }
  if (int64_t(out.size() - start) != size) {
    const auto array = Array<double>::ensure(values);
    require(bool(array), "a list of numbers was expected");
    out.resize(start), out.insert(out.end(), array.data(), array.data() + array.size());
  }
  require(std::all_of(out.begin() + start, out.end(), [](double x) { return std::isfinite(x); }),
          "a number is NaN or infinite");
}

// RLE dicts, copied so that they can be read without the GIL.
class RleList {
 public:
  explicit RleList(py::handle rles) {
    static const py::handle size_key = PyUnicode_InternFromString("size"),
                            counts_key = PyUnicode_InternFromString("counts");
    const Items items(rles);
    std::vector<double> numbers;
    masks_.reserve(items.size());
    for (int64_t i = 0; i < items.size(); ++i) {
      const auto member = [&](py::handle key) {
        PyObject* value = PyObject_GetItem(items[i].ptr(), key.ptr());
        if (!value) PyErr_Clear(), require(false, "an RLE is a dict with \"size\" and \"counts\"");
        return py::reinterpret_steal<py::object>(value);
      };
      const auto counts_of = [&](const py::object& values) -> const std::vector<double>& {
        numbers.clear(), append_numbers(values, numbers);
        for (const double x : numbers)
          require(x >= 0 && x <= kMaxPixels && x == int64_t(x),
                  "an RLE's size and counts must be whole numbers of pixels");
        return numbers;
      };
      require(counts_of(member(size_key)).size() == 2, "an RLE's size is [height, width]");
      const int64_t height = numbers[0], width = numbers[1];
      check_size(height, width);
      const py::object counts = member(counts_key);
      if (PyBytes_Check(counts.ptr()) || PyUnicode_Check(counts.ptr())) text_ += counts.cast<std::string_view>();
      else counts_of(counts), compress(Runs(numbers.begin(), numbers.end()), text_);
      masks_.push_back({height, width, text_.size()});
    }
  }

  int64_t size() const { return int64_t(masks_.size()); }
  int64_t height(int64_t i) const { return masks_[i].height; }
  int64_t width(int64_t i) const { return masks_[i].width; }
  void require_one_size() const {
    for (int64_t i = 1; i < size(); ++i)
      require(height(i) == height(0) && width(i) == width(0), "the masks differ in size");
  }

  void runs(int64_t i, Runs& out) const {
    const size_t begin = i ? masks_[i - 1].end : 0;
    if (!decompress({text_.data() + begin, masks_[i].end - begin}, height(i) * width(i), out))
      throw std::invalid_argument("the counts of RLE " + std::to_string(i) + " are malformed or do not fit its size");
  }

 private:
  struct Mask {
    int64_t height, width;
    size_t end;
  };
  std::vector<Mask> masks_;
  std::string text_;
};

// Made from a list that has a list of parts for each object, or from the tuple of a Polygons column's arrays.
class PolygonList {
 public:
  explicit PolygonList(py::handle objects) {
    const Items items(objects);
    if (PyTuple_Check(objects.ptr())) {
      require(items.size() == 3, "a column is three arrays");
      const auto parts = items[1].cast<Array<int64_t>>(), offsets = items[2].cast<Array<int64_t>>();
      append_numbers(items[0], xy_);
      check_offsets(offsets, check_offsets(parts, int64_t(xy_.size())));
      parts_.assign(parts.data(), parts.data() + parts.size()),
          offsets_.assign(offsets.data(), offsets.data() + offsets.size());
      return;
    }
    for (int64_t i = 0; i < items.size(); ++i) {
      const Items parts(items[i]);
      for (int64_t j = 0; j < parts.size(); ++j) append_numbers(parts[j], xy_), parts_.push_back(int64_t(xy_.size()));
      offsets_.push_back(int64_t(parts_.size()) - 1);
    }
  }

  int64_t size() const { return int64_t(offsets_.size()) - 1; }
  PolygonView operator[](int64_t i) const { return {xy_.data(), &parts_[offsets_[i]], offsets_[i + 1] - offsets_[i]}; }

 private:
  std::vector<double> xy_;
  std::vector<int64_t> parts_{0}, offsets_{0};
};

}  // namespace toolkit::masks
