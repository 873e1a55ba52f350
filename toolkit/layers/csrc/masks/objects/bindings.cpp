// These read Python's lists themselves, since converting them would take longer than the work does.
#include <string>

#include "masks/arguments.h"
#include "masks/objects/objects.h"

namespace toolkit::objects {
namespace {

using masks::Items;
using masks::require;
using std::to_string;

[[noreturn]] void refuse(const std::string& message) {
  py::set_error(py::module_::import("toolkit.utils.errors").attr("InputError"), message.c_str());
  throw py::error_already_set();
}

Move read_move(py::handle given) {
  const Items numbers(given);
  require(numbers.size() == 6 || numbers.size() == 8, "A move has six numbers, or eight for a crop.");
  double v[8] = {0, 0, 0, 0, 0, 0, -1, -1};
  for (int64_t i = 0; i < numbers.size(); ++i) v[i] = PyFloat_AsDouble(numbers[i].ptr());
  if (PyErr_Occurred()) throw py::error_already_set();
  return {v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]};
}

Moves read_moves(const py::list& given) {
  Moves moves;
  moves.reserve(given.size());
  for (py::handle each : given) moves.push_back(read_move(each));
  return moves;
}

// Appends a list, an array or a tensor, which is `what` of object `index`. Returns how many numbers it had.
int64_t read_numbers(py::handle values, const char* what, int64_t index, std::vector<double>& out) {
  const size_t start = out.size();
  const bool is_tensor = !PyList_Check(values.ptr()) && !py::isinstance<py::array>(values) && py::hasattr(values, "tolist");
  try {
    masks::append_numbers(is_tensor ? values.attr("tolist")() : py::reinterpret_borrow<py::object>(values), out);
  } catch (const std::invalid_argument&) {
    refuse(std::string(what) + " of object " + to_string(index) + " holds NaN or infinity, or what is no number.");
  }
  return out.size() - start;
}

Items polygons_of(py::handle mask, int64_t index) {
  if (!PyList_Check(mask.ptr()) && !PyTuple_Check(mask.ptr()))
    refuse("The mask of object " + to_string(index) + " must be a list of polygons, not a " +
           Py_TYPE(mask.ptr())->tp_name + ".");
  return Items(mask);
}

void read_ring(py::handle ring, int64_t index, std::vector<double>& out) {
  const int64_t size = read_numbers(ring, "A polygon", index, out);
  if (size < 6 || size % 2)
    refuse("A polygon of object " + to_string(index) + " has " + to_string(size) +
           " coordinates. It needs x and y of three or more points.");
}

Array<double> copy_of(const double* values, py::array::ShapeContainer shape) {
  Array<double> array(std::move(shape));
  std::copy_n(values, array.size(), array.mutable_data());
  return array;
}

// The fields of a PackedPolygons.
struct Packed {
  std::vector<double> coords;
  py::list ring_offsets, instance_offsets;

