#pragma once

#include <cstdint>

#include "common/simd.h"

namespace toolkit::png {

enum Filter { kNone, kSub, kUp, kAverage, kPaeth };

TOOLKIT_SIMD_DECLARE(
    // Undoes PNG's row filters. `rows` is the inflated data, in which a pixel is `pixel_size` bytes: 1 for uint8
    // labels, 2 for uint16, and 3 or 4 for int32 labels of R + 256 G + 65536 B. False for an unknown filter.
    bool unfilter_png(const uint8_t* rows, int64_t height, int64_t width, int pixel_size, void* labels);
    // The same for a photograph in RGB or RGBA. `out` gets three bytes a pixel, in the `reverse` order if asked.
    bool unfilter_colours(const uint8_t* rows, int64_t height, int64_t width, bool alpha, bool reverse,
                          uint8_t* out);)

}  // namespace toolkit::png
