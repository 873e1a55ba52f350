// Bilinear resizing of class scores, with the sampling positions of torch's `interpolate`.
#pragma once

#include <cstdint>

namespace toolkit::predictions {

// Strides count floats. The pixels of a row are adjacent.
struct Planes {
  const float* data;
  int64_t count, height, width, plane_stride, row_stride;
};

// Fills the contiguous `out` (count, height, width).
void resize(const Planes& in, float* out, int64_t height, int64_t width, int threads);

}  // namespace toolkit::predictions
