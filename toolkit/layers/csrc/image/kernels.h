// What the drivers hand to the vector code.
#pragma once

#include "common/simd.h"
#include "image/image.h"

namespace toolkit::image {

// Rounding agrees with Pillow's only at its precision.
constexpr int kWeightBits = 22;
constexpr int kWidestVector = 64;

// The weights of two neighbouring taps. Each is high * 2^16 + low, so that narrow multiplies stay exact.
// `high` is stored twice, which lets one 32-bit broadcast fill a vector.
struct WeightPair {
  int16_t low[2];
  int8_t high[4];
};

// One output position: `count` taps from source position `first`, with weights from `pairs[weights]`.
struct Taps {
  int32_t first, count, weights;
};

// The cheapest arithmetic that serves all positions of an axis. Under `lerp` there are at most two taps
// that sum to one, and both halves of `low` are the second tap's.
enum class Blend { copy, lerp, sum };

struct Resampling {
  // Each source row is read as `span` bytes from its lowest address, whatever the order of its pixels.
  const uint8_t* source;
  int64_t row_stride, span, pixel_stride;
  // One entry for each byte of a target row, plane after plane, padded to a multiple of 16. Here `first`
  // is a byte of the span.
  const Taps* columns;
  int64_t column_count;
  const Taps* rows;
  const WeightPair *column_pairs, *row_pairs;
  Blend column_blend, row_blend;
  // Rows that have been through the horizontal pass wait in a ring.
  int64_t ring_rows, ring_pitch;
  uint8_t* target;
  int64_t target_row_stride, planes, plane_stride, plane_bytes;
};

struct Scratch {
  uint8_t* strip;        // max(span, 16) vectors, aligned
  uint8_t* ring;         // ring_rows * ring_pitch bytes
  const uint8_t** taps;  // ring_rows pointers
};

TOOLKIT_SIMD_DECLARE(
    void resample_rows(const Resampling& job, int64_t begin, int64_t end, Scratch scratch);
    void split_rows(Source source, Target target);
    template <class T> void warp_rows(Pixels<const T> source, Pixels<T> target, const Warp& how,
                                      int64_t begin, int64_t end);
    void blend_bytes(const uint8_t* first, const uint8_t* second, uint8_t* target, int64_t count, int share);
    void mix_pixels(const uint8_t* source, uint8_t* target, int64_t count, const float* matrix);
    void hsv_rows(Source source, Target target, Hsv change, int64_t begin, int64_t end);)

}  // namespace toolkit::image
