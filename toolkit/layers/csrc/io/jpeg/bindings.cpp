#include <algorithm>
#include <string_view>

#include "common/binding.h"
#include "io/jpeg/jpeg.h"

namespace toolkit::jpeg {
namespace {

bool decode(std::string_view file, int64_t rows, bool reverse, py::array pixels) {
  if (pixels.ndim() != 3 || !(pixels.flags() & py::array::c_style) || pixels.shape(2) != 3 || pixels.itemsize() != 1)
    throw std::invalid_argument("pixels must be contiguous (H, W, 3) bytes");
  if (vector_path() == VectorPath::portable) return false;
  const int64_t height = pixels.shape(0), width = pixels.shape(1);
  auto* out = static_cast<uint8_t*>(pixels.mutable_data());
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
