#include <algorithm>
#include <cmath>

#include "common/binding.h"
#include "drawing/paint.h"
#include "drawing/trace.h"

namespace toolkit::drawing {
namespace {

using Image = py::array_t<uint8_t, py::array::c_style>;

void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

Canvas canvas_of(Image& image) {
  require(image.ndim() == 3 && image.shape(2) == 3, "image must have shape (H, W, 3).");
  return {image.mutable_data(), image.shape(0), image.shape(1)};
}

Rings rings_of(const Array<double>& points, const Array<int64_t>& offsets) {
  require(points.ndim() == 2 && points.shape(1) == 2, "points must have shape (N, 2).");
  const int64_t *first = offsets.data(), *end = first + offsets.size();
  require(first != end && *first >= 0 && std::is_sorted(first, end) && end[-1] <= points.shape(0),
          "offsets must rise, and stay within points.");
  return {points.data(), first, offsets.size() - 1};
}

Color color_of(const Array<double>& rgba) {
  const double* c = rgba.data();
  require(rgba.size() == 4 && std::all_of(c, c + 4, [](double v) { return v >= 0 && v <= 1; }),
          "A colour's red, green, blue and alpha must each be between 0 and 1.");
  return {c[0], c[1], c[2], c[3]};
}

void fill_rings(Image image, Array<double> points, Array<int64_t> offsets, Array<double> rgba) {
  const Canvas canvas = canvas_of(image);
  const Rings rings = rings_of(points, offsets);
  const Color color = color_of(rgba);
  py::gil_scoped_release released;
  fill(canvas, rings, color);
}

void stroke_rings(Image image, Array<double> points, Array<int64_t> offsets, Array<double> rgba, double width,
                  bool closed, Array<double> dashes) {
  const Canvas canvas = canvas_of(image);
  const Rings rings = rings_of(points, offsets);
  const Color color = color_of(rgba);
  require(std::isfinite(width) && width >= 0, "A line's width must be finite and not negative.");
  const std::vector<double> pattern(dashes.data(), dashes.data() + dashes.size());
  py::gil_scoped_release released;
  stroke(canvas, rings, closed, width, pattern, color);
}

void stamp_ink(Image image, Array<uint8_t> ink, int32_t left, int32_t top, Array<double> rgba) {
  const Canvas canvas = canvas_of(image);
  const Color color = color_of(rgba);
  require(ink.ndim() == 2, "ink must have shape (H, W).");
  py::gil_scoped_release released;
  stamp(canvas, ink.data(), left, top, ink.shape(0), ink.shape(1), color);
}

py::tuple trace_mask(Array<uint8_t> mask) {
  require(mask.ndim() == 2, "mask must have shape (H, W).");
  Outlines found;
  {
    py::gil_scoped_release released;
    found = trace(mask.data(), mask.shape(0), mask.shape(1));
  }
  return py::make_tuple(to_array(std::move(found.xy)), to_array(std::move(found.offsets)),
                        to_array(std::move(found.areas)));
}

}  // namespace

TOOLKIT_SUBMODULE(drawing, m) {
  m.def("fill", &fill_rings, py::arg("image").noconvert(), py::arg("points"), py::arg("offsets"),
        py::arg("rgba"));
  m.def("stroke", &stroke_rings, py::arg("image").noconvert(), py::arg("points"), py::arg("offsets"),
        py::arg("rgba"), py::arg("width"), py::arg("closed"), py::arg("dashes"));
  m.def("stamp", &stamp_ink, py::arg("image").noconvert(), py::arg("ink"), py::arg("left"), py::arg("top"),
        py::arg("rgba"));
  m.def("trace", &trace_mask, py::arg("mask"));
}

}  // namespace toolkit::drawing
