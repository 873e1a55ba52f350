// A vector of bytes, in 16-byte lanes, and the few operations that resampling needs on each path.
#pragma once

#include <cstring>

#include "image/kernels.h"

#ifdef __AVX2__
#ifndef __clang__
// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define TOOLKIT_INLINE static inline __attribute__((always_inline))

namespace toolkit::image::TOOLKIT_PATH {

#ifdef __AVX2__

#ifdef __AVX512BW__
using Bytes = __m512i;
#define OP(name) _mm512_##name
#else
using Bytes = __m256i;
#define OP(name) _mm256_##name
#endif

TOOLKIT_INLINE Bytes zip_low(Bytes a, Bytes b) { return OP(unpacklo_epi8)(a, b); }
TOOLKIT_INLINE Bytes zip_high(Bytes a, Bytes b) { return OP(unpackhi_epi8)(a, b); }

// Lane i is the 16 bytes at rows[16 * i] + at.
TOOLKIT_INLINE Bytes load_lanes(const uint8_t* const* rows, int64_t at) {
  auto lane = [&](int i) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(rows[16 * i] + at)); };
#ifdef __AVX512BW__
  const Bytes half = _mm512_inserti32x4(_mm512_broadcast_i32x4(lane(0)), lane(1), 1);
  return _mm512_inserti32x4(_mm512_inserti32x4(half, lane(2), 2), lane(3), 3);
#else
  return _mm256_set_m128i(lane(1), lane(0));
#endif
}

TOOLKIT_INLINE void store_lanes(Bytes v, uint8_t* const* rows, int64_t at) {
  auto put = [&](int i, __m128i lane) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(rows[16 * i] + at), lane);
  };
#ifdef __AVX512BW__
  put(0, _mm512_castsi512_si128(v));
  put(1, _mm512_extracti32x4_epi32(v, 1));
  put(2, _mm512_extracti32x4_epi32(v, 2));
  put(3, _mm512_extracti32x4_epi32(v, 3));
#else
  put(0, _mm256_castsi256_si128(v));
  put(1, _mm256_extracti128_si256(v, 1));
#endif
}

TOOLKIT_INLINE Bytes broadcast(const void* four_bytes) {
  int32_t value;
  std::memcpy(&value, four_bytes, 4);
  return OP(set1_epi32)(value);
}

// Rounds words that have six fractional bits, and clips them to bytes.
TOOLKIT_INLINE Bytes narrow(Bytes low, Bytes high) {
  auto round = [](Bytes words) { return OP(srai_epi16)(OP(add_epi16)(words, OP(set1_epi16)(32)), 6); };
  return OP(packus_epi16)(round(low), round(high));
}

TOOLKIT_INLINE Bytes lerp(Bytes a, Bytes b, const WeightPair& pair) {
  const Bytes low = broadcast(pair.low), high = broadcast(pair.high);
  auto half = [&](Bytes zipped) {
    const Bytes difference = OP(maddubs_epi16)(zipped, OP(set1_epi16)(0x01ff));
    return OP(add_epi16)(OP(maddubs_epi16)(zipped, high), OP(mulhi_epi16)(difference, low));
  };
  return narrow(half(zip_low(a, b)), half(zip_high(a, b)));
}

class Sum {
 public:
  void add(Bytes a, Bytes b, const WeightPair& pair) {
    const Bytes low = broadcast(pair.low), high = broadcast(pair.high);
    const Bytes zipped[2] = {zip_low(a, b), zip_high(a, b)};
    for (int i = 0; i < 2; ++i) {
      coarse_[i] = OP(add_epi16)(coarse_[i], OP(maddubs_epi16)(zipped[i], high));
      fine_[i][0] = OP(add_epi32)(fine_[i][0], OP(madd_epi16)(zip_low(zipped[i], Bytes{}), low));
      fine_[i][1] = OP(add_epi32)(fine_[i][1], OP(madd_epi16)(zip_high(zipped[i], Bytes{}), low));
    }
  }

