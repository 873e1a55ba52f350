// Between runs and masks of one byte a pixel, where any value but 0 is foreground.
#pragma once

#include "masks/rle.h"

namespace toolkit::masks {

// Replaces `out` with the runs of a mask whose rows are contiguous and `row_stride` bytes apart.
void encode_row_major(const uint8_t* mask, int64_t height, int64_t width, int64_t row_stride, Runs& out);

// The same for a mask that is contiguous column by column, which is the order of the runs.
void encode_column_major(const uint8_t* mask, int64_t pixels, Runs& out);

// Sets the foreground to 1 in a contiguous mask that is all zeros.
void decode_row_major(RunsView runs, int64_t height, int64_t width, uint8_t* mask);

}  // namespace toolkit::masks
