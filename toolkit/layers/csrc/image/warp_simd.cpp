// The rows of an affine warp. Positions are worked out for a chunk of pixels at a time, which vectorises.
// Pixels well inside the source sample it unchecked. Those at its border are done one by one.
#include <initializer_list>
#include <type_traits>

#include "image/bytes_simd.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

constexpr int kChunk = 128, kAhead = 8;
constexpr size_t kCacheBytes = 1 << 19;
// Loads pass a pixel's end by less than so many bytes.
constexpr int kOverreach = 16;
// For bytes, the weights across are whole parts of this. Sums are then exact in integers and floats alike.
constexpr float kParts = 1 << 14;

// Loops that run to this count need no scalar tail.
inline int padded(int count) { return (count + 15) & ~15; }

// The nearest whole number, which adding 1.5 * 2^23 leaves in a float's low bits with no special instruction.
inline float whole(float value) { return value + 12582912.f - 12582912.f; }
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

// Linear weights, or the cubic ones of OpenCV and torch, for a position `t` past a pixel.
template <int kTaps>
TOOLKIT_INLINE void weigh(float t, float (&weights)[kTaps]) {
  const float s = 1 - t;
  if constexpr (kTaps == 1) {
    weights[0] = 1;
  } else if constexpr (kTaps == 2) {
    weights[0] = s, weights[1] = t;
  } else {
    weights[0] = -0.75f * t * s * s;
    weights[1] = (1.25f * t - 2.25f) * t * t + 1;
    weights[2] = (1.25f * s - 2.25f) * s * s + 1;
    weights[3] = -0.75f * s * t * t;
  }
}

// For each pixel of a chunk, where its first tap lies in the source, and the weights of its taps.
template <class T, int kTaps>
struct alignas(64) Positions {
  int32_t offset[kChunk];
  float across[kTaps][kChunk], down[kTaps][kChunk];

  Positions(Line x, Line y, int count, uint32_t pitch, uint32_t channels) {
    // Floats are exact enough for steps from a whole pixel nearby.
    const int32_t x0 = int32_t(x.start), y0 = int32_t(y.start), before = (kTaps - 1) / 2;
    const float u0 = float(x.start - x0), v0 = float(y.start - y0), du = float(x.step), dv = float(y.step);
    const uint32_t first = (y0 - before) * pitch + (x0 - before) * channels;
    if (padded(count) <= 0) __builtin_unreachable();
    for (int i = 0; i < padded(count); ++i) {
      const float step = float(i < count ? i : 0), u = u0 + du * step, v = v0 + dv * step;
      constexpr float bias = kTaps == 1 ? 0 : 0.5f;
      offset[i] = int32_t(first + rounded(v - bias) * pitch + rounded(u - bias) * channels);
      if constexpr (kTaps > 1) {
        float right[kTaps], below[kTaps];
        weigh(u - whole(u - bias), right), weigh(v - whole(v - bias), below);
        if constexpr (sizeof(T) == 1) {
          right[0] = kParts;
          for (int k = 1; k < kTaps; ++k) right[0] -= right[k] = whole(right[k] * kParts);
          for (int k = 0; k < kTaps; ++k) below[k] /= kParts;
        }
        for (int k = 0; k < kTaps; ++k) across[k][i] = right[k], down[k][i] = below[k];
      }
    }
  }
};

// Here and below, a `kChannels` of zero stands for any number of them.
template <class T, int kChannels>
void nearest(const T* data, int64_t any, const Positions<T, 1>& at, int count, T* out) {
  const int64_t channels = kChannels ? kChannels : any;
#pragma GCC unroll 4
  for (int i = 0; i < count; ++i) std::memcpy(out + i * channels, data + at.offset[i], channels * sizeof(T));
}

