// From a block's coefficients to its samples, and from rows of samples to pixels, with libjpeg's roundings.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace toolkit::jpeg::TOOLKIT_PATH {

// The transform multiplies frequencies in pairs. A block's coefficients lie so that each vector holds one pair
// of its rows, for all columns in the same order.
constexpr int kPairedOrder[8] = {0, 4, 2, 5, 1, 6, 3, 7};
constexpr int place_of(int row, int column) {
  return kPairedOrder[row] / 2 * 16 + kPairedOrder[column] * 2 + kPairedOrder[row] % 2;
}

struct alignas(32) Block {
  int16_t values[64];
};

inline __m256i load(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

// a x + b y for each pair (x, y).
inline __m256i weigh(__m256i pairs, int a, int b) {
  return _mm256_madd_epi16(pairs, _mm256_set1_epi32(int(uint32_t(b) << 16 | uint16_t(a))));
}

// Eight inverse cosine transforms, of the frequencies (0, 4), (2, 6), (1, 3) and (5, 7), to `Size` positions.
// Vector n of the result has positions 2n and 2n + 1, modulo `Size`: four transforms' of each in each half.
// The weights have 13 bits, and one more for each halving of the size.
template <int Size, int Shift>
inline __attribute__((always_inline)) void transform(__m256i (&v)[4]) {
  constexpr int kShift = Shift + (Size < 8) + (Size < 4);
  constexpr int kOdd[7][4] = {// To 8 positions,
                              {11363, 9633, 6437, 2260},
                              {9633, -2259, -11362, -6436},
                              {6437, -11362, 2261, 9633},
                              {2260, -6436, 9633, -11363},
                              // to 4,
                              {20995, 7373, -4926, -4176},
                              {8697, -17799, 11893, -1730},
                              // and to 2.
                              {29692, -10426, 6967, -5906}};
  __m256i even[4], out[Size];
  const __m256i half = _mm256_set1_epi32(1 << (kShift - 1));
  const auto both_ways = [&](int n, __m256i low, __m256i high) {
    even[n] = _mm256_add_epi32(_mm256_add_epi32(low, half), high);
    even[Size / 2 - 1 - n] = _mm256_sub_epi32(_mm256_add_epi32(low, half), high);
  };
  if constexpr (Size == 8) {
    both_ways(0, weigh(v[0], 8192, 8192), weigh(v[1], 10703, 4433));
    both_ways(1, weigh(v[0], 8192, -8192), weigh(v[1], 4433, -10704));
  } else if constexpr (Size == 4) {
    both_ways(0, weigh(v[0], 16384, 0), weigh(v[1], 15137, -6270));
  } else {
    even[0] = _mm256_sub_epi32(half, weigh(v[0], -32768, 0));
  }
#pragma GCC unroll 4
  for (int n = 0; n < Size / 2; ++n) {
    const int* weights = kOdd[8 - Size + n];
    const __m256i odd = _mm256_add_epi32(weigh(v[2], weights[0], weights[1]), weigh(v[3], weights[2], weights[3]));
    out[n] = _mm256_srai_epi32(_mm256_add_epi32(even[n], odd), kShift);
    out[Size - 1 - n] = _mm256_srai_epi32(_mm256_sub_epi32(even[n], odd), kShift);
  }
  for (int n = 0; n < 4; ++n) v[n] = _mm256_packs_epi32(out[2 * n % Size], out[2 * n % Size + 1]);
}

// No image has values this large, and libjpeg's own versions disagree about them.
inline bool is_plausible(__m256i magnitudes) { return _mm256_testz_si256(magnitudes, _mm256_set1_epi16(-8192)); }

// Writes the Size x Size samples of `block`, and clears it. `magnitudes` collects the bits for `is_plausible`.
template <int Size>
inline __attribute__((always_inline)) void draw_block(Block& block, const Block& steps, uint8_t* out,
                                                      int64_t stride, __m256i& magnitudes) {
  __m256i v[4];
  for (int n = 0; n < 4; ++n) {
    v[n] = _mm256_mullo_epi16(load(block.values + 16 * n), load(steps.values + 16 * n));
    _mm256_store_si256(reinterpret_cast<__m256i*>(block.values) + n, _mm256_setzero_si256());
    magnitudes |= _mm256_abs_epi16(v[n]);
  }
  transform<Size, 11>(v);
  for (int n = 0; n < 4; ++n) magnitudes |= _mm256_abs_epi16(v[n]);

  // Turn the block, so that each vector holds one pair of its columns.
  const auto firsts = [](__m256i a, __m256i b) { return __m256i(_mm256_shuffle_ps(__m256(a), __m256(b), 0x88)); };
  const auto seconds = [](__m256i a, __m256i b) { return __m256i(_mm256_shuffle_ps(__m256(a), __m256(b), 0xdd)); };
  const __m256i top[2] = {firsts(v[0], v[1]), seconds(v[0], v[1])};
  const __m256i bottom[2] = {firsts(v[2], v[3]), seconds(v[2], v[3])};
  for (int n = 0; n < 2; ++n) {
    v[n] = _mm256_permute2x128_si256(top[n], bottom[n], 0x20);
    v[n + 2] = _mm256_permute2x128_si256(top[n], bottom[n], 0x31);
  }
  transform<Size, 18>(v);

  const auto by_rows = [](__m256i a, __m256i b) {
    const __m128i turn = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const __m256i samples = _mm256_packs_epi16(a, b) ^ _mm256_set1_epi8(-128);
    return _mm256_shuffle_epi8(samples, _mm256_broadcastsi128_si256(turn));
  };
  const __m256i left = by_rows(v[0], v[1]), right = by_rows(v[2], v[3]);
  typedef uint64_t Rows __attribute__((vector_size(32)));
  const Rows rows[2] = {Rows(_mm256_unpacklo_epi32(left, right)), Rows(_mm256_unpackhi_epi32(left, right))};
#pragma GCC unroll 8
  for (int y = 0; y < Size; ++y) {
    const uint64_t samples = rows[y / 2 % 2][y / 4 * 2 + y % 2];
    std::memcpy(out + y * stride, &samples, Size);
  }
}

// Twice the `count` samples, each three parts of the nearest and one of the next, in both directions.
// `far` is `near` if the rows are not halved. `sums` has room for count + 2.
inline void double_row(const uint8_t* near, const uint8_t* far, int64_t count, bool halved_rows,
                       uint16_t* __restrict sums, uint16_t* __restrict pairs) {
  for (int64_t x = 0; x < count; ++x) sums[x + 1] = uint16_t(3 * near[x] + far[x]);
  sums[0] = sums[1], sums[count + 1] = sums[count];
  const uint16_t round_left = halved_rows ? 8 : 4, round_right = halved_rows ? 7 : 8;
  for (int64_t x = 0; x < count; ++x) {
    const uint16_t left = 3 * sums[x + 1] + sums[x] + round_left;
    const uint16_t right = 3 * sums[x + 1] + sums[x + 2] + round_right;
    pairs[x] = uint16_t(left >> 4 | right >> 4 << 8);
  }
}

constexpr int64_t kLeastWidth = 32;

// For 16 pixels of three bytes: which of a channel's samples goes to each byte, or -1.
struct Interleaving {
  int8_t samples[3][48];
  constexpr Interleaving() : samples() {
    for (int channel = 0; channel < 3; ++channel)
      for (int at = 0; at < 48; ++at) samples[channel][at] = int8_t(at % 3 == channel ? at / 3 : -1);
  }
};
inline constexpr Interleaving kInterleaving;

// One row of at least kLeastWidth pixels, with JFIF's weights in 16 bits. Their whole parts are added apart.
template <bool Reverse>
void convert_row(const uint8_t* luma, const uint8_t* blue, const uint8_t* red, int64_t width, uint8_t* out) {
  typedef int16_t Words __attribute__((vector_size(32)));
  const auto times = [](Words x, int16_t weight) {
    return (Words(_mm256_mulhi_epi16(__m256i(x + x), _mm256_set1_epi16(weight))) + 1) >> 1;
  };
  const auto green_of = [](__m256i pairs) {
    return _mm256_srai_epi32(_mm256_add_epi32(weigh(pairs, -22554, 18734), _mm256_set1_epi32(1 << 15)), 16);
  };
  for (int64_t next = 0; next < width; next += kLeastWidth) {
    const int64_t x = std::min(next, width - kLeastWidth);
    Words halves[3][2];
    for (int h = 0; h < 2; ++h) {
      const auto widened = [&](const uint8_t* row) {
        const __m256i bytes = load(row + x), zero = _mm256_setzero_si256();
        return Words(h ? _mm256_unpackhi_epi8(bytes, zero) : _mm256_unpacklo_epi8(bytes, zero));
      };
      const Words y = widened(luma), cb = widened(blue) - 128, cr = widened(red) - 128;
      const __m256i green = _mm256_packs_epi32(green_of(_mm256_unpacklo_epi16(__m256i(cb), __m256i(cr))),
                                               green_of(_mm256_unpackhi_epi16(__m256i(cb), __m256i(cr))));
      halves[Reverse ? 2 : 0][h] = y + cr + times(cr, 26345);
      halves[1][h] = y - cr + Words(green);
      halves[Reverse ? 0 : 2][h] = y + cb + cb + times(cb, -14942);
    }
    __m256i channels[3];
    for (int c = 0; c < 3; ++c) channels[c] = _mm256_packus_epi16(__m256i(halves[c][0]), __m256i(halves[c][1]));
    for (int part = 0; part < 3; ++part) {
      __m256i bytes = _mm256_setzero_si256();
      for (int c = 0; c < 3; ++c) {
        const __m128i order = _mm_loadu_si128(reinterpret_cast<const __m128i*>(kInterleaving.samples[c]) + part);
        bytes |= _mm256_shuffle_epi8(channels[c], _mm256_broadcastsi128_si256(order));
      }
      __m128i* target = reinterpret_cast<__m128i*>(out + 3 * x) + part;
      _mm256_storeu2_m128i(target + 3, target, bytes);
    }
  }
}

}  // namespace toolkit::jpeg::TOOLKIT_PATH
