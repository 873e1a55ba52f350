#include <algorithm>
#include <string_view>

#include "io/colour_pixels.h"
#include "io/jpeg/jpeg.h"

namespace toolkit::jpeg {
namespace {

bool decode(std::string_view file, int64_t rows, bool reverse, py::array pixels) {
  const auto [height, width, out] = ColourPixels(pixels);
  if (vector_path() == VectorPath::portable) return false;
  py::gil_scoped_release release;
  const std::unique_ptr<Scan> scan(new Scan);
  if (!read_scan(reinterpret_cast<const uint8_t*>(file.data()), file.size(), *scan)) return false;
  for (const int reduction : {1, 2, 4}) {
    const auto reduced = [&](int64_t length) { return (length + reduction - 1) / reduction; };
    if (reduced(scan->height) == height && reduced(scan->width) == width)
      return TOOLKIT_SIMD(decode_scan)(*scan, reduction, reduced(std::min(rows, scan->height)), reverse, out);
  }
  return false;
}

}  // namespace
}  // namespace toolkit::jpeg

TOOLKIT_SUBMODULE(jpeg, m) { m.def("decode", &toolkit::jpeg::decode); }