  Bytes result() const {
    auto half = [&](int i) {
      const Bytes carry = OP(packs_epi32)(OP(srai_epi32)(fine_[i][0], 16), OP(srai_epi32)(fine_[i][1], 16));
      return OP(add_epi16)(coarse_[i], carry);
    };
    return narrow(half(0), half(1));
  }

 private:
  Bytes coarse_[2] = {}, fine_[2][2] = {};
};

#else

using Bytes = uint8_t __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Bytes{__VA_ARGS__})
#endif
TOOLKIT_INLINE Bytes zip_low(Bytes a, Bytes b) {
  return SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}
TOOLKIT_INLINE Bytes zip_high(Bytes a, Bytes b) {
  return SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}
#undef SHUFFLE

TOOLKIT_INLINE Bytes load_lanes(const uint8_t* const* rows, int64_t at) {
  Bytes v;
  std::memcpy(&v, rows[0] + at, 16);
  return v;
}

TOOLKIT_INLINE void store_lanes(Bytes v, uint8_t* const* rows, int64_t at) {
  std::memcpy(rows[0] + at, &v, 16);
}

#ifdef __aarch64__

TOOLKIT_INLINE int16x8_t widen(Bytes v, int half) {
  return int16x8_t(half ? vmovl_high_u8(uint8x16_t(v)) : vmovl_u8(vget_low_u8(uint8x16_t(v))));
}

// Adds the whole parts of `fine` to words that have six fractional bits, rounds, and clips them to bytes.
TOOLKIT_INLINE uint8x8_t narrow(int16x8_t coarse, int32x4_t fine_low, int32x4_t fine_high) {
  return vqrshrun_n_s16(vaddq_s16(coarse, vuzp2q_s16(int16x8_t(fine_low), int16x8_t(fine_high))), 6);
}

TOOLKIT_INLINE Bytes lerp(Bytes first, Bytes second, const WeightPair& pair) {
  auto half = [&](uint8x8_t a, uint8x8_t b) {
    const int16x8_t difference = int16x8_t(vsubl_u8(b, a));
    return narrow(vmlaq_n_s16(int16x8_t(vshll_n_u8(a, 6)), difference, pair.high[1]),
                  vmull_n_s16(vget_low_s16(difference), pair.low[1]), vmull_high_n_s16(difference, pair.low[1]));
  };
  const uint8x16_t a = uint8x16_t(first), b = uint8x16_t(second);
  return Bytes(vcombine_u8(half(vget_low_u8(a), vget_low_u8(b)), half(vget_high_u8(a), vget_high_u8(b))));
}

class Sum {
 public:
  void add(Bytes a, Bytes b, const WeightPair& pair) {
    add(a, pair.high[0], pair.low[0]);
    add(b, pair.high[1], pair.low[1]);
  }

  Bytes result() const {
    return Bytes(vcombine_u8(narrow(coarse_[0], fine_[0][0], fine_[0][1]), narrow(coarse_[1], fine_[1][0], fine_[1][1])));
  }

 private:
  void add(Bytes v, int16_t high, int16_t low) {
    for (int i = 0; i < 2; ++i) {
      const int16x8_t words = widen(v, i);
      coarse_[i] = vmlaq_n_s16(coarse_[i], words, high);
      fine_[i][0] = vmlal_n_s16(fine_[i][0], vget_low_s16(words), low);
      fine_[i][1] = vmlal_high_n_s16(fine_[i][1], words, low);
    }
  }

  int16x8_t coarse_[2] = {};
  int32x4_t fine_[2][2] = {};
};

#else

// Loops over plain arrays, which compilers turn into the processor's own vector instructions.
struct Lane {
  uint8_t at[16];
  Lane() = default;
  explicit Lane(Bytes v) { std::memcpy(at, &v, 16); }
  Bytes bytes() const {
    const uint8_t* row = at;
    return load_lanes(&row, 0);
  }
};

