// Copies between a few channels of a tensor and vectors that hold one pixel of each.
#pragma once

#include <algorithm>

#include "common/vector.h"

namespace toolkit::TOOLKIT_PATH {

// At most kWidth channels, of which either the channels or the pixels are adjacent in memory.
template <class T>
struct Channels {
  T* data;
  int count;
  int64_t channel_stride, pixel_stride;

  // Lanes beyond `count` become zero.
  void read(int64_t first, int64_t pixels, Vector<T>* vectors) const {
    constexpr int n = kWidth<T>;
    const T* from = data + first * pixel_stride;
    if (pixel_stride == 1 && pixels >= n) {
      for (int64_t next = 0; next < pixels; next += n) {
        const int64_t i = std::min(next, pixels - n);
        Vector<T> square[n];
#pragma GCC unroll 16
        for (int c = 0; c < n; ++c) square[c] = c < count ? load(from + c * channel_stride + i) : Vector<T>{};
        transpose<T>(square);
#pragma GCC unroll 16
        for (int k = 0; k < n; ++k) vectors[i + k] = square[k];
      }
    } else if (channel_stride == 1 && count == n) {
      for (int64_t i = 0; i < pixels; ++i) vectors[i] = load(from + i * pixel_stride);
    } else {
      if (count < n) std::fill_n(vectors, pixels, Vector<T>{});
      for (int c = 0; c < count; ++c)
        for (int64_t i = 0; i < pixels; ++i) vectors[i][c] = from[c * channel_stride + i * pixel_stride];
    }
  }

  void write(int64_t first, int64_t pixels, const Vector<T>* vectors) const {
    constexpr int n = kWidth<T>;
    T* to = data + first * pixel_stride;
    if (pixel_stride == 1 && pixels >= n) {
      for (int64_t next = 0; next < pixels; next += n) {
        const int64_t i = std::min(next, pixels - n);
        Vector<T> square[n];
#pragma GCC unroll 16
        for (int k = 0; k < n; ++k) square[k] = vectors[i + k];
        transpose<T>(square);
#pragma GCC unroll 16
        for (int c = 0; c < n; ++c)
          if (c < count) store(to + c * channel_stride + i, square[c]);
      }
    } else if (channel_stride == 1 && count == n) {
      for (int64_t i = 0; i < pixels; ++i) store(to + i * pixel_stride, vectors[i]);
    } else {
      for (int c = 0; c < count; ++c)
        for (int64_t i = 0; i < pixels; ++i) to[c * channel_stride + i * pixel_stride] = vectors[i][c];
    }
  }
};

}  // namespace toolkit::TOOLKIT_PATH
