#include "ops/paste_masks/paste.h"

#include <vector>

#include "common/parallel.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

template <class T>
void paste_one(const PasteShape& s, const T* mask, const T* box, T threshold, uint8_t* image) {
  const PasteAxis<T> across(box[0], box[2], s.mask_width, s.width), down(box[1], box[3], s.mask_height, s.height);
  const int width = across.end - across.begin;
  if (width <= 0 || down.end <= down.begin) return;
  std::vector<int> cells(width);
  std::vector<T> memory(3 * width + s.mask_width + 2);
  T *fractions = memory.data(), *upper = fractions + width, *lower = upper + width, *padded = lower + width + 1;
  for (int x = 0; x < width; ++x) {
    const Between<T> column = across.at(across.begin + x);
    cells[x] = column.low, fractions[x] = column.fraction;
  }

  // Each row of the mask is stretched once, and serves all the image rows beside it.
  const auto stretch = [&](int row, T* __restrict wide) {
    if (row < 0 || row >= s.mask_height) return void(std::fill_n(wide, width, T(0)));
    std::copy_n(mask + row * s.mask_width, s.mask_width, padded);
    for (int x = 0; x < width; ++x) wide[x] = blend(padded[cells[x]], padded[cells[x] + 1], fractions[x]);
  };
  for (int y = down.begin, held = -3; y < down.end; ++y) {
    const Between<T> row = down.at(y);
    if (row.low != held) {
      std::swap(upper, lower);
      if (row.low != held + 1) stretch(row.low, upper);
      stretch(row.low + 1, lower);
      held = row.low;
    }
    uint8_t* __restrict pixels = image + y * s.width + across.begin;
    const T *a = upper, *b = lower;
    for (int x = 0; x < width; ++x) pixels[x] = pasted_pixel(blend(a[x], b[x], row.fraction), threshold);
  }
}

}  // namespace

void paste_masks(Cpu cpu, Dtype dtype, PasteShape s, const void* masks, const void* boxes, double threshold,
                 uint8_t* out) {
  const int64_t pixels = s.height * s.width;
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_for(s.count, (4 << 20) / (pixels + (1 << 17)), cpu, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i)
        paste_one(s, (const T*)masks + i * s.mask_height * s.mask_width, (const T*)boxes + 4 * i, T(threshold),
                  out + i * pixels);
    });
  });
}

}  // namespace toolkit::TOOLKIT_PATH
