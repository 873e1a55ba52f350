// The rows of an affine warp. Positions are worked out for a chunk of pixels at a time, which vectorises.
// The source has a frame that taps and wide loads may reach into.
#include <cstring>

#include "image/kernels.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

constexpr int kChunk = 64;

// A source coordinate along a target row.
struct Line {
  double start, step;
  Line from(int64_t x) const { return {start + step * x, step}; }
};

struct Run {
  int64_t begin, end;

  // The part in which `line` is within [low, high].
  Run within(Line line, double low, double high) const {
    if (line.step == 0) return {begin, line.start >= low && line.start <= high ? end : begin};
    const double a = (low - line.start) / line.step, b = (high - line.start) / line.step;
    auto limit = [&](double x) { return x > begin ? x < end ? int64_t(x) : end : begin; };
    return {limit(__builtin_ceil(a < b ? a : b)), limit(__builtin_floor(a < b ? b : a) + 1)};
  }
};

// For each pixel of a chunk, the source pixel at or before its position, and how far past that it lies.
struct alignas(64) Positions {
  int32_t offset[kChunk];
  float right[kChunk], below[kChunk];

  Positions(Line x, Line y, int count, bool nearest, int32_t pitch, int32_t channels) {
    // Floats are exact enough for steps from a whole pixel nearby.
    const int32_t x0 = int32_t(x.start), y0 = int32_t(y.start);
    const float u0 = float(x.start - x0), v0 = float(y.start - y0), du = float(x.step), dv = float(y.step);
    const float bias = nearest ? 0 : 0.5f;
    // Adding and taking away 1.5 * 2^23 rounds to a whole number with no special instruction.
    auto whole = [&](float value) { return value - bias + 12582912.f - 12582912.f; };
    for (int i = 0; i < kChunk; ++i) {
      const float step = float(i < count ? i : 0), u = u0 + du * step, v = v0 + dv * step;
      right[i] = u - whole(u);
      below[i] = v - whole(v);
      offset[i] = (y0 + int32_t(whole(v))) * pitch + (x0 + int32_t(whole(u))) * channels;
    }
  }
};

template <class T>
using Sampler = void (*)(const Pixels<const T>& source, const Positions& at, int count, T* out);

// Zero stands for any number of channels.
template <class T, int kChannels>
void nearest(const Pixels<const T>& source, const Positions& at, int count, T* out) {
  const int64_t channels = kChannels ? kChannels : source.channels;
  const T* data = source.data;
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) std::memcpy(out + i * channels, data + at.offset[i], channels * sizeof(T));
}

// One load takes two neighbouring pixels, and the arithmetic runs across the pixels of the chunk.
template <int kChannels>
void bilinear_bytes(const Source& source, const Positions& at, int count, uint8_t* out) {
  alignas(64) uint64_t upper[kChunk], lower[kChunk];
  alignas(64) uint32_t pixels[kChunk];
  const uint8_t *first = source.data, *second = first + source.row_stride;
#pragma GCC unroll 8
  for (int i = 0; i < kChunk; ++i) {
    std::memcpy(&upper[i], first + at.offset[i], 8);
    std::memcpy(&lower[i], second + at.offset[i], 8);
  }
  for (int i = 0; i < kChunk; ++i) {
    uint32_t pixel = 0;
    for (int shift = 0; shift < 8 * kChannels; shift += 8) {
      auto across = [&](uint64_t pair) {
        const int32_t a = uint32_t(pair) >> shift & 255, b = uint32_t(pair >> 8 * kChannels) >> shift & 255;
        return float(a) + float(b - a) * at.right[i];
      };
      const float top = across(upper[i]);
      pixel |= uint32_t(int32_t(top + (across(lower[i]) - top) * at.below[i] + 0.5f)) << shift;
    }
    pixels[i] = pixel;
  }
  if constexpr (kChannels == 3) {
    // Each word's spare byte is overwritten by the next pixel.
#pragma GCC unroll 8
    for (int i = 0; i < count - 1; ++i) std::memcpy(out + 3 * i, &pixels[i], 4);
    std::memcpy(out + 3 * (count - 1), &pixels[count - 1], 3);
  } else {
    for (int i = 0; i < count; ++i)
      for (int c = 0; c < kChannels; ++c) out[i * kChannels + c] = uint8_t(pixels[i] >> 8 * c);
  }
}

