// Bilinear interpolation in a map that is zero beyond its edges.
#pragma once

#include <cmath>

#include "common/scalar.h"

namespace toolkit {

// The four pixels around a position, row by row. Pixel (0, 0) has its centre at position (0, 0).
template <class T>
struct Bilinear {
  // `first` + `stride` * (the pixel's number in the map), or -1 for a pixel outside the map.
  int64_t corners[4];
  T down, across;

  TOOLKIT_HOST_DEVICE void locate(T y, T x, int64_t height, int64_t width, int64_t first, int64_t stride) {
    // Far outside is as good as just outside, and NaN counts as outside.
    y = clamp(y, T(-2), T(height + 1)), x = clamp(x, T(-2), T(width + 1));
    const T floor_y = std::floor(y), floor_x = std::floor(x);
    const int64_t top = int64_t(floor_y), left = int64_t(floor_x);
    down = y - floor_y, across = x - floor_x;
    for (int k = 0; k < 4; ++k) {
      const int64_t row = top + k / 2, column = left + k % 2;
      const bool inside = (uint64_t(row) < uint64_t(height)) & (uint64_t(column) < uint64_t(width));
      corners[k] = inside ? first + (row * width + column) * stride : -1;
    }
  }

  TOOLKIT_HOST_DEVICE T share(int k) const { return (k / 2 ? down : 1 - down) * (k % 2 ? across : 1 - across); }

  // The interpolation of a value at each corner, and its derivatives.
  TOOLKIT_HOST_DEVICE T blend(const T* v) const {
    return v[0] * share(0) + v[1] * share(1) + v[2] * share(2) + v[3] * share(3);
  }
  TOOLKIT_HOST_DEVICE T slope_y(const T* v) const { return (v[2] - v[0]) * (1 - across) + (v[3] - v[1]) * across; }
  TOOLKIT_HOST_DEVICE T slope_x(const T* v) const { return (v[1] - v[0]) * (1 - down) + (v[3] - v[2]) * down; }
};

}  // namespace toolkit