// For one channel or three. One load takes two neighbouring pixels, and the arithmetic runs across the pixels
// of the chunk.
template <int kChannels>
void bilinear_bytes(const uint8_t* data, int64_t pitch, const Positions<uint8_t, 2>& at, int count, uint8_t* out) {
  alignas(64) uint64_t upper[kChunk], lower[kChunk];
  alignas(64) uint32_t pixels[kChunk];
  const int size = padded(count);
#pragma GCC unroll 8
  for (int i = 0; i < size; ++i) {
    std::memcpy(&upper[i], data + at.offset[i], 8);
    std::memcpy(&lower[i], data + pitch + at.offset[i], 8);
  }
  for (int i = 0; i < size; ++i) {
    uint32_t pixel = 0;
    for (int shift = 0; shift < 8 * kChannels; shift += 8) {
      auto row = [&](uint64_t pair, int y) {
        const int32_t a = uint32_t(pair) >> shift & 255, b = uint32_t(pair >> 8 * kChannels) >> shift & 255;
        return (float(a) * at.across[0][i] + float(b) * at.across[1][i]) * at.down[y][i];
      };
      pixel |= uint32_t(int32_t(row(upper[i], 0) + row(lower[i], 1) + 0.5f)) << shift;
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

#ifdef __AVX2__
// For three channels. Each 16-byte lane holds one row of a pixel's taps, which multiply in pairs.
template <int kTaps>
void interpolate_lanes(const uint8_t* data, int64_t pitch, const Positions<uint8_t, kTaps>& at, int count,
                       uint8_t* out) {
  typedef float Floats __attribute__((vector_size(sizeof(Bytes))));
  typedef int32_t Ints __attribute__((vector_size(sizeof(Bytes))));
  constexpr int kLanes = sizeof(Bytes) / 16;
  auto in_each_lane = [](__m128i lane) {
    const uint8_t* rows[16 * kLanes];
    for (int i = 0; i < kLanes; ++i) rows[16 * i] = reinterpret_cast<const uint8_t*>(&lane);
    return load_lanes(rows, 0);
  };
  auto get = [](const float* from) { return load(reinterpret_cast<const uint8_t*>(from)); };
  const Bytes pairs[2] = {in_each_lane(_mm_setr_epi16(-256, -253, -255, -252, -254, -251, -1, -1)),
                          in_each_lane(_mm_setr_epi16(-250, -247, -249, -246, -248, -245, -1, -1))};
  const Bytes tighten = in_each_lane(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  for (int i = 0; i < count; i += 4 * kLanes) {
    Bytes across[kTaps / 2];
    for (int k = 0; k < kTaps / 2; ++k) {
      auto weights = [&](int tap) { return __builtin_convertvector(Floats(get(at.across[tap] + i)), Ints); };
      across[k] = Bytes((weights(2 * k) & 0xffff) | weights(2 * k + 1) * 65536);
    }
    // The n-th of the four pixels that each lane has.
    auto pixel = [&](auto n) __attribute__((always_inline)) {
      auto own = [](Bytes four) { return OP(shuffle_epi8)(four, OP(set1_epi32)(0x03020100 + 0x04040404 * decltype(n)::value)); };
      const uint8_t* rows[16 * kLanes];
      for (int lane = 0; lane < kLanes; ++lane) rows[16 * lane] = data + at.offset[i + 4 * lane + n];
      auto row = [&](int y) __attribute__((always_inline)) {
        const Bytes taps = load_lanes(rows, y * pitch);
        Ints sum = {};
        for (int k = 0; k < kTaps / 2; ++k) sum += Ints(OP(madd_epi16)(OP(shuffle_epi8)(taps, pairs[k]), own(across[k])));
        return __builtin_convertvector(sum, Floats) * Floats(own(get(at.down[y] + i)));
      };
      Floats sum = row(0) + row(1);
      if constexpr (kTaps == 4) sum += row(2) + row(3);
      return Bytes(__builtin_convertvector(sum + 0.5f, Ints));
    };
    using std::integral_constant;
    const Bytes low = OP(packs_epi32)(pixel(integral_constant<int, 0>()), pixel(integral_constant<int, 1>()));
    const Bytes high = OP(packs_epi32)(pixel(integral_constant<int, 2>()), pixel(integral_constant<int, 3>()));
    // Each lane's four spare bytes are overwritten by the next pixels, where there are some.
    uint8_t last[12 * kLanes + 4], *to = i + 4 * kLanes + 2 <= count ? out + 3 * i : last, *rows[16 * kLanes];
    for (int lane = 0; lane < kLanes; ++lane) rows[16 * lane] = to + 12 * lane;
    store_lanes(OP(shuffle_epi8)(OP(packus_epi16)(low, high), tighten), rows, 0);
    if (to == last) std::memcpy(out + 3 * i, last, 3 * (count - i < 4 * kLanes ? count - i : 4 * kLanes));
  }
}

// The same pixels as `interpolate_lanes` gives with two taps, where rows stay rows. Positions across are then
// worked out once, and a source row that has been interpolated serves all target rows that need it.
void bilinear_upright(Source source, Target target, const double* m, Run rows, Run columns) {
  constexpr int kStrip = 3 * kChunk, kValues = 3 * kStrip;
  // A lane makes four values of a row. They belong to two pixels, whose taps lie in the 16 bytes at its offset.
  int32_t offsets[kValues / 4];
  alignas(32) int32_t picks[kValues], weights[kValues];
  alignas(32) float lines[2][kValues];
  auto get = [](const int32_t* from) { return _mm256_load_si256(reinterpret_cast<const __m256i*>(from)); };
  for (int64_t left = columns.begin; left < columns.end; left += kStrip) {
    const int count = int(columns.end - left < kStrip ? columns.end - left : kStrip), size = 3 * count;
    for (int i = 0; i < count; i += kChunk) {
      const int pixels = count - i < kChunk ? count - i : kChunk;
      const Positions<uint8_t, 2> at(Line{m[2], m[0]}.from(left + i), {}, pixels, 0, 3);
      for (int v = 0; v < (3 * pixels + 31) / 32 * 32; ++v) {
        auto pixel_of = [&](int value) { return value < 3 * pixels ? value / 3 : pixels - 1; };
        const int k = pixel_of(v), first = at.offset[pixel_of(v & ~3)], last = at.offset[pixel_of(v | 3)];
        const int tap = at.offset[k] + v % 3 - (offsets[(3 * i + v) / 4] = first < last ? first : last);
        picks[3 * i + v] = int32_t(0xff00ff00u | tap | (tap + 3) << 16);
        weights[3 * i + v] = int32_t(at.across[0][k]) | int32_t(at.across[1][k]) << 16;
      }
    }
    int64_t held[2] = {-1, -1};
    auto line = [&](int64_t y) {
      float* values = lines[y & 1];
      if (held[y & 1] == y) return values;
      held[y & 1] = y;
      const uint8_t* from = source.data + y * source.row_stride;
      for (int i = 0; i < size; i += 32) {
        // A strip's rows are too short for the processor to see which comes next.
        __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(from + offsets[i / 4]) + 4 * source.row_stride));
#pragma GCC unroll 4
        for (int k = 0; k < 32; k += 8) {
          const int32_t* at = offsets + i / 4 + k / 4;
          const __m256i taps = _mm256_loadu2_m128i((const __m128i*)(from + at[1]), (const __m128i*)(from + at[0]));
          const __m256i sums = _mm256_madd_epi16(_mm256_shuffle_epi8(taps, get(picks + i + k)), get(weights + i + k));
          _mm256_store_ps(values + i + k, _mm256_cvtepi32_ps(sums));
        }
      }
      return values;
    };
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Positions<uint8_t, 2> at({}, Line{m[4] * row + m[5], 0}, 1, 1, 0);
      const float *upper = line(at.offset[0]), *lower = line(at.offset[0] + 1);
      const __m256 above = _mm256_set1_ps(at.down[0][0]), below = _mm256_set1_ps(at.down[1][0]);
      auto bytes_at = [&](int i) {
        auto eight = [&](int k) {
          return _mm256_cvttps_epi32(_mm256_load_ps(upper + i + k) * above + _mm256_load_ps(lower + i + k) * below + 0.5f);
        };
        const __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32(eight(0), eight(8)), _mm256_packs_epi32(eight(16), eight(24)));
        return _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
      };
      uint8_t* out = target.data + row * target.row_stride + 3 * left;
      int i = 0;
      for (; i + 32 <= size; i += 32) _mm256_storeu_si256((__m256i*)(out + i), bytes_at(i));
      if (i < size) {
        const __m256i last = bytes_at(i);
        std::memcpy(out + i, &last, size - i);
      }
    }
  }
}
#endif

