// Polygons to masks, pixel for pixel as pycocotools draws them. The work is bounded by the number of
// vertices times the image's width, however far outside a vertex lies.
#pragma once

#include "masks/rle.h"

namespace toolkit::masks {

// One object's outline: part p is xy[offsets[p] .. offsets[p + 1]) as x1, y1, x2, y2, ...
struct PolygonView {
  const double* xy;
  const int64_t* offsets;
  int64_t parts;
};

// Replaces `out` with the union of the parts. Needs valid_size(height, width). Safe on any thread.
void polygon_runs(PolygonView polygon, int64_t height, int64_t width, Runs& out);

// Sets the pixels of that union to 1 in a row-major mask that is all zeros.
void polygon_bitmask(PolygonView polygon, int64_t height, int64_t width, uint8_t* mask);

}  // namespace toolkit::masks
