#include <pybind11/stl.h>

#include <algorithm>
#include <string_view>

#include "io/colour_pixels.h"
#include "io/jpeg/jpeg.h"

namespace toolkit::jpeg {
namespace {

bool decode(std::string_view file, std::array<int64_t, 4> wanted, bool reverse, py::array pixels) {
  const auto [top, bottom, left, right] = wanted;
  const auto [height, width, out] = ColourPixels(pixels);
  if (vector_path() == VectorPath::portable) return false;
  py::gil_scoped_release release;
  const std::unique_ptr<Scan> scan(new Scan);
  if (!read_scan(reinterpret_cast<const uint8_t*>(file.data()), file.size(), *scan)) return false;
  if (top < 0 || top >= bottom || bottom > scan->height || left < 0 || left >= right || right > scan->width)
    return false;
  for (const int reduction : {1, 2, 4}) {
    const auto reduced = [&](int64_t length) { return (length + reduction - 1) / reduction; };
    const Window window{top / reduction, reduced(bottom), left / reduction, reduced(right)};
    if (reduced(scan->height) == height && reduced(scan->width) == width)
      return TOOLKIT_SIMD(decode_scan)(*scan, reduction, window, reverse, out);
  }
  return false;
}

}  // namespace
}  // namespace toolkit::jpeg

TOOLKIT_SUBMODULE(jpeg, m) { m.def("decode", &toolkit::jpeg::decode); }
