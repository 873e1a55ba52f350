#include "io/json/number_lists.h"

#include "io/json/cursor.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace toolkit::json::TOOLKIT_PATH {
namespace {

#ifdef __AVX2__

TOOLKIT_INLINE __m256i load(const void* p) { return _mm256_loadu_si256(static_cast<const __m256i*>(p)); }

TOOLKIT_INLINE __m256i are_digits(__m256i bytes) {
  return _mm256_cmpgt_epi8(_mm256_set1_epi8(-128 + 10), _mm256_add_epi8(bytes, _mm256_set1_epi8(128 - '0')));
}

// All ones in the last `count` of 32 bytes.
TOOLKIT_INLINE __m256i last_bytes(unsigned count) {
  alignas(64) static constexpr int64_t kStep[8] = {0, 0, 0, 0, -1, -1, -1, -1};
  return load(reinterpret_cast<const char*>(kStep) + count);
}

constexpr double kScales[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10,
                              1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21};
constexpr unsigned kLongest = 23;

// Lines up a number's digits at the right of a register, without the point, and sums them in groups of four.
// The number is the integer that they spell, divided by `scale`. Returns its end, or null if it is not plain.
TOOLKIT_INLINE const char* split(const char* p, __m256i& groups, double& scale) {
  const bool negative = *p == '-';
  p += negative;
  const auto others = ~uint32_t(_mm256_movemask_epi8(are_digits(load(p))));
  const unsigned whole = _tzcnt_u32(others), has_point = p[whole] == '.';
  const unsigned length = _tzcnt_u32(others & (others - has_point)), decimals = length - whole - has_point;
  const char* end = p + length;
  if (whole == 0 || decimals < has_point || length > kLongest || (*end | 0x20) == 'e') return nullptr;
  // A leading zero is an error, and -0 is an integer, which has no sign.
  if ((*p == '0') & ((whole > 1) | (negative > has_point))) return nullptr;
  __m256i v = _mm256_blendv_epi8(load(end - has_point - 32), load(end - 32), last_bytes(decimals));
  v = _mm256_and_si256(_mm256_and_si256(v, _mm256_set1_epi8(15)), last_bytes(whole + decimals));
  groups = _mm256_madd_epi16(_mm256_maddubs_epi16(v, _mm256_set1_epi16(0x010a)), _mm256_set1_epi32(0x00010064));
  scale = kScales[decimals] * (1 - 2 * negative);
  return end;
}

// Finishes four numbers. Returns a bit for each that is too near a tie to round.
TOOLKIT_INLINE int finish(const __m256i* groups, const double* scales, double* out) {
  const auto in_eights = [&](int i) {
    return _mm256_castsi256_ps(
        _mm256_madd_epi16(_mm256_packus_epi32(groups[i], groups[i + 1]), _mm256_set1_epi32(0x00012710)));
  };
  const __m256 a = in_eights(0), b = in_eights(2);
  const __m256i even = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0x88)),
                odd = _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0xdd));
  const __m256d step = _mm256_set1_pd(1e8), scale = _mm256_loadu_pd(scales);
  const __m256d top = _mm256_cvtepi32_pd(_mm256_castsi256_si128(odd));
  const __m256d high = _mm256_fmadd_pd(top, step, _mm256_cvtepi32_pd(_mm256_extracti128_si256(even, 1)));
  const __m256d low = _mm256_cvtepi32_pd(_mm256_extracti128_si256(odd, 1));
  // The integer is exactly `rounded + lost`, and what the division leaves over is exact too. The true value is
  // therefore the quotient plus a correction that is known far better than one part in a billion.
  const __m256d rounded = _mm256_fmadd_pd(high, step, low), lost = _mm256_fmsub_pd(high, step, rounded) + low;
  const __m256d quotient = rounded / scale;
  const __m256d correction = (_mm256_fnmadd_pd(quotient, scale, rounded) + lost) / scale;
  const __m256d under = _mm256_fmadd_pd(correction, _mm256_set1_pd(1 - 1e-9), quotient);
  const __m256d over = _mm256_fmadd_pd(correction, _mm256_set1_pd(1 + 1e-9), quotient);
  _mm256_storeu_pd(out, under);
  return _mm256_movemask_pd(_mm256_cmp_pd(under, over, _CMP_NEQ_OQ));
}

#endif

}  // namespace

// Two loops of short steps, since a processor overlaps few numbers if each is one long chain of arithmetic.
NumbersRead read_plain_numbers(const char* p, [[maybe_unused]] double* out) {
#ifdef __AVX2__
  __m256i groups[kNumbersAtOnce];
  double scales[kNumbersAtOnce];
  const char* ends[kNumbersAtOnce + 1];
  size_t count = 0;
  for (ends[0] = p; count < kNumbersAtOnce;) {
    // The next number is found from the comma, which is known long before this one's end.
    const auto commas = uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(load(p), _mm256_set1_epi8(','))));
    const char* end = split(p, groups[count], scales[count]);
    if (!end) break;
    ends[++count] = end;
    if (!(commas >> (end - p) & 1)) break;
    p = skip_space(p + 1 + _tzcnt_u32(commas));
  }
  for (size_t i = count; i % 4; ++i) groups[i] = groups[0], scales[i] = scales[0];
  for (size_t i = 0; i < count; i += 4)
    if (const int unsure = finish(groups + i, scales + i, out + i)) count = i + __builtin_ctz(unsure);
  return {ends[count], count};
#else
  return {p, 0};
#endif
}

const char* skip_plain_numbers(const char* p) {
#ifdef __AVX2__
  // 64 bytes at a time, with a bit for each byte. Every block begins with a number.
  for (;;) {
    const __m256i first = load(p), second = load(p + 32);
    const auto bits = [](__m256i a, __m256i b) {
      return uint32_t(_mm256_movemask_epi8(a)) | uint64_t(_mm256_movemask_epi8(b)) << 32;
    };
    const auto equal = [&](char c) {
      return bits(_mm256_cmpeq_epi8(first, _mm256_set1_epi8(c)), _mm256_cmpeq_epi8(second, _mm256_set1_epi8(c)));
    };
    const uint64_t digit = bits(are_digits(first), are_digits(second));
    const uint64_t point = equal('.') & digit << 1 & digit >> 1, comma = equal(',') & digit << 1;
    const uint64_t space = equal(' ') & comma << 1, start = digit & ~((digit | point) << 1);
    const uint64_t second_point = ((point << 1) + digit) & point, leading_zero = start & equal('0') & digit >> 1;
    const uint64_t stop = ~(digit | point | comma | space) | second_point | leading_zero;
    const uint64_t reached = start & (stop - 1) & ~stop;
    p += 63 - __builtin_clzll(reached | 1);
    if (stop << 1 || reached <= 1) break;  // the last byte may only be a point whose digits are in the next block
  }
#endif
  return p;
}

}  // namespace toolkit::json::TOOLKIT_PATH
