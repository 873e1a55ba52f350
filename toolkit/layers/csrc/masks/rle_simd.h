// The vector code behind masks/rle.h.
#pragma once

#include <cstdint>

#include "common/simd.h"

namespace toolkit::masks {

// A compressed count is a signed number in groups of five bits, lowest first. Each group is a character from
// '0' up, with kMore added if another follows. From the fourth on, a count is relative to the one two before it.
constexpr int kMore = 32, kSign = 16, kMaxGroups = 7;

struct Position {
  const char* text;
  uint32_t* out;
};

// Of a mask's foreground: its pixels, where it begins and ends, its top row, and the lowest row at which an
// interval would end if it never left its column.
struct Span {
  int32_t area, first, last, top, bottom;
};

TOOLKIT_SIMD_DECLARE(
    Span foreground_span(const uint32_t* runs, int64_t pairs, int32_t height);

    // Reads signed numbers of up to three groups, and stops at the start of a number: before a longer or a
    // malformed one, or near `end`. Two characters before `from` are readable. The portable path reads none.
    Position read_short_numbers(Position from, const char* end);)

}  // namespace toolkit::masks
