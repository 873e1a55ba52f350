// Crops, mirrors and channel swaps that resize nothing and keep the pixels interleaved.
#include <cstring>

#include "image/kernels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace toolkit::image::TOOLKIT_PATH {

bool copy_pixels(Source source, Target target) {
  const int64_t channels = target.channels, bytes = target.width * channels;
  if (source.interleaved()) {
    for (int64_t y = 0; y < target.height; ++y)
      std::memcpy(target.data + y * target.row_stride, source.data + y * source.row_stride, bytes);
    return true;
  }
#ifdef __AVX2__
  const int64_t step = source.pixel_stride, turn = channels == 1 ? 1 : source.channel_stride;
  if (channels > 4 || (step != channels && step != -channels) || (turn != 1 && turn != -1)) return false;
  // One shuffle moves as many whole pixels as 16 bytes hold. The load extends into the next ones.
  const int64_t group = 16 / channels, first = turn < 0 ? 1 - channels : 0;
  const int64_t lowest = step < 0 ? first + channels - 16 : first;
  alignas(16) int8_t order[16] = {};
  for (int64_t i = 0; i < group * channels; ++i)
    order[i] = int8_t(i / channels * step + i % channels * turn - lowest);
  const __m128i shuffle = _mm_load_si128(reinterpret_cast<const __m128i*>(order));
  for (int64_t y = 0; y < target.height; ++y) {
    const uint8_t* row = source.data + y * source.row_stride;
    uint8_t* out = target.data + y * target.row_stride;
    int64_t x = 0;
    for (; x * channels + 16 <= bytes; x += group) {
      const __m128i pixels = _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + x * step + lowest));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + x * channels), _mm_shuffle_epi8(pixels, shuffle));
    }
    for (; x < target.width; ++x)
      for (int64_t c = 0; c < channels; ++c) out[x * channels + c] = row[x * step + c * turn];
  }
  return true;
#else
  return false;
#endif
}

}  // namespace toolkit::image::TOOLKIT_PATH
