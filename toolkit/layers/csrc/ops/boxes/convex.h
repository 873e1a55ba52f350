// The part of a quadrilateral that lies within convex windows.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "ops/boxes/rotated_iou.h"

namespace toolkit {

struct Point {
  double x, y;
};
using Corners = std::array<Point, 4>;

// Twice the signed area of a triangle.
inline double turn(Point a, Point b, Point c) { return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x); }

inline Corners corners_of(const RotatedBox& box) {
  const auto corner = [&](int along, int across) {
    const double u = along * box.half_w, v = across * box.half_h;
    return Point{box.x + u * box.cos + v * box.sin, box.y - u * box.sin + v * box.cos};
  };
  return {corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
}

class Outline {
 public:
  explicit Outline(const Corners& corners) { std::copy(corners.begin(), corners.end(), rings_[0]); }

  // Keeps what is within a convex window of positive area. There is room for two windows of four sides.
  template <size_t Sides>
  Outline& clip(const std::array<Point, Sides>& window) {
    Point from = window.back();
    for (const Point to : window) {
      const Point* ring = rings_[current_];
      Point* cut = rings_[current_ ^= 1];
      int kept = 0;
      for (int i = 0; i < count_; ++i) {
        const Point a = ring[i], b = ring[i + 1 < count_ ? i + 1 : 0];
        const double depth_a = turn(from, to, a), depth_b = turn(from, to, b), span = depth_a - depth_b;
        if (depth_a >= 0) cut[kept++] = a;
        if (depth_a * depth_b < 0)
          cut[kept++] = {a.x + (b.x - a.x) * depth_a / span, a.y + (b.y - a.y) * depth_a / span};
      }
      count_ = kept, from = to;
    }
    return *this;
  }

  // Signed, and positive for corners in the order of `corners_of`.
  double area() const {
    const Point* ring = rings_[current_];
    double twice = 0;
    for (int i = 2; i < count_; ++i) twice += turn(ring[0], ring[i - 1], ring[i]);
    return twice / 2;
  }

 private:
  Point rings_[2][96];  // each side adds at most half as many corners again
  int current_ = 0, count_ = 4;
};

}  // namespace toolkit
