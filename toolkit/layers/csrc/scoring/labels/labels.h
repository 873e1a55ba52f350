// Label maps: images whose pixels are class or segment ids. They are mostly flat, which everything here uses.
#pragma once

#include <cstdint>
#include <vector>

#include "common/simd.h"

namespace toolkit::labels {

// The type of a label, by its size: uint8, uint16, int32 or int64.
struct LabelView {
  const void* data;
  int item_size;

  // Calls use(values) with a pointer of that type.
  template <class Use>
  void visit(Use&& use) const {
    if (item_size == 1) use(static_cast<const uint8_t*>(data));
    else if (item_size == 2) use(static_cast<const uint16_t*>(data));
    else if (item_size == 4) use(static_cast<const int32_t*>(data));
    else use(static_cast<const int64_t*>(data));
  }
};

// For each distinct pair of labels at one pixel, in ascending order: the first, the second, and its count.
std::vector<int64_t> count_pairs(LabelView first, LabelView second, int64_t pixels);

// From such triples of a true and a predicted class: the correct, true and predicted pixels of each class, up
// to the last that occurs. A true `ignored` is left out, and a predicted one is wrong for any class. Throws
// std::invalid_argument for any other label that is not below `classes`.
std::vector<int64_t> tally_classes(const int64_t* pairs, int64_t count, int64_t classes, int64_t ignored);

TOOLKIT_SIMD_DECLARE(
    // Sets a bit for each of 64 * `words` labels from `begin` that differs from the next.
    void mark_run_ends(LabelView labels, int64_t begin, int64_t words, uint64_t* bits);

    // Writes the class with the highest score, or the first of several, for `pixels` pixels. The scores of one
    // class are contiguous and `stride` from the next's. Returns whether all are numbers.
    bool best_classes(const float* scores, int64_t classes, int64_t stride, int64_t pixels, int32_t* best);)

}  // namespace toolkit::labels
