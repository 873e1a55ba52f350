#include <cstring>

#include "scoring/labels/labels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace toolkit::labels::TOOLKIT_PATH {
namespace {

// Bit i is set if p[i] != p[i + 1], for 64 labels.
template <class T>
uint64_t differences(const T* p) {
  uint64_t same = 0;
#ifdef __AVX2__
  for (int i = 0; i < 64; i += 32 / sizeof(T)) {
    const __m256i a = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p + i));
    const __m256i b = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p + i + 1));
    uint32_t bits;
    if constexpr (sizeof(T) == 1) {
      bits = _mm256_movemask_epi8(_mm256_cmpeq_epi8(a, b));
    } else if constexpr (sizeof(T) == 2) {
      const __m256i equal = _mm256_cmpeq_epi16(a, b);
      bits = _mm_movemask_epi8(_mm_packs_epi16(_mm256_castsi256_si128(equal), _mm256_extracti128_si256(equal, 1)));
    } else if constexpr (sizeof(T) == 4) {
      bits = _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(a, b)));
    } else {
      bits = _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_cmpeq_epi64(a, b)));
    }
    same |= uint64_t(bits) << i;
  }
#else
  if (std::memcmp(p, p + 1, 64 * sizeof(T)) == 0) return 0;
  for (int i = 0; i < 64; ++i) same |= uint64_t(p[i] == p[i + 1]) << i;
#endif
  return ~same;
}

}  // namespace

void mark_run_ends(LabelView labels, int64_t begin, int64_t words, uint64_t* bits) {
  labels.visit([&](auto values) {
    for (int64_t word = 0; word < words; ++word) bits[word] |= differences(values + begin + 64 * word);
  });
}

}  // namespace toolkit::labels::TOOLKIT_PATH