TOOLKIT_INLINE Bytes lerp(Bytes first, Bytes second, const WeightPair& pair) {
  const Lane a(first), b(second);
  const int16_t low = pair.low[1], high = pair.high[1];
  Lane out;
#pragma GCC unroll 1
  for (int i = 0; i < 16; ++i) {
    const int16_t difference = int16_t(b.at[i] - a.at[i]);
    out.at[i] = uint8_t(a.at[i] + (int16_t(difference * high + int16_t((difference * low) >> 16) + 32) >> 6));
  }
  return out.bytes();
}

class Sum {
 public:
  void add(Bytes first, Bytes second, const WeightPair& pair) {
    const Lane a(first), b(second);
    const int32_t wa = pair.high[0] * 65536 + pair.low[0], wb = pair.high[1] * 65536 + pair.low[1];
#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i) total_[i] += a.at[i] * wa + b.at[i] * wb;
  }

  Bytes result() const {
    Lane out;
#pragma GCC unroll 1
    for (int i = 0; i < 16; ++i) {
      const int32_t value = (total_[i] + (1 << (kWeightBits - 1))) >> kWeightBits;
      out.at[i] = uint8_t(value < 0 ? 0 : value > 255 ? 255 : value);
    }
    return out.bytes();
  }

 private:
  int32_t total_[16] = {};
};

#endif
#endif

TOOLKIT_INLINE Bytes load(const uint8_t* at) {
  Bytes v;
  std::memcpy(&v, at, sizeof v);
  return v;
}

TOOLKIT_INLINE void store(uint8_t* at, Bytes v) { std::memcpy(at, &v, sizeof v); }

// Deals `count` pixels of three bytes to three planes. `source` is the first pixel, and `step` is 3 or -3.
TOOLKIT_INLINE void split_pixels(const uint8_t* source, int64_t step, int64_t count, uint8_t* planes, int64_t pitch) {
  int64_t i = 0;
#ifdef __AVX2__
  // Each channel picks the bytes of 16 pixels from the three lanes that they lie in.
  struct Picks {
    alignas(32) int8_t at[2][3][3][32] = {};
    constexpr Picks() {
      for (int x = 0; x < 32; ++x)
        for (int c = 0; c < 3; ++c)
          for (int k = 0, byte = 3 * (x % 16) + c; k < 3; ++k)
            at[0][c][k][x] = at[1][c][k][x ^ 15] = byte / 16 == k ? byte % 16 : -1;
    }
  };
  static constexpr Picks kPicks;
  const auto* picks = reinterpret_cast<const __m256i*>(kPicks.at[step < 0]);
  for (; i + 32 <= count; i += 32) {
    auto lanes = [&](int64_t x) { return reinterpret_cast<const __m128i*>(source + step * (step < 0 ? x + 15 : x)); };
    __m256i parts[3];
    for (int k = 0; k < 3; ++k) parts[k] = _mm256_loadu2_m128i(lanes(i + 16) + k, lanes(i) + k);
    for (int c = 0; c < 3; ++c) {
      auto pick = [&](int k) { return _mm256_shuffle_epi8(parts[k], picks[3 * c + k]); };
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(planes + c * pitch + i), pick(0) | pick(1) | pick(2));
    }
  }
#endif
  for (; i < count; ++i)
    for (int c = 0; c < 3; ++c) planes[c * pitch + i] = source[step * i + c];
}

// Transposes the 16 x 16 bytes in each lane. Four perfect shuffles do that.
TOOLKIT_INLINE void transpose(Bytes (&v)[16]) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Bytes next[16];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      next[2 * i] = zip_low(v[i], v[i + 8]);
      next[2 * i + 1] = zip_high(v[i], v[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) v[i] = next[i];
  }
}

}  // namespace toolkit::image::TOOLKIT_PATH
