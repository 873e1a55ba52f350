// A PNG row holds each byte's difference from a prediction made from the pixels to its left and above. Image
// libraries undo that byte by byte, which takes most of their time. In a label map nearly all differences are
// zero, and then a whole stretch is a copy of the row above or of the pixel to its left.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "io/png/png.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace toolkit::png::TOOLKIT_PATH {
namespace {

constexpr int kBlock = 16;

// Channels are filtered apart, so they can be packed in any order and alpha can be left out.
template <int Size>
uint32_t load_pixel(const uint8_t* p) {
  if constexpr (Size == 1) return p[0];
  else if constexpr (Size == 2) return p[0] << 8 | p[1];
  else return p[0] | p[1] << 8 | p[2] << 16;
}

template <class T>
T add_channels(uint32_t a, uint32_t b) {
  return T(sizeof(T) == 1 ? a + b : ((a & 0x7f7f7f) + (b & 0x7f7f7f)) ^ ((a ^ b) & 0x808080));
}

uint32_t paeth(uint32_t left, uint32_t above, uint32_t corner) {
  if (left == corner || above == corner) return left ^ above ^ corner;
  uint32_t predicted = 0;
  for (int shift = 0; shift < 24; shift += 8) {
    const int a = left >> shift & 255, b = above >> shift & 255, c = corner >> shift & 255;
    const int from_a = std::abs(b - c), from_b = std::abs(a - c), from_c = std::abs(a + b - 2 * c);
    predicted |= (from_a <= from_b && from_a <= from_c ? a : from_b <= from_c ? b : c) << shift;
  }
  return predicted;
}

// The first of the bytes from `begin` that is not zero, or `end`.
int64_t skip_zeros(const uint8_t* p, int64_t begin, int64_t end) {
#ifdef __AVX2__
  for (; begin + 32 <= end; begin += 32) {
    const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(p + begin));
    if (const uint32_t set = ~_mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_setzero_si256())))
      return begin + __builtin_ctz(set);
  }
#endif
  for (uint64_t word; begin + 8 <= end; begin += 8)
    if (std::memcpy(&word, p + begin, 8), word) return begin + __builtin_ctzll(word) / 8;
  while (begin < end && !p[begin]) ++begin;
  return begin;
}

// Undoes the Up filter.
template <int Size, class T>
void add_above(const uint8_t* __restrict in, const T* __restrict above, int64_t width, T* __restrict out) {
  int64_t x = 0;
#ifdef __AVX2__
  // Compilers do not find this for three bytes. Each load reaches into the next two pixels.
  for (; Size == 3 && x + 10 <= width; x += 8) {
    const __m256i spread =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1));
    const __m256i packed = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + 3 * x + 12),
                                               reinterpret_cast<const __m128i*>(in + 3 * x));
    const __m256i up = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(above + x));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x), _mm256_add_epi8(_mm256_shuffle_epi8(packed, spread), up));
  }
#endif
  for (; x < width; ++x) out[x] = add_channels<T>(load_pixel<Size>(in + Size * x), above[x]);
}

template <int Size, class T>
void add_left(const uint8_t* __restrict in, int64_t width, T* __restrict out) {
  T left = 0;
  for (int64_t x = 0; x < width; ++x) {
    const int64_t next = skip_zeros(in, Size * x, Size * width) / Size;
    // Whole blocks are quicker than an exact count, and what they overshoot is written again.
    for (; x < next && x + kBlock <= width; x += kBlock) std::fill_n(out + x, kBlock, left);
    for (; x < next; ++x) out[x] = left;
    if ((x = next) < width) left = out[x] = add_channels<T>(load_pixel<Size>(in + Size * x), left);
  }
}

template <int Size, class T>
void add_average(const uint8_t* __restrict in, const T* __restrict above, int64_t width, T* __restrict out) {
  uint32_t left = 0;
  for (int64_t x = 0; x < width; ++x)
    left = out[x] =
        add_channels<T>(load_pixel<Size>(in + Size * x), (left & above[x]) + ((left ^ above[x]) >> 1 & 0x7f7f7f));
}

// Paeth predicts the pixel above wherever the one to the left equals the one above that. So this row is as under
// the Up filter, but from each pixel that differs until the two rows agree again.
template <int Size, class T>
void add_paeth(const uint8_t* __restrict in, const T* __restrict above, int64_t width, T* __restrict out) {
  add_above<Size>(in, above, width, out);
  for (int64_t x = 0; (x = skip_zeros(in, Size * x, Size * width) / Size) < width;) {
    for (T left = out[x++]; x < width && left != above[x - 1]; ++x) {
      const uint32_t difference = load_pixel<Size>(in + Size * x);
      if (difference || above[x] != above[x - 1])
        left = add_channels<T>(difference, paeth(left, above[x], above[x - 1]));
      out[x] = left;
    }
  }
}

template <int Size, class T>
bool unfilter(const uint8_t* rows, int64_t height, int64_t width, T* out) {
  const std::vector<T> blank(width);
  for (int64_t y = 0; y < height; ++y, rows += 1 + Size * width, out += width) {
    const T* above = y && *rows != kNone ? out - width : blank.data();
    if (*rows == kNone || *rows == kUp) add_above<Size>(rows + 1, above, width, out);
    else if (*rows == kSub) add_left<Size>(rows + 1, width, out);
    else if (*rows == kAverage) add_average<Size>(rows + 1, above, width, out);
    else if (*rows == kPaeth) add_paeth<Size>(rows + 1, above, width, out);
    else return false;
  }
  return true;
}

}  // namespace

bool unfilter_png(const uint8_t* rows, int64_t height, int64_t width, int pixel_size, void* labels) {
  if (pixel_size == 1) return unfilter<1>(rows, height, width, static_cast<uint8_t*>(labels));
  if (pixel_size == 2) return unfilter<2>(rows, height, width, static_cast<uint16_t*>(labels));
  if (pixel_size == 3) return unfilter<3>(rows, height, width, static_cast<int32_t*>(labels));
  return unfilter<4>(rows, height, width, static_cast<int32_t*>(labels));
}

}  // namespace toolkit::png::TOOLKIT_PATH
