#include "scoring/labels/labels.h"

namespace toolkit::labels::TOOLKIT_PATH {

bool best_classes(const float* scores, int64_t classes, int64_t stride, int64_t pixels, int32_t* best) {
  constexpr int64_t kBlock = 4096;  // its running maxima and their classes stay in the first-level cache
  int32_t unordered = 0;
  for (int64_t begin = 0; begin < pixels; begin += kBlock) {
    const int64_t count = pixels - begin < kBlock ? pixels - begin : kBlock;
    float highest[kBlock];
    int32_t* __restrict out = best + begin;
    for (int64_t i = 0; i < count; ++i) highest[i] = -__builtin_inff(), out[i] = 0;
    for (int32_t c = 0; c < classes; ++c) {
      const float* __restrict row = scores + c * stride + begin;
      for (int64_t i = 0; i < count; ++i) {
        const int32_t better = -int32_t(row[i] > highest[i]);
        unordered |= row[i] != row[i];
        out[i] = (c & better) | (out[i] & ~better);
        highest[i] = row[i] > highest[i] ? row[i] : highest[i];
      }
    }
  }
  return !unordered;
}

}  // namespace toolkit::labels::TOOLKIT_PATH
