// The rows of an affine warp. Positions are worked out for a chunk of pixels at a time, which vectorises.
// Pixels well inside the source sample it unchecked. Those at its border sample a copy of their taps.
#include <cstring>

#include "image/kernels.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

constexpr int kChunk = kWarpChunk;

// Loops that run to this count need no scalar tail.
inline int padded(int count) { return (count + 15) & ~15; }

// The nearest whole number, which adding 1.5 * 2^23 leaves in a float's low bits.
inline uint32_t rounded(float value) {
  const float sum = value + 12582912.f;
  uint32_t bits;
  std::memcpy(&bits, &sum, 4);
  return bits - 0x4B400000u;
}

// A source coordinate along a target row.
struct Line {
  double start, step;
  Line from(int64_t x) const { return {start + step * x, step}; }
};

struct Run {
  int64_t begin, end;

  // The part in which `line` is within [low, high].
  Run within(Line line, double low, double high) const {
    if (low > high) return {begin, begin};
    if (line.step == 0) return {begin, line.start >= low && line.start <= high ? end : begin};
    const double a = (low - line.start) / line.step, b = (high - line.start) / line.step;
    auto limit = [&](double x) { return x > begin ? x < end ? int64_t(x) : end : begin; };
    return {limit(__builtin_ceil(a < b ? a : b)), limit(__builtin_floor(a < b ? b : a) + 1)};
  }
};

// For each pixel of a chunk, the source pixel at or before its position, and how far past that it lies.
struct alignas(64) Positions {
  int32_t column[kChunk], row[kChunk], offset[kChunk];
  float right[kChunk], below[kChunk];

