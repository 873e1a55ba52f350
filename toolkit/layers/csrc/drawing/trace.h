// The outlines of a bitmask.
#pragma once

#include <cstdint>
#include <vector>

namespace toolkit::drawing {

// Ring i is the points offsets[i] to offsets[i + 1] of `xy`, and encloses areas[i] pixels: a negative
// number for a hole, which runs the other way round.
struct Outlines {
  std::vector<double> xy;
  std::vector<int64_t> offsets{0}, areas;
};

// Rings pass midway between the centres of set and unset pixels. Pixels that touch at a corner are joined.
Outlines trace(const uint8_t* mask, int64_t height, int64_t width);

}  // namespace toolkit::drawing
