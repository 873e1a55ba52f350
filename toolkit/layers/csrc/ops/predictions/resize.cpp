#include "ops/predictions/resize.h"

#include <algorithm>
#include <vector>

#include "common/parallel.h"

namespace toolkit::predictions {
namespace {

struct Tap {
  int32_t low, high;
  float share;  // of `high`
};

std::vector<Tap> taps(int64_t from, int64_t to) {
  std::vector<Tap> all(to);
  const float step = float(from) / float(to);
  for (int64_t i = 0; i < to; ++i) {
    const float position = std::max(step * (float(i) + 0.5f) - 0.5f, 0.f);
    const int32_t low = std::min(int64_t(position), from - 1);
    all[i] = {low, low + (low + 1 < from), std::min(position - float(low), 1.f)};
  }
  return all;
}

}  // namespace

void resize(const Planes& in, float* out, int64_t height, int64_t width, int threads) {
  const std::vector<Tap> rows = taps(in.height, height), columns = taps(in.width, width);
  parallel_for(in.count * height, (1 << 18) / width, Cpu{threads}, [&](int64_t begin, int64_t end, int) {
    // Rows are blended first, which vectorises and halves the scattered reads that follow.
    std::vector<float> line(in.width);
    float* __restrict blended = line.data();
    for (int64_t r = begin; r < end; ++r) {
      const Tap y = rows[r % height];
      const float* plane = in.data + r / height * in.plane_stride;
      const float *above = plane + y.low * in.row_stride, *below = plane + y.high * in.row_stride;
      for (int64_t x = 0; x < in.width; ++x) blended[x] = (1 - y.share) * above[x] + y.share * below[x];
      float* __restrict target = out + r * width;
      for (const Tap& x : columns) *target++ = (1 - x.share) * blended[x.low] + x.share * blended[x.high];
    }
  });
}

}  // namespace toolkit::predictions
