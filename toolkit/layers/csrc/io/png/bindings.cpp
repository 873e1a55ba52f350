#include "io/colour_pixels.h"
#include "io/png/png.h"

namespace toolkit::png {
namespace {

bool unfilter(const Array<uint8_t>& rows, int pixel_size, py::array labels) {
  if (labels.ndim() != 2 || !(labels.flags() & py::array::c_style) || pixel_size < 1 || pixel_size > 4 ||
      labels.itemsize() != (pixel_size < 3 ? pixel_size : 4))
    throw std::invalid_argument("labels must be contiguous (H, W), of the type that holds a pixel");
  const int64_t height = labels.shape(0), width = labels.shape(1);
  if (rows.size() != height * (1 + width * pixel_size)) return false;
  void* out = labels.mutable_data();
  py::gil_scoped_release release;
  return TOOLKIT_SIMD(unfilter_png)(rows.data(), height, width, pixel_size, out);
}

bool colours(const Array<uint8_t>& rows, bool alpha, bool reverse, py::array pixels) {
  const auto [height, width, out] = ColourPixels(pixels);
  if (rows.size() != height * (1 + width * (3 + alpha))) return false;
  py::gil_scoped_release release;
  return TOOLKIT_SIMD(unfilter_colours)(rows.data(), height, width, alpha, reverse, out);
}

}  // namespace
}  // namespace toolkit::png

TOOLKIT_SUBMODULE(png, m) {
  m.def("unfilter", &toolkit::png::unfilter);
  m.def("unfilter_colours", &toolkit::png::colours);
}
