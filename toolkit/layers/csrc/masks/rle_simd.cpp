#include "masks/rle_simd.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace toolkit::masks::TOOLKIT_PATH {

Span foreground_span(const uint32_t* runs, int64_t pairs, int32_t height) {
  constexpr int kBlock = 256, kLanes = 16;
  const double inverse = 1.0 / height;
  int32_t area = 0, first = INT32_MAX, last = 0, top = INT32_MAX, bottom = 0, position = 0;
  for (int64_t pair = 0; pair < pairs;) {
    int32_t begins[kBlock], ends[kBlock];
    int count = 0;
    for (const int64_t stop = pairs - pair < kBlock ? pairs : pair + kBlock; pair < stop; ++pair) {
      const auto background = int32_t(runs[2 * pair]), foreground = int32_t(runs[2 * pair + 1]);
      begins[count] = position + background, ends[count] = position += background + foreground;
      area += foreground;
      if (__builtin_expect(foreground != 0, 1)) ++count;
    }
    if (count == 0) continue;
    first = first < begins[0] ? first : begins[0], last = ends[count - 1];
    for (; count % kLanes; ++count) begins[count] = begins[0], ends[count] = ends[0];
    for (int i = 0; i < count / kLanes * kLanes; ++i) {
      const int32_t column_start = int32_t((begins[i] + 0.5) * inverse) * height;
      const int32_t from = begins[i] - column_start, to = ends[i] - column_start;
      top = from < top ? from : top, bottom = to > bottom ? to : bottom;
    }
  }
  return {area, first, last, top, bottom};
}

#ifdef __AVX2__

namespace {

// For each set of eight bits, the positions of those that are 0, one in each byte.
constexpr struct Packings {
  uint64_t of[256] = {};
  constexpr Packings() {
    for (int bits = 0; bits < 256; ++bits)
      for (int lane = 7; lane >= 0; --lane)
        if (!(bits >> lane & 1)) of[bits] = of[bits] << 8 | lane;
  }
} kPackings;

__m256i widen(const void* bytes) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(bytes))); }

}  // namespace

// Each of eight characters is taken for the last of a number, and those that are not are then dropped.
Position read_short_numbers(Position from, const char* end) {
  auto [p, out] = from;
  for (; end - p >= 8; p += 8) {
    const auto groups = [&, p = p](int back) { return _mm256_sub_epi32(widen(p - back), _mm256_set1_epi32('0')); };
    const auto more = [](__m256i group) { return _mm256_cmpgt_epi32(group, _mm256_set1_epi32(kMore - 1)); };
    const __m256i own = groups(0);
    __m256i value = _mm256_srai_epi32(_mm256_slli_epi32(own, 27), 27), longer = _mm256_set1_epi32(-1);
    for (int back = 1; back <= 2; ++back) {
      longer &= more(groups(back));
      const __m256i extended = _mm256_slli_epi32(value, 5) | (groups(back) & _mm256_set1_epi32(31));
      value = _mm256_blendv_epi8(value, extended, longer);
    }
    const __m256i refused = (longer & more(own)) | _mm256_srli_epi32(own, 6);
    if (!_mm256_testz_si256(refused, refused)) break;
    const int continued = _mm256_movemask_ps(_mm256_castsi256_ps(more(own)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out),
                        _mm256_permutevar8x32_epi32(value, widen(&kPackings.of[continued])));
    out += 8 - __builtin_popcount(continued);
  }
  while (p[-1] >= '0' + kMore) --p;
  return {p, out};
}

#else

Position read_short_numbers(Position from, const char*) { return from; }

#endif

}  // namespace toolkit::masks::TOOLKIT_PATH
