// A PNG row holds each byte's difference from a prediction made from the pixels to its left and above. Image
// libraries undo that byte by byte, which takes most of their time. In a label map nearly all differences are
// zero, and then a whole block is a copy of the row above or of the pixel to its left.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "labels/labels.h"

namespace toolkit::labels::TOOLKIT_PATH {
namespace {

enum Filter { kNone, kSub, kUp, kAverage, kPaeth };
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

template <int Bytes>
bool all_zero(const uint8_t* p) {
  uint64_t words[Bytes / 8], any = 0;
  std::memcpy(words, p, Bytes);
  for (const uint64_t word : words) any |= word;
  return !any;
}

template <class T>
bool all_equal(const T* p, T value) {
  T differences = 0;
  for (int i = 0; i < kBlock; ++i) differences |= p[i] ^ value;
  return !differences;
}

template <int Size, Filter filter, class T>
void unfilter_row(const uint8_t* __restrict in, const T* __restrict above, int64_t width, T* __restrict out) {
  if constexpr (filter == kNone || (filter == kUp && Size <= 2)) {
    for (int64_t x = 0; x < width; ++x)
      out[x] = add_channels<T>(load_pixel<Size>(in + Size * x), filter == kUp ? above[x] : 0);
    return;
  }
  uint32_t left = 0;
  for (int64_t x = 0; x < width;) {
    uint32_t corner = x ? above[x - 1] : 0;
    if (filter != kAverage && x + kBlock <= width && all_zero<Size * kBlock>(in + Size * x)) {
      const bool copies = filter == kUp || (filter == kPaeth && left == corner);
      if (copies || filter == kSub || all_equal(above + x, T(corner))) {
        if (copies) std::memcpy(out + x, above + x, kBlock * sizeof(T)), left = above[x + kBlock - 1];
        else std::fill_n(out + x, kBlock, T(left));
        x += kBlock;
        continue;
      }
    }
    for (const int64_t end = std::min(width, x + kBlock); x < end; corner = above[x++]) {
      const uint32_t up = above[x];
      const uint32_t predicted = filter == kSub       ? left
                                 : filter == kUp      ? up
                                 : filter == kAverage ? (left & up) + ((left ^ up) >> 1 & 0x7f7f7f)
                                                      : paeth(left, up, corner);
      left = out[x] = add_channels<T>(load_pixel<Size>(in + Size * x), predicted);
    }
  }
}

template <int Size, class T>
bool unfilter(const uint8_t* rows, int64_t height, int64_t width, T* out) {
  constexpr decltype(&unfilter_row<Size, kNone, T>) kByFilter[] = {
      unfilter_row<Size, kNone, T>, unfilter_row<Size, kSub, T>, unfilter_row<Size, kUp, T>,
      unfilter_row<Size, kAverage, T>, unfilter_row<Size, kPaeth, T>};
  const std::vector<T> blank(width);
  for (int64_t y = 0; y < height; ++y, rows += 1 + Size * width, out += width) {
    if (*rows > kPaeth) return false;
    kByFilter[*rows](rows + 1, y ? out - width : blank.data(), width, out);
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

}  // namespace toolkit::labels::TOOLKIT_PATH
