// The vector code behind masks/dense.h.
#pragma once

#include <cstdint>

#include "common/simd.h"

namespace toolkit::masks {

struct Change {
  uint32_t x, y;
};

TOOLKIT_SIMD_DECLARE(
    // Writes to `out` each pixel of `rows` rows, the first of which is row `y`, that is set unlike the one above it.
    // Returns the end of those. `above`, of (width + 63) / 64 words, has the bits of the row before, then the last's.
    Change* find_changes(const uint8_t* row, int64_t y, int64_t rows, int64_t width, int64_t stride, uint64_t* above,
                         Change* out);

    // Writes to `out` each place in [begin, end) whose byte is set unlike the one before it. Returns the end of those.
    uint32_t* find_edges(const uint8_t* bytes, int64_t begin, int64_t end, uint32_t* out);

    // How many of `count` bytes at the start are 0, or up to 255 fewer.
    int64_t leading_zeros(const uint8_t* bytes, int64_t count);

    // XORs each of `rows` rows of `count` bytes into the one below it, from the top.
    void accumulate_rows(uint8_t* first, int64_t rows, int64_t count, int64_t stride);)

}  // namespace toolkit::masks