inline uint8_t level(float value) {
  const int32_t nearest = int32_t(value + 0.5f);
  return uint8_t(nearest < 0 ? 0 : nearest > 255 ? 255 : nearest);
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
    for (int c = 0; c < 4; ++c) to[c] = level(values[c]);
  }
};

// The arithmetic runs across a pixel's channels.
template <class T, int kTaps, int kChannels>
void interpolate(const T* data, int64_t pitch, int64_t any, const Positions<T, kTaps>& at, int count, T* out) {
  using Lanes = Channels<T>;
  using Weight = typename Lanes::Weight;
  const int64_t channels = kChannels ? kChannels : any, size = count * channels;
  // From the last channels to the first, so that spare lanes are overwritten by the next pixel's.
  for (int64_t c = (channels - 1) / Lanes::kCount * Lanes::kCount; c >= 0; c -= Lanes::kCount) {
    auto pixel = [&](int i) __attribute__((always_inline)) {
      const T* corner = data + at.offset[i] + c;
      auto tap = [&](int y, int x) { return Lanes::load(corner + y * pitch + x * channels) * Weight(at.across[x][i]); };
      auto row = [&](int y) {
        auto sum = tap(y, 0) + tap(y, 1);
        if constexpr (kTaps == 4) sum += tap(y, 2) + tap(y, 3);
        return sum * Weight(at.down[y][i]);
      };
      auto sum = row(0) + row(1);
      if constexpr (kTaps == 4) sum += row(2) + row(3);
      return sum;
    };
    int i = 0;
#pragma GCC unroll 2
    for (; i * channels + c + Lanes::kCount <= size; ++i) Lanes::store(pixel(i), out + i * channels + c);
    for (; i < count; ++i) {
      T last[Lanes::kCount];
      Lanes::store(pixel(i), last);
      for (int64_t k = 0; k < Lanes::kCount && c + k < channels; ++k) out[i * channels + c + k] = last[k];
    }
  }
}

