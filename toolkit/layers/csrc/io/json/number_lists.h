// Lists of numbers are most of a COCO file. These take the usual stretch of one, which is decimals without
// exponents between commas, and stop before anything else. The text has kPadding readable bytes on both sides.
// The portable path takes nothing.
#pragma once

#include <cstddef>

#include "common/simd.h"

namespace toolkit::json {

constexpr size_t kNumbersAtOnce = 64;

struct NumbersRead {
  const char* end;  // of the last one
  size_t count;
};

TOOLKIT_SIMD_DECLARE(
    // Reads up to kNumbersAtOnce finite numbers, starting with the one at `p`.
    NumbersRead read_plain_numbers(const char* p, double* out);

    // Checks numbers from the one at `p`, and returns the start of one that it has not checked.
    const char* skip_plain_numbers(const char* p);)

}  // namespace toolkit::json
