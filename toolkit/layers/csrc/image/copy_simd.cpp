// Crops, mirrors and channel swaps that resize nothing and keep the pixels interleaved.
#include "image/bytes_simd.h"

namespace toolkit::image::TOOLKIT_PATH {

bool copy_pixels(Source source, Target target) {
  const int64_t channels = target.channels, bytes = target.width * channels;
  if (source.interleaved()) {
    for (int64_t y = 0; y < target.height; ++y)
      std::memcpy(target.data + y * target.row_stride, source.data + y * source.row_stride, bytes);
    return true;
  }
#if defined(__AVX2__) || defined(__aarch64__)
  const int64_t step = source.pixel_stride, turn = channels == 1 ? 1 : source.channel_stride;
  if (channels > 4 || (step != channels && step != -channels) || (turn != 1 && turn != -1)) return false;
  // One shuffle moves as many whole pixels as 16 bytes hold. The load extends into the next ones.
  const int64_t group = 16 / channels, first = turn < 0 ? 1 - channels : 0;
  const int64_t lowest = step < 0 ? first + channels - 16 : first;
  typedef uint8_t Sixteen __attribute__((vector_size(16)));
  Sixteen order = {};
  for (int64_t i = 0; i < group * channels; ++i)
    order[i] = uint8_t(i / channels * step + i % channels * turn - lowest);
  for (int64_t y = 0; y < target.height; ++y) {
    const uint8_t* row = source.data + y * source.row_stride;
    uint8_t* out = target.data + y * target.row_stride;
    int64_t x = 0;
    for (; x * channels + 16 <= bytes; x += group) {
      Sixteen pixels;
      std::memcpy(&pixels, row + x * step + lowest, 16);
#ifdef __AVX2__
      pixels = Sixteen(_mm_shuffle_epi8(__m128i(pixels), __m128i(order)));
#else
      pixels = Sixteen(vqtbl1q_u8(uint8x16_t(pixels), uint8x16_t(order)));
#endif
      std::memcpy(out + x * channels, &pixels, 16);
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
