#include "common/gpu.cuh"
#include "ops/paste_masks/paste.h"

namespace toolkit::cuda {
namespace {

constexpr int kThreads = 128, kRows = 16;

// A block has a band of rows of one image, and visits only the part of it that the mask reaches.
template <class T>
__global__ void __launch_bounds__(kThreads)
    paste_bands(PasteShape s, const T* masks, const T* boxes, T threshold, uint8_t* out) {
  int64_t index = blockIdx.x;
  const int band = int(split_off(index, ceil_div(s.height, kRows))) * kRows;
  const T *mask = masks + index * s.mask_height * s.mask_width, *box = boxes + 4 * index;
  const PasteAxis<T> across(box[0], box[2], s.mask_width, s.width), down(box[1], box[3], s.mask_height, s.height);
  const int top = greater(band, down.begin), bottom = lesser(band + kRows, down.end);
  if (top >= bottom) return;
  const auto cell = [&](int y, int x) {
    return y >= 0 && y < down.cells && x >= 0 && x < across.cells ? mask[y * s.mask_width + x] : T(0);
  };
  for (int x = across.begin + threadIdx.x; x < across.end; x += kThreads) {
    const Between<T> column = across.at(x);
    for (int y = top; y < bottom; ++y) {
      const Between<T> row = down.at(y);
      const T upper = blend(cell(row.low, column.low), cell(row.low, column.low + 1), column.fraction);
      const T lower = blend(cell(row.low + 1, column.low), cell(row.low + 1, column.low + 1), column.fraction);
      out[(index * s.height + y) * s.width + x] = pasted_pixel(blend(upper, lower, row.fraction), threshold);
    }
  }
}

}  // namespace

void paste_masks(Gpu gpu, Dtype dtype, PasteShape s, const void* masks, const void* boxes, double threshold,
                 uint8_t* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, paste_bands<T>, s.count * ceil_div(s.height, kRows), kThreads, s, (const T*)masks, (const T*)boxes,
           T(threshold), out);
  });
}

}  // namespace toolkit::cuda