template <class T, int kTaps, int kChannels>
void sample(const T* data, int64_t pitch, int64_t channels, const Positions<T, kTaps>& at, int count, T* out) {
  if constexpr (kTaps == 1) nearest<T, kChannels>(data, channels, at, count, out);
#ifdef __AVX2__
  else if constexpr (sizeof(T) == 1 && kChannels == 3) interpolate_lanes(data, pitch, at, count, out);
#endif
  else if constexpr (sizeof(T) == 1 && kTaps == 2 && kChannels > 0) bilinear_bytes<kChannels>(data, pitch, at, count, out);
  else interpolate<T, kTaps, kChannels>(data, pitch, channels, at, count, out);
}

// One pixel at (x, y), some of whose taps may lie outside the source.
template <class T, int kTaps, int kChannels>
void sample_border(const Pixels<const T>& source, const Warp& how, double x, double y, T* out) {
  using Weight = typename Channels<T>::Weight;
  const int64_t channels = kChannels ? kChannels : source.channels;
  // Taps outside are moved to the edge. With fading, their weight goes to the fill instead.
  struct Axis {
    int64_t offsets[kTaps];
    float weights[kTaps], outside = 0;
    Axis(double position, int64_t size, int64_t stride, bool fade) {
      const double pixel = kTaps == 1 ? __builtin_rint(position) : __builtin_floor(position);
      weigh(float(position - pixel), weights);
      for (int k = 0; k < kTaps; ++k) {
        const int64_t at = int64_t(pixel) + k - (kTaps - 1) / 2, near = at < 0 ? 0 : at < size ? at : size - 1;
        offsets[k] = near * stride;
        if (fade && near != at) outside += weights[k], weights[k] = 0;
      }
    }
  };
  const Axis across(x, source.width, channels, how.fade), down(y, source.height, source.row_stride, how.fade);
  const Weight share = across.outside + down.outside * (1 - across.outside);
  const Weight fill = share == 0 ? 0 : share * Weight(T(how.fill));
  for (int64_t c = 0; c < channels; ++c) {
    Weight sum = fill;
    for (int j = 0; j < kTaps; ++j) {
      Weight row = 0;
      for (int i = 0; i < kTaps; ++i) row += source.data[down.offsets[j] + across.offsets[i] + c] * Weight(across.weights[i]);
      sum += row * down.weights[j];
    }
    if (kTaps == 1 && share != 0) sum = fill;  // Even beside a NaN.
    if constexpr (sizeof(T) == 1) out[c] = level(sum);
    else out[c] = sum;
  }
}

// Whether `bilinear_upright` serves.
template <class T, int kTaps, int kChannels>
#ifdef __AVX2__
constexpr bool kSeparates = sizeof(T) == 1 && kTaps == 2 && kChannels == 3;
#else
constexpr bool kSeparates = false;
#endif

