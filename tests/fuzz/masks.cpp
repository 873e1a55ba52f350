// Any bytes, read as compressed counts or as polygons, give a mask that survives each conversion.
#include <cstdlib>
#include <cstring>

#include "masks/dense.h"
#include "masks/polygon.h"

using namespace toolkit::masks;

static void require(bool condition) {
  if (!condition) std::abort();
}

static void round_trip(const Runs& runs, int64_t height, int64_t width) {
  std::string counts;
  Runs again, merged;
  compress(runs, counts);
  require(decompress(counts, height * width, again) && again == runs);
  require(extent(runs, height).area == area(runs) && intersection_area(runs, runs) == area(runs));
  std::vector<uint8_t> dense(height * width);
  decode_row_major(runs, height, width, dense.data());
  encode_row_major(dense.data(), height, width, width, again);
  for (const bool intersect : {false, true}) merge(runs, again, intersect, merged), require(merged == again);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  const int64_t height = data[0] % 32, width = data[1] % 140, mode = data[2];
  data += 3, size -= 3;
  Runs runs;
  if (mode % 3 == 0) {
    if (decompress({reinterpret_cast<const char*>(data), size}, height * width, runs)) round_trip(runs, height, width);
    return 0;
  }
  // Raw doubles reach the extremes, and bytes stay near the image.
  std::vector<double> xy(mode % 3 == 1 ? size / 8 : size);
  for (size_t i = 0; i < xy.size(); ++i) {
    if (mode % 3 == 1) std::memcpy(&xy[i], data + 8 * i, 8);
    else xy[i] = (data[i] - 50) * 0.7;
  }
  const int64_t offsets[] = {0, std::min<int64_t>(mode / 8, xy.size()), int64_t(xy.size())};
  polygon_runs({xy.data(), offsets, 2}, height, width, runs);
  round_trip(runs, height, width);
  return 0;
}
