// The vector code behind masks/dense.h.
#pragma once

#include <cstdint>

#include "common/simd.h"

namespace toolkit::masks {

TOOLKIT_SIMD_DECLARE(
    // Writes to `columns` each x at which row[x] != 0 differs from bit x of `above`, and returns their number.
    // `above`, of (width + 63) / 64 words, then holds this row's bits.
    int64_t changed_columns(const uint8_t* row, int64_t width, uint64_t* above, uint32_t* columns);

    // How many of `count` bytes at the start are 0, or up to 511 fewer.
    int64_t leading_zeros(const uint8_t* bytes, int64_t count);

    // XORs each of `rows` rows of `count` bytes into the one below it, from the top.
    void accumulate_rows(uint8_t* first, int64_t rows, int64_t count, int64_t stride);)

}  // namespace toolkit::masks
