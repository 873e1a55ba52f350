#include "masks/dense_simd.h"

#include <cstring>

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace toolkit::masks::TOOLKIT_PATH {
namespace {

// Bit i is set if p[i] != 0, for 64 bytes.
inline uint64_t nonzero_bits(const uint8_t* p) {
#if defined(__AVX512BW__)
  const __m512i bytes = _mm512_loadu_si512(p);
  return _mm512_test_epi8_mask(bytes, bytes);
#elif defined(__AVX2__)
  uint64_t zeros = 0;
  for (int i = 0; i < 64; i += 32) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p + i));
    zeros |= uint64_t(uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_setzero_si256())))) << i;
  }
  return ~zeros;
#else
  constexpr uint64_t kLow = 0x7f7f7f7f7f7f7f7f;
  uint64_t bits = 0;
  for (int i = 0; i < 64; i += 8) {
    uint64_t word;
    std::memcpy(&word, p + i, 8);
    const uint64_t high = (((word & kLow) + kLow) | word) & ~kLow;
    bits |= (high * 0x0002040810204081 >> 56) << i;  // gathers the top bit of each byte
  }
  return bits;
#endif
}

}  // namespace

Change* find_changes(const uint8_t* row, int64_t y, int64_t rows, int64_t width, int64_t stride, uint64_t* above,
                     Change* out) {
  const auto compare = [&](uint64_t x, uint64_t bits) {
    uint64_t changed = bits ^ above[x / 64];
    if (__builtin_expect(!changed, 1)) return;
    for (; changed; changed &= changed - 1) *out++ = {uint32_t(x + __builtin_ctzll(changed)), uint32_t(y)};
    above[x / 64] = bits;
  };
  for (const int64_t end = y + rows; y < end; ++y, row += stride) {
    int64_t x = 0;
    for (; x + 64 <= width; x += 64) compare(x, nonzero_bits(row + x));
    if (width < 64) {
      uint8_t padded[64] = {};
      std::memcpy(padded, row, width);
      compare(0, nonzero_bits(padded));
    } else if (x < width) {
      compare(x, nonzero_bits(row + width - 64) >> (x + 64 - width));
    }
  }
  return out;
}

uint32_t* find_edges(const uint8_t* bytes, int64_t begin, int64_t end, uint32_t* out) {
  uint64_t before = begin > 0 && bytes[begin - 1];
  int64_t i = begin;
  for (; i + 64 <= end; i += 64) {
    const uint64_t bits = nonzero_bits(bytes + i);
    for (uint64_t changed = bits ^ (bits << 1 | before); changed; changed &= changed - 1)
      *out++ = uint32_t(i + __builtin_ctzll(changed));
    before = bits >> 63;
  }
  for (; i < end; before = bytes[i++] != 0)
    if ((bytes[i] != 0) != before) *out++ = uint32_t(i);
  return out;
}

int64_t leading_zeros(const uint8_t* bytes, int64_t count) {
  if (count < 64 || nonzero_bits(bytes)) return 0;
  // Loads that straddle two cache lines take twice as long.
  int64_t i = 64 - reinterpret_cast<uintptr_t>(bytes) % 64;
  for (; i + 256 <= count; i += 256) {
    uint8_t any[64];
    const uint8_t* p = bytes + i;
    for (int k = 0; k < 64; ++k) any[k] = p[k] | p[k + 64] | p[k + 128] | p[k + 192];
    if (nonzero_bits(any)) break;
  }
  return i;
}

void accumulate_rows(uint8_t* first, int64_t rows, int64_t count, int64_t stride) {
  for (int64_t y = 1; y < rows; ++y) {
    uint8_t* __restrict row = first + y * stride;
    const uint8_t* __restrict above = row - stride;
    for (int64_t x = 0; x < count; ++x) row[x] ^= above[x];
  }
}

}  // namespace toolkit::masks::TOOLKIT_PATH