  Packed() { end_ring(), end_object(); }
  void end_ring() { ring_offsets.append(coords.size()); }
  void end_object() { instance_offsets.append(ring_offsets.size() - 1); }
  py::tuple fields() const {
    return py::make_tuple(copy_of(coords.data(), {coords.size()}), ring_offsets, instance_offsets);
  }
};

py::tuple pack_polygons(py::handle masks) {
  const Items objects(masks);
  Packed packed;
  for (int64_t i = 0; i < objects.size(); ++i) {
    const Items rings = polygons_of(objects[i], i);
    for (int64_t j = 0; j < rings.size(); ++j) read_ring(rings[j], i, packed.coords), packed.end_ring();
    packed.end_object();
  }
  return packed.fields();
}

py::tuple select_polygons(const Array<double>& coords, const py::list& rings, const py::list& instances,
                          const py::list& chosen) {
  Packed packed;
  for (py::handle index : chosen) {
    const auto object = index.cast<size_t>();
    for (auto r = instances[object].cast<size_t>(), end = instances[object + 1].cast<size_t>(); r < end; ++r) {
      const auto first = rings[r].cast<size_t>(), last = rings[r + 1].cast<size_t>();
      require(first <= last && last <= size_t(coords.size()), "The offsets are out of range.");
      packed.coords.insert(packed.coords.end(), coords.data() + first, coords.data() + last);
      packed.end_ring();
    }
    packed.end_object();
  }
  return packed.fields();
}

// For each of `rows`, its polygons as lists of numbers.
py::list listed_polygons(const Array<double>& coords, const Array<int64_t>& rings, const Array<int64_t>& objects,
                         const Array<int64_t>& rows) {
  auto span = [](const Array<int64_t>& offsets, int64_t i, int64_t limit) {
    require(0 <= i && i + 1 < offsets.size(), "The row is out of range.");
    const int64_t first = offsets.data()[i], last = offsets.data()[i + 1];
    require(0 <= first && first <= last && last <= limit, "The offsets are out of range.");
    return std::pair(first, last - first);
  };
  py::list masks(rows.size());
  for (py::ssize_t i = 0; i < rows.size(); ++i) {
    const auto [first, count] = span(objects, rows.data()[i], rings.size());
    py::list polygons(count);
    for (int64_t r = 0; r < count; ++r) {
      const auto [start, size] = span(rings, first + r, coords.size());
      py::list numbers(size);
      for (int64_t k = 0; k < size; ++k) PyList_SET_ITEM(numbers.ptr(), k, py::float_(coords.data()[start + k]).release().ptr());
      polygons[r] = numbers;
    }
    masks[i] = polygons;
  }
  return masks;
}

Array<double> ring_areas(const Array<double>& coords, const Array<int64_t>& offsets) {
  Array<double> areas(offsets.size() - 1);
  for (py::ssize_t i = 0; i < areas.size(); ++i) {
    const int64_t first = offsets.data()[i], last = offsets.data()[i + 1];
    require(0 <= first && first <= last && last <= coords.size(), "The offsets are out of range.");
    areas.mutable_data()[i] = ring_area(coords.data() + first, (last - first) / 2);
  }
  return areas;
}

py::list moved_polygons(py::handle masks, const py::list& given, py::handle cut_tangled) {
  const Moves moves = read_moves(given);
  const Items objects(masks);
  py::list moved(objects.size());
  const Untangle untangle = [&](const Ring& ring, const Move& crop, std::vector<Ring>& pieces) {
    for (py::handle piece : cut_tangled(copy_of(ring.data(), {ring.size()}), crop.width, crop.height))
      masks::append_numbers(piece, pieces.emplace_back());
  };
  std::vector<Ring> rings;
  for (int64_t i = 0; i < objects.size(); ++i) {
    const Items parts = polygons_of(objects[i], i);
    rings.resize(parts.size());
    for (size_t j = 0; j < rings.size(); ++j) rings[j].clear(), read_ring(parts[j], i, rings[j]);
    move_polygons(rings, moves, untangle);
    py::list arrays;
    for (const Ring& ring : rings) arrays.append(copy_of(ring.data(), {ring.size()}));
    moved[i] = arrays;
  }
  return moved;
}

Array<double> stack_boxes(py::handle boxes, int64_t width, bool sizes_to_corners) {
  const Items rows(boxes);
  std::vector<double> values;
  values.reserve(rows.size() * width);
  for (int64_t i = 0; i < rows.size(); ++i)
    if (const int64_t size = read_numbers(rows[i], "The \"bbox\"", i, values); size != width)
      refuse("The \"bbox\" of object " + to_string(i) + " has " + to_string(size) + " numbers, not " +
             to_string(width) + ". Check its \"bbox_mode\".");
  require(width == 4 || !sizes_to_corners, "Only upright boxes have corners.");
  for (size_t i = 0; sizes_to_corners && i < values.size(); i += 4) values[i + 2] += values[i], values[i + 3] += values[i + 1];
  return copy_of(values.data(), {rows.size(), width});
}

// The shape (N, width) of a flat or nested table of `what`.
py::array::ShapeContainer rows_of(const Array<double>& values, int64_t width, const char* what) {
  if (const int64_t size = values.ndim() > 1 && values.size() ? values.shape(values.ndim() - 1) : values.size(); size % width)
    refuse(std::string(what) + " have " + to_string(width) + " numbers each, unlike a row of " + to_string(size) + ".");
  return {int64_t(values.size()) / width, width};
}

Array<double> moved_points(const Array<double>& values, py::handle move) {
  Array<double> points(rows_of(values, 2, "Points"));
  TOOLKIT_SIMD(move_points)(values.data(), points.mutable_data(), points.shape(0), read_move(move));
  return points;
}

template <bool kRotated>
Array<double> moved_boxes(const Array<double>& values, const py::list& moves) {
  Array<double> boxes = copy_of(values.data(), rows_of(values, kRotated ? 5 : 4, kRotated ? "Rotated boxes" : "Boxes"));
  const auto move = kRotated ? TOOLKIT_SIMD(move_rotated_boxes) : TOOLKIT_SIMD(move_boxes);
  move(boxes.mutable_data(), boxes.shape(0), read_moves(moves));
  return boxes;
}

Array<double> clipped_boxes(const Array<double>& values, const py::list& moves, double height, double width) {
  Array<double> boxes = moved_boxes<false>(values, moves);
  for (double *box = boxes.mutable_data(), *end = box + boxes.size(); box < end; box += 4) {
    for (int i = 0; i < 4; ++i) box[i] = std::min(std::max(box[i], 0.0), i % 2 ? height : width);
    for (int i = 0; i < 2; ++i)
      if (box[i] > box[i + 2]) std::swap(box[i], box[i + 2]);
  }
  return boxes;
}

Array<double> moved_keypoints(const Array<double>& values, const py::list& moves, double height, double width) {
  Array<double> points = copy_of(values.data(), rows_of(values, 3, "Keypoints"));
  TOOLKIT_SIMD(move_keypoints)(points.mutable_data(), points.shape(0), read_moves(moves), height, width);
  return points;
}

}  // namespace

TOOLKIT_SUBMODULE(objects, m) {
  m.def("pack_polygons", &pack_polygons);
  m.def("select_polygons", &select_polygons);
  m.def("list_polygons", &listed_polygons);
  m.def("ring_areas", &ring_areas);
  m.def("stack_boxes", &stack_boxes, py::arg("boxes"), py::arg("width"), py::arg("sizes_to_corners") = false);
  m.def("move_points", &moved_points);
  m.def("move_and_clip_boxes", &clipped_boxes);
  m.def("move_rotated_boxes", &moved_boxes<true>);
  m.def("move_keypoints", &moved_keypoints);
  m.def("move_polygons", &moved_polygons);
}

}  // namespace toolkit::objects
