// In a photograph, each pixel of a PNG waits for the one to its left and the one above. So four rows are undone
// at once, each a pixel behind the row above it, and a vector holds one pixel of each.
#include <algorithm>
#include <cstring>
#include <vector>

#include "io/png/png.h"

namespace toolkit::png::TOOLKIT_PATH {
namespace {

constexpr int kRows = 4;
typedef uint8_t Bytes __attribute__((vector_size(4 * kRows)));
typedef uint32_t Pixels __attribute__((vector_size(4 * kRows)));

inline Bytes least(Bytes a, Bytes b) { return a < b ? a : b; }
inline Bytes distance(Bytes a, Bytes b) { return (a < b ? b : a) - least(a, b); }

inline Bytes paeth(Bytes left, Bytes above, Bytes corner) {
  const Bytes from_left = distance(above, corner), from_above = distance(left, corner);
  // If both lie on one side of the corner, it is the farthest, by however much.
  const Bytes from_corner = distance(from_left, from_above) | Bytes((left <= corner) == (above <= corner));
  const Bytes nearer = least(from_above, from_corner);
  return from_left <= nearer ? left : from_above == nearer ? above : corner;
}

// The rows that are undone together. Each filter but Average is Paeth with some neighbours taken as zero.
struct Band {
  const uint8_t* in[kRows];
  uint8_t* out[kRows];
  const uint8_t* before;  // The finished row above the first.
  int64_t width;
  Pixels uses_left{}, uses_above{}, averages{};
  Pixels left{}, corner{};

  // Undoes pixel `x - k` of each row k. Away from the ends of the rows, pixels move as four bytes.
  template <int Size, bool Reverse, bool AtEnd>
  inline __attribute__((always_inline)) void step(int64_t x) {
    const auto is_inside = [&](int k) { return !AtEnd || (0 <= x - k && x - k < width); };
    const auto read = [&](const uint8_t* row, int k, int size) {
      uint32_t pixel = 0;
      if (is_inside(k)) std::memcpy(&pixel, row + (x - k) * size, AtEnd ? 3 : 4);
      return pixel;
    };
    Pixels difference{read(in[0], 0, Size), read(in[1], 1, Size), read(in[2], 2, Size), read(in[3], 3, Size)};
    if (Reverse) difference = (difference & 0xff) << 16 | (difference & 0xff00) | (difference >> 16 & 0xff);
#ifdef __clang__
    const Pixels lowered = __builtin_shufflevector(left, Pixels{}, 4, 0, 1, 2);
#else
    const Pixels lowered = __builtin_shuffle(left, Pixels{}, Pixels{4, 0, 1, 2});
#endif
    const Pixels above = lowered | Pixels{read(before, 0, 3)};
    const Pixels nearest = Pixels(
        paeth(Bytes(left & uses_left), Bytes(above & uses_above), Bytes(corner & uses_left & uses_above)));
    const Pixels mean = (left & above) + ((left ^ above) >> 1 & 0x7f7f7f7f);
    left = Pixels(Bytes(difference) + Bytes(mean & averages) + Bytes(nearest));
    corner = above;
    for (int k = 0; k < kRows; ++k)
      if (const uint32_t pixel = left[k]; is_inside(k)) std::memcpy(out[k] + (x - k) * 3, &pixel, AtEnd ? 3 : 4);
  }
};

template <int Size, bool Reverse>
bool unfilter(const uint8_t* rows, int64_t height, int64_t width, uint8_t* out) {
  // The row above the image, and where the rows below it go.
  std::vector<uint8_t> blank(3 * width), spare(3 * width);
  for (int64_t y = 0; y < height; y += kRows) {
    Band band;
    band.before = y ? out + (y - 1) * 3 * width : blank.data();
    band.width = width;
    for (int k = 0; k < kRows; ++k) {
      const uint8_t* row = rows + std::min(y + k, height - 1) * (1 + Size * width);
      if (*row > kPaeth) return false;
      band.in[k] = row + 1;
      band.out[k] = y + k < height ? out + (y + k) * 3 * width : spare.data();
      band.uses_left[k] = -(*row == kSub || *row == kPaeth);
      band.uses_above[k] = -(*row == kUp || *row == kPaeth);
      band.averages[k] = -(*row == kAverage);
    }
    int64_t x = 0;
    for (; x < kRows - 1; ++x) band.step<Size, Reverse, true>(x);
    for (; x < width - 1; ++x) band.step<Size, Reverse, false>(x);
    for (; x < width + kRows - 1; ++x) band.step<Size, Reverse, true>(x);
  }
  return true;
}

}  // namespace

bool unfilter_colours(const uint8_t* rows, int64_t height, int64_t width, bool alpha, bool reverse, uint8_t* out) {
  const auto run = alpha ? reverse ? unfilter<4, true> : unfilter<4, false>
                         : reverse ? unfilter<3, true> : unfilter<3, false>;
  return run(rows, height, width, out);
}

}  // namespace toolkit::png::TOOLKIT_PATH