// Linear weights, or the cubic ones of OpenCV and torch.
template <int kTaps>
void weigh(const float* past, float (&weights)[kTaps][kChunk]) {
  for (int i = 0; i < kChunk; ++i) {
    const float t = past[i], s = 1 - t;
    if constexpr (kTaps == 2) {
      weights[0][i] = s;
      weights[1][i] = t;
    } else {
      weights[0][i] = -0.75f * t * s * s;
      weights[1][i] = (1.25f * t - 2.25f) * t * t + 1;
      weights[2][i] = (1.25f * s - 2.25f) * s * s + 1;
      weights[3][i] = -0.75f * s * t * t;
    }
  }
}

// The arithmetic runs across a pixel's channels, 16 bytes at a time.
template <class T, int kTaps>
void interpolate(const Pixels<const T>& source, const Positions& at, int count, T* out) {
  typedef T Lanes __attribute__((vector_size(16)));
  constexpr int64_t kLanes = 16 / sizeof(T);
  alignas(64) float across[kTaps][kChunk], down[kTaps][kChunk];
  weigh(at.right, across);
  weigh(at.below, down);
  const int64_t channels = source.channels, pitch = source.row_stride, size = count * channels;
  const T* corner = source.data - (kTaps / 2 - 1) * (pitch + channels);
  // From the last lanes to the first, a pixel's spare lanes are overwritten by the next pixel's first.
  for (int64_t c = (channels - 1) / kLanes * kLanes; c >= 0; c -= kLanes) {
    for (int i = 0; i < count; ++i) {
      auto tap = [&](int y, int x) {
        Lanes value;
        std::memcpy(&value, corner + at.offset[i] + y * pitch + x * channels + c, 16);
        return value * T(across[x][i]);
      };
      auto row = [&](int y) {
        Lanes sum = tap(y, 0) + tap(y, 1);
        if constexpr (kTaps == 4) sum += tap(y, 2) + tap(y, 3);
        return sum * T(down[y][i]);
      };
      Lanes sum = row(0) + row(1);
      if constexpr (kTaps == 4) sum += row(2) + row(3);
      const int64_t to = i * channels + c;
      if (to + kLanes <= size)
        std::memcpy(out + to, &sum, 16);
      else
        for (int64_t k = 0; to + k < size; ++k) out[to + k] = sum[k];
    }
  }
}

template <class T>
Sampler<T> sampler(Filter filter, int64_t channels) {
  if (filter == Filter::nearest)
    return channels == 1 ? nearest<T, 1> : channels == 3 ? nearest<T, 3> : nearest<T, 0>;
  if constexpr (sizeof(T) == 1) {
    constexpr Sampler<T> by_channels[] = {bilinear_bytes<1>, bilinear_bytes<2>, bilinear_bytes<3>,
                                          bilinear_bytes<4>};
    return by_channels[channels - 1];
  } else {
    return filter == Filter::bilinear ? interpolate<T, 2> : interpolate<T, 4>;
  }
}

template <class T>
void rows(const Pixels<const T>& source, const Pixels<T>& target, const Warp& how, int64_t begin,
          int64_t end) {
  const Sampler<T> sample = sampler<T>(how.filter, source.channels);
  const int64_t channels = source.channels;
  const double* m = how.matrix;
  const T fill = T(how.fill);
  // How far beyond the outermost pixels' centres the image still shows.
  const double reach = !how.fade ? 0.5 : how.filter == Filter::bicubic ? 2 : 1;
  for (int64_t row = begin; row < end; ++row) {
    T* out = target.data + row * target.row_stride;
    const Line x{m[1] * row + m[2], m[0]}, y{m[4] * row + m[5], m[3]};
    const Run run = Run{0, target.width}
                        .within(x, -reach, source.width - 1 + reach)
                        .within(y, -reach, source.height - 1 + reach);
    for (int64_t i = 0; i < run.begin * channels; ++i) out[i] = fill;
    for (int64_t i = run.begin; i < run.end; i += kChunk) {
      const int count = int(run.end - i < kChunk ? run.end - i : kChunk);
      const Positions at(x.from(i), y.from(i), count, how.filter == Filter::nearest, source.row_stride,
                         channels);
      sample(source, at, count, out + i * channels);
    }
    for (int64_t i = run.end * channels, size = target.width * channels; i < size; ++i) out[i] = fill;
  }
}

}  // namespace

void warp_rows(Source source, Target target, const Warp& how, int64_t begin, int64_t end) {
  rows(source, target, how, begin, end);
}
void warp_rows(Pixels<const float> source, Pixels<float> target, const Warp& how, int64_t begin,
               int64_t end) {
  rows(source, target, how, begin, end);
}
void warp_rows(Pixels<const double> source, Pixels<double> target, const Warp& how, int64_t begin,
               int64_t end) {
  rows(source, target, how, begin, end);
}

}  // namespace toolkit::image::TOOLKIT_PATH
