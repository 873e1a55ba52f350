// The boxes, polygons and keypoints of one image's objects: moving them, cutting them and measuring them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "common/simd.h"

namespace toolkit::objects {

// An affine map. A crop also cuts polygons to [0, width] x [0, height] after it; other moves have no size.
struct Move {
  double xx, xy, dx, yx, yy, dy;
  double width = -1, height = -1;

  bool upright() const { return xy == 0 && yx == 0; }
  void apply(double& x, double& y) const {
    // Without the zero terms, a NaN stays in its own coordinate.
    const double new_x = upright() ? xx * x : xx * x + xy * y, new_y = upright() ? yy * y : yx * x + yy * y;
    x = new_x + dx, y = new_y + dy;
  }
};
using Moves = std::vector<Move>;
// A polygon, as x0, y0, x1, y1, ...
using Ring = std::vector<double>;

TOOLKIT_SIMD_DECLARE(
    void move_points(const double* from, double* to, int64_t count, Move move);
    // Each of the rest works in place on `count` consecutive rows.
    // x1, y1, x2, y2. After each move, a box is the upright one around its corners.
    void move_boxes(double* boxes, int64_t count, const Moves& moves);
    // Centre, sides and degrees. A box keeps the direction of its height, and its angle ends within 180 of 0.
    void move_rotated_boxes(double* boxes, int64_t count, const Moves& moves);
    // x, y, visibility. Points that are unlabelled, or end outside an image of that size, become zeros.
    void move_keypoints(double* points, int64_t count, const Moves& moves, double height, double width);)

// A polygon that a crop cuts is replaced by its pieces. One that lies within it keeps its vertices.
// One that crosses or touches itself is cut by `untangle`, which appends to the pieces.
using Untangle = std::function<void(const Ring& ring, const Move& crop, std::vector<Ring>& pieces)>;
void move_polygons(std::vector<Ring>& rings, const Moves& moves, const Untangle& untangle);
double ring_area(const double* xy, int64_t points);

}  // namespace toolkit::objects