  Positions(Line x, Line y, int count, bool nearest, bool border, int32_t pitch, int32_t channels) {
    // Floats are exact enough for steps from a whole pixel nearby.
    const int32_t x0 = int32_t(x.start), y0 = int32_t(y.start);
    const float u0 = float(x.start - x0), v0 = float(y.start - y0), du = float(x.step), dv = float(y.step);
    const float bias = nearest ? 0 : 0.5f;
    // Adding and taking away 1.5 * 2^23 rounds to a whole number with no special instruction.
    auto whole = [&](float value) { return value - bias + 12582912.f - 12582912.f; };
    if (nearest && !border) {
      // Only the offsets are read, and none beyond `count`.
      const uint32_t first = y0 * pitch + x0 * channels;
      for (int i = 0; i < padded(count); ++i) {
        const uint32_t across = rounded(u0 + du * float(i)), down = rounded(v0 + dv * float(i));
        offset[i] = int32_t(first + down * uint32_t(pitch) + across * uint32_t(channels));
      }
      return;
    }
    for (int i = 0; i < padded(count); ++i) {
      const float step = float(i < count ? i : 0), u = u0 + du * step, v = v0 + dv * step;
      right[i] = u - whole(u);
      below[i] = v - whole(v);
      column[i] = x0 + int32_t(whole(u));
      row[i] = y0 + int32_t(whole(v));
      offset[i] = row[i] * pitch + column[i] * channels;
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

// For one channel or three. One load takes two neighbouring pixels, and the arithmetic runs across the pixels
// of the chunk.
template <int kChannels>
void bilinear_bytes(const Source& source, const Positions& at, int count, uint8_t* out) {
  alignas(64) uint64_t upper[kChunk], lower[kChunk];
  alignas(64) uint32_t pixels[kChunk];
  const uint8_t *first = source.data, *second = first + source.row_stride;
  const int size = padded(count);
#pragma GCC unroll 8
  for (int i = 0; i < size; ++i) {
    std::memcpy(&upper[i], first + at.offset[i], 8);
    std::memcpy(&lower[i], second + at.offset[i], 8);
  }
  for (int i = 0; i < size; ++i) {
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
    for (int i = 0; i < count; ++i) out[i] = uint8_t(pixels[i]);
  }
}

// Linear weights, or the cubic ones of OpenCV and torch.
template <int kTaps>
void weigh(const float* past, int count, float (&weights)[kTaps][kChunk]) {
  for (int i = 0; i < padded(count); ++i) {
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

// As many channels of a pixel as 16 bytes hold, as floats or doubles.
template <class T>
struct Channels {
  typedef T Vector __attribute__((vector_size(16)));
  using Weight = T;
  static constexpr int64_t kCount = 16 / sizeof(T);

  static Vector load(const T* from) {
    Vector values;
    std::memcpy(&values, from, 16);
    return values;
  }
  static void store(Vector values, T* to) { std::memcpy(to, &values, 16); }
};

template <>
struct Channels<uint8_t> : Channels<float> {
  static Vector load(const uint8_t* from) {
    typedef int32_t Words __attribute__((vector_size(16)));
    int32_t word;
    std::memcpy(&word, from, 4);
    return __builtin_convertvector(Words{word, word, word, word} >> Words{0, 8, 16, 24} & 255, Vector);
  }
  static void store(Vector values, uint8_t* to) {
    for (int c = 0; c < 4; ++c) {
      const int32_t level = int32_t(values[c] + 0.5f);
      to[c] = uint8_t(level < 0 ? 0 : level > 255 ? 255 : level);
    }
  }
};

// The arithmetic runs across a pixel's channels. Zero stands for any number of them.
template <class T, int kTaps, int kChannels>
void interpolate(const Pixels<const T>& source, const Positions& at, int count, T* out) {
  using Lanes = Channels<T>;
  using Weight = typename Lanes::Weight;
  alignas(64) float across[kTaps][kChunk], down[kTaps][kChunk];
  weigh(at.right, count, across);
  weigh(at.below, count, down);
  const int64_t channels = kChannels ? kChannels : source.channels;
  const int64_t pitch = source.row_stride, size = count * channels;
  const T* corner = source.data - (kTaps / 2 - 1) * (pitch + channels);
  // From the last channels to the first, so that spare lanes are overwritten by the next pixel's.
  for (int64_t c = (channels - 1) / Lanes::kCount * Lanes::kCount; c >= 0; c -= Lanes::kCount) {
    for (int i = 0; i < count; ++i) {
      auto tap = [&](int y, int x) {
        return Lanes::load(corner + at.offset[i] + y * pitch + x * channels + c) * Weight(across[x][i]);
      };
      auto row = [&](int y) {
        auto sum = tap(y, 0) + tap(y, 1);
        if constexpr (kTaps == 4) sum += tap(y, 2) + tap(y, 3);
        return sum * Weight(down[y][i]);
      };
      auto sum = row(0) + row(1);
      if constexpr (kTaps == 4) sum += row(2) + row(3);
      const int64_t to = i * channels + c;
      if (to + Lanes::kCount <= size) {
        Lanes::store(sum, out + to);
      } else {
        T last[Lanes::kCount];
        Lanes::store(sum, last);
        for (int64_t k = 0; to + k < size; ++k) out[to + k] = last[k];
      }
    }
  }
}

template <class T>
Sampler<T> sampler(Filter filter, int64_t channels) {
  if (filter == Filter::nearest)
    return channels == 1 ? nearest<T, 1> : channels == 3 ? nearest<T, 3> : nearest<T, 0>;
  if (filter != Filter::bilinear) return channels == 3 ? interpolate<T, 4, 3> : interpolate<T, 4, 0>;
  if constexpr (sizeof(T) == 1) {
    if (channels == 1) return bilinear_bytes<1>;
    if (channels == 3) return bilinear_bytes<3>;
  }
  return channels == 3 ? interpolate<T, 2, 3> : interpolate<T, 2, 0>;
}

// Copies the taps of each pixel side by side into `patches`, and points `at` to them.
template <class T>
Pixels<const T> gather_patches(const Pixels<const T>& source, const Warp& how, int taps, int count,
                               Positions& at, T* patches) {
  const int64_t channels = source.channels, pitch = kChunk * taps * channels, before = (taps - 1) / 2;
  const T fill = T(how.fill);
  auto clamp = [](int64_t value, int64_t size) { return value < 0 ? 0 : value < size ? value : size - 1; };
  for (int i = 0; i < count; ++i) {
    for (int tap_y = 0; tap_y < taps; ++tap_y) {
      for (int tap_x = 0; tap_x < taps; ++tap_x) {
        const int64_t x = at.column[i] + tap_x - before, y = at.row[i] + tap_y - before;
        const int64_t u = clamp(x, source.width), v = clamp(y, source.height);
        const bool filled = how.fade && (u != x || v != y);
        const T* from = source.data + v * source.row_stride + u * channels;
        T* to = patches + tap_y * pitch + (i * taps + tap_x) * channels;
        for (int64_t c = 0; c < channels; ++c) to[c] = filled ? fill : from[c];
      }
    }
  }
  for (int i = 0; i < padded(count); ++i)
    at.offset[i] = int32_t(before * pitch + (i * taps + before) * channels);
  return {patches, taps, kChunk * taps, channels, pitch, channels, 1};
}

}  // namespace

template <class T>
void warp_rows(Pixels<const T> source, Pixels<T> target, const Warp& how, int64_t begin, int64_t end,
               T* patches) {
  const Sampler<T> sample = sampler<T>(how.filter, source.channels);
  const int taps = how.filter == Filter::nearest ? 1 : how.filter == Filter::bilinear ? 2 : 4;
  const int64_t channels = source.channels, right = source.width - 1, bottom = source.height - 1;
  const double* m = how.matrix;
  const T fill = T(how.fill);
  // How far beyond the outermost pixels' centres the image shows, and how far within them all taps are
  // inside, whatever floats are off by.
  const double reach = !how.fade ? 0.5 : taps == 1 ? 0.6 : taps / 2;
  const double margin = taps / 2.0 - 1 + 0.01 + 1e-4 * (__builtin_fabs(m[0]) + __builtin_fabs(m[3]));
  // A load may run on into the next rows, so there must be some.
  const int64_t spare_rows = (kWarpOverreach - 1) / (source.row_stride * sizeof(T)) + 1;
  for (int64_t row = begin; row < end; ++row) {
    T* out = target.data + row * target.row_stride;
    const Line x{m[1] * row + m[2], m[0]}, y{m[4] * row + m[5], m[3]};
    auto draw = [&](int64_t first, int64_t past, bool border) {
      for (int64_t i = first; i < past; i += kChunk) {
        const int count = int(past - i < kChunk ? past - i : kChunk);
        Positions at(x.from(i), y.from(i), count, taps == 1, border, source.row_stride, channels);
        sample(border ? gather_patches(source, how, taps, count, at, patches) : source, at, count,
               out + i * channels);
      }
    };
    const Run shown = Run{0, target.width}.within(x, -reach, right + reach).within(y, -reach, bottom + reach);
    const Run inner = shown.within(x, margin, right - margin).within(y, margin, bottom - spare_rows - margin);
    for (int64_t i = 0; i < shown.begin * channels; ++i) out[i] = fill;
    draw(shown.begin, inner.begin, true);
    draw(inner.begin, inner.end, false);
    draw(inner.end, shown.end, true);
    for (int64_t i = shown.end * channels, size = target.width * channels; i < size; ++i) out[i] = fill;
  }
}

template void warp_rows(Source, Target, const Warp&, int64_t, int64_t, uint8_t*);
template void warp_rows(Pixels<const float>, Pixels<float>, const Warp&, int64_t, int64_t, float*);
template void warp_rows(Pixels<const double>, Pixels<double>, const Warp&, int64_t, int64_t, double*);

}  // namespace toolkit::image::TOOLKIT_PATH