template <class T, int kTaps, int kChannels>
void draw_rows(const Pixels<const T> source, const Pixels<T> target, const Warp how, int64_t begin, int64_t end) {
  const int64_t channels = kChannels ? kChannels : source.channels, right = source.width - 1, bottom = source.height - 1;
  const double* m = how.matrix;
  const T fill = T(how.fill);
  // How far beyond the outermost pixels' centres the image shows, and how far within them all taps are
  // inside, whatever floats are off by.
  const double reach = !how.fade ? 0.5 : kTaps == 1 ? 0.51 : kTaps / 2;
  const double margin = kTaps / 2.0 - 1 + 0.01 + 1e-4 * (__builtin_fabs(m[0]) + __builtin_fabs(m[3]));
  // A load may run on into the next rows, so there must be some.
  const int64_t spare_rows = kTaps == 1 ? 0 : (kOverreach - 1) / (source.row_stride * sizeof(T)) + 1;
  // The processor cannot foresee reads along a slanted line, so those of a later row are asked for.
  const int64_t ahead = (int64_t(kAhead * m[4]) * source.row_stride + int64_t(kAhead * m[1]) * channels) * sizeof(T);
  const bool is_large = channels * sizeof(T) > 1 && source.height * source.row_stride * sizeof(T) > kCacheBytes;
  // With longer steps, the taps of two pixels would not fit in a lane.
  const bool is_upright = m[1] == 0 && m[3] == 0 && __builtin_fabs(m[0]) < 2.9;
  [[maybe_unused]] Run upright_rows{end, begin}, upright_columns{};
  for (int64_t row = begin; row < end; ++row) {
    T* out = target.data + row * target.row_stride;
    const Line x{m[1] * row + m[2], m[0]}, y{m[4] * row + m[5], m[3]};
    const Run shown = Run{0, target.width}.within(x, -reach, right + reach).within(y, -reach, bottom + reach);
    const Run inner = shown.within(x, margin, right - margin).within(y, margin, bottom - spare_rows - margin);
    for (const Run part : {Run{0, shown.begin}, Run{shown.end, target.width}})
      for (int64_t i = part.begin * channels; i < part.end * channels; ++i) out[i] = fill;
    for (const Run part : {Run{shown.begin, inner.begin}, Run{inner.end, shown.end}})
      for (int64_t i = part.begin; i < part.end; ++i)
        sample_border<T, kTaps, kChannels>(source, how, x.from(i).start, y.from(i).start, out + i * channels);
    if (kSeparates<T, kTaps, kChannels> && is_upright && inner.begin < inner.end) {
      upright_rows = {row < upright_rows.begin ? row : upright_rows.begin, row + 1}, upright_columns = inner;
      continue;
    }
    for (int64_t i = inner.begin; i < inner.end; i += kChunk) {
      const int count = int(inner.end - i < kChunk ? inner.end - i : kChunk);
      const Positions<T, kTaps> at(x.from(i), y.from(i), count, source.row_stride, channels);
      for (int k = 0; is_large && k < count; k += sizeof(T) > 1 ? 4 : 8)
        __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(source.data + at.offset[k]) + ahead));
      sample<T, kTaps, kChannels>(source.data, source.row_stride, channels, at, count, out + i * channels);
    }
  }
#ifdef __AVX2__
  if constexpr (kSeparates<T, kTaps, kChannels>) bilinear_upright(source, target, m, upright_rows, upright_columns);
#endif
}

template <class T, int kTaps>
auto drawer(int64_t channels) {
  return channels == 1 ? draw_rows<T, kTaps, 1> : channels == 3 ? draw_rows<T, kTaps, 3> : draw_rows<T, kTaps, 0>;
}

}  // namespace

template <class T>
void warp_rows(Pixels<const T> source, Pixels<T> target, const Warp& how, int64_t begin, int64_t end) {
  const auto choose = how.filter == Filter::nearest ? drawer<T, 1> : how.filter == Filter::bilinear ? drawer<T, 2> : drawer<T, 4>;
  choose(source.channels)(source, target, how, begin, end);
}

template void warp_rows(Source, Target, const Warp&, int64_t, int64_t);
template void warp_rows(Pixels<const float>, Pixels<float>, const Warp&, int64_t, int64_t);
template void warp_rows(Pixels<const double>, Pixels<double>, const Warp&, int64_t, int64_t);

}  // namespace toolkit::image::TOOLKIT_PATH
