// Colour changes, written without branches so that the compiler vectorises them.
#include "image/bytes_simd.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

inline float lesser(float a, float b) { return a < b ? a : b; }
inline float greater(float a, float b) { return a > b ? a : b; }
inline float clip(float value, float top) { return lesser(greater(value, 0), top); }

// Against a constant that it knows, GCC makes a minimum or a maximum into comparisons and blends.
inline float unknown(float value) {
  const volatile float held = value;
  return held;
}

// Where channels do not mix, they need not be told apart. Returns how many bytes were done.
int64_t scale_bytes(const uint8_t* __restrict source, uint8_t* __restrict target, int64_t size,
                    const float* m) {
  constexpr int kBlock = 3 * kWidestVector;
  float gains[kBlock], offsets[kBlock];
  for (int i = 0; i < kBlock; ++i) gains[i] = m[i % 3 * 5], offsets[i] = m[i % 3 * 4 + 3];
  int64_t done = 0;
  for (; done + kBlock <= size; done += kBlock)
    for (int i = 0; i < kBlock; ++i)
      target[done + i] = uint8_t(int32_t(clip(gains[i] * source[done + i] + offsets[i], 255)));
  return done;
}

// Pixels as words, from which vector code takes the channels by shifts.
constexpr int kWords = 256;

void to_words(const uint8_t* source, uint32_t* words, int count) {
  int i = 0;
#ifdef __AVX2__
  const __m128i spread = _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1);
  for (; i + 6 <= count; i += 4) {
    const __m128i four = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + 3 * i));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(words + i), _mm_shuffle_epi8(four, spread));
  }
#endif
  for (; i < count; ++i) words[i] = source[3 * i] | source[3 * i + 1] << 8 | source[3 * i + 2] << 16;
}

void from_words(const uint32_t* words, uint8_t* target, int count) {
  int i = 0;
#ifdef __AVX2__
  // The four spare bytes are overwritten by the next pixels.
  const __m128i tighten = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
  for (; i + 6 <= count; i += 4) {
    const __m128i four = _mm_loadu_si128(reinterpret_cast<const __m128i*>(words + i));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + 3 * i), _mm_shuffle_epi8(four, tighten));
  }
#endif
  for (; i < count; ++i)
    for (int c = 0; c < 3; ++c) target[3 * i + c] = uint8_t(words[i] >> 8 * c);
}

}  // namespace

void blend_bytes(const uint8_t* __restrict first, const uint8_t* __restrict second,
                 uint8_t* __restrict target, int64_t count, int share) {
  const uint16_t own = uint16_t(share), other = uint16_t(256 - share);
  for (int64_t i = 0; i < count; ++i) target[i] = uint16_t(first[i] * own + second[i] * other + 128) >> 8;
}

void mix_pixels(const uint8_t* __restrict source, uint8_t* __restrict target, int64_t count,
                const float* __restrict m) {
  const bool mixes = m[1] != 0 || m[2] != 0 || m[4] != 0 || m[6] != 0 || m[8] != 0 || m[9] != 0;
  for (int64_t i = mixes ? 0 : scale_bytes(source, target, 3 * count, m); i < 3 * count; i += 3) {
    const float r = source[i], g = source[i + 1], b = source[i + 2];
    target[i] = uint8_t(int32_t(clip(m[0] * r + m[1] * g + m[2] * b + m[3], 255)));
    target[i + 1] = uint8_t(int32_t(clip(m[4] * r + m[5] * g + m[6] * b + m[7], 255)));
    target[i + 2] = uint8_t(int32_t(clip(m[8] * r + m[9] * g + m[10] * b + m[11], 255)));
  }
}

void hsv_pixels(const uint8_t* __restrict source, uint8_t* __restrict target, int64_t count, float hue,
                float saturation, float value) {
  // Hues are in sixths of the circle: red at 0, green at 2 and blue at 4.
  const float turn = 6 * (hue - __builtin_floorf(hue));
  const float zero = unknown(0), one = unknown(1), white = unknown(255);
  alignas(64) uint32_t words[kWords];
  alignas(64) float angles[kWords], tops[kWords], chromas[kWords];
  for (int64_t done = 0; done < count; done += kWords) {
    const int size = int(count - done < kWords ? count - done : kWords);
    to_words(source + 3 * done, words, size);
    // In two loops, the constants fit in registers and the divisions overlap.
    for (int i = 0; i < size; ++i) {
      const float r = int32_t(words[i] & 255), g = int32_t(words[i] >> 8 & 255), b = int32_t(words[i] >> 16);
      const float top = greater(r, greater(g, b)), chroma = top - lesser(r, lesser(g, b));
      const float lean = top == r ? g - b : top == g ? b - r : r - g;
      const float turned = (top == r ? 0.f : top == g ? 2.f : 4.f) + lean / greater(chroma, one) + turn;
      angles[i] = turned - (turned >= 6 ? 6 : zero);
      tops[i] = lesser(top * value, white);
      chromas[i] = tops[i] * lesser(chroma * saturation / greater(top, one), one);
    }
    for (int i = 0; i < size; ++i) {
      auto channel = [&](float own) {
        const float away = __builtin_fabsf(angles[i] - own);
        return int32_t(tops[i] - chromas[i] * lesser(greater(lesser(away, 6 - away) - one, zero), one) + 0.5f);
      };
      words[i] = channel(0) | channel(2) << 8 | channel(4) << 16;
    }
    from_words(words, target + 3 * done, size);
  }
}

}  // namespace toolkit::image::TOOLKIT_PATH
