// Overlap of rotated rectangles, for the CPU, the GPU and scoring.
//
// One box is moved into the other's frame, where that one is upright. Clamping the moved outline into
// the upright box leaves a curve that encloses exactly the intersection, so its area is the integral of
// clamp(x) d clamp(y) along four edges. No crossing points are collected and no tolerance is needed:
// the result is continuous in its inputs, and has no branches, so loops over it vectorise.
#pragma once

#include <cmath>

#include "common/scalar.h"

namespace toolkit {

// The sine and cosine of an angle in degrees, exact at every multiple of 90.
TOOLKIT_HOST_DEVICE void sin_cos_degrees(double degrees, double& sine, double& cosine) {
  const double turn = ::fabs(degrees) <= 360 ? degrees : ::fmod(degrees, 360.0);
  const double quarters = ::rint(turn / 90);
  const double rest = (turn - 90 * quarters) * 0.017453292519943295;
  const double s = ::sin(rest), c = ::cos(rest);
  const int quadrant = is_finite(quarters) ? int(quarters) & 3 : 0;
  sine = quadrant == 0 ? s : quadrant == 1 ? c : quadrant == 2 ? -s : -c;
  cosine = quadrant == 0 ? c : quadrant == 1 ? -s : quadrant == 2 ? -c : s;
}

// Its width runs along (cos, -sin) and its height along (sin, cos), with y pointing down.
struct RotatedBox {
  double x, y, half_w, half_h, sin, cos;

  // From centre x, centre y, width, height and degrees counter-clockwise. A box that is not finite, or
  // has a side that is not positive, becomes an empty one, which overlaps nothing.
  template <class T>
  static TOOLKIT_HOST_DEVICE RotatedBox from(const T* v) {
    RotatedBox box{double(v[0]), double(v[1]), double(v[2]) / 2, double(v[3]) / 2, 0, 1};
    const bool finite = is_finite(box.x) && is_finite(box.y) && is_finite(box.area()) && is_finite(v[4]);
    if (!(finite && box.half_w > 0 && box.half_h > 0)) return {0, 0, 0, 0, 0, 1};
    sin_cos_degrees(v[4], box.sin, box.cos);
    return box;
  }

  TOOLKIT_HOST_DEVICE double area() const { return 4 * half_w * half_h; }
  // Half the sides of the upright box around this one.
  TOOLKIT_HOST_DEVICE double reach_x() const { return half_w * ::fabs(cos) + half_h * ::fabs(sin); }
  TOOLKIT_HOST_DEVICE double reach_y() const { return half_w * ::fabs(sin) + half_h * ::fabs(cos); }
};

// The integral of clamp(x, -w, w) d clamp(y, -h, h) from (x0, y0) to (x1, y1). `slope` is dx/dy.
TOOLKIT_HOST_DEVICE double clamped_edge_area(double x0, double y0, double x1, double y1, double slope, double w,
                                             double h) {
  const double from_y = clamp(y0, -h, h), to_y = clamp(y1, -h, h);
  const double left = lesser(x0, x1), right = greater(x0, x1);
  const double from_x = clamp(x0 + (from_y - y0) * slope, left, right);
  const double to_x = clamp(x1 + (to_y - y1) * slope, left, right);
  const double low = lesser(from_x, to_x), high = greater(from_x, to_x);
  // The mean of clamp(x) over [low, high], from the lengths that lie before, within and after the box.
  const double first = clamp(low, -w, w), last = clamp(high, -w, w);
  const double before = greater(lesser(high, -w) - low, 0.0), after = greater(high - greater(low, w), 0.0);
  const double length = before + (last - first) + after;
  const double mean = ((after - before) * w + (last - first) * (first + last) / 2) / length;
  return (to_y - from_y) * (length > 0 ? mean : first);
}

// The area that two boxes share: exactly 0 if they are apart, and never more than either's own.
TOOLKIT_HOST_DEVICE double rotated_intersection(const RotatedBox& a, const RotatedBox& b) {
  // b's centre and axes in a's frame.
  const double dx = b.x - a.x, dy = b.y - a.y;
  const double x = dx * a.cos - dy * a.sin, y = dx * a.sin + dy * a.cos;
  const double s = b.sin * a.cos - b.cos * a.sin;
  const double c = s == 0 ? 1.0 : b.cos * a.cos + b.sin * a.sin;
  const double ux = b.half_w * c, uy = -b.half_w * s, vx = b.half_h * s, vy = b.half_h * c;
  const double w = a.half_w, h = a.half_h;

  // No side of either box separates the two.
  const bool meet = (::fabs(x) < w + ::fabs(ux) + ::fabs(vx)) & (::fabs(y) < h + ::fabs(uy) + ::fabs(vy)) &
                    (::fabs(x * c - y * s) < b.half_w + w * ::fabs(c) + h * ::fabs(s)) &
                    (::fabs(x * s + y * c) < b.half_h + w * ::fabs(s) + h * ::fabs(c));

  const double x0 = x - ux - vx, x1 = x + ux - vx, x2 = x + ux + vx, x3 = x - ux + vx;
  const double y0 = y - uy - vy, y1 = y + uy - vy, y2 = y + uy + vy, y3 = y - uy + vy;
  // A level edge adds nothing, whatever its slope is taken to be.
  const double slope_u = -c / (::fabs(s) > 1e-300 ? s : 1.0), slope_v = s / (::fabs(c) > 1e-300 ? c : 1.0);
  const double area =
      (clamped_edge_area(x0, y0, x1, y1, slope_u, w, h) + clamped_edge_area(x2, y2, x3, y3, slope_u, w, h)) +
      (clamped_edge_area(x1, y1, x2, y2, slope_v, w, h) + clamped_edge_area(x3, y3, x0, y0, slope_v, w, h));
  return (meet & (area > 0)) ? lesser(area, lesser(a.area(), b.area())) : 0.0;
}

// Intersection over union, in [0, 1].
TOOLKIT_HOST_DEVICE double rotated_iou(const RotatedBox& a, const RotatedBox& b) {
  const double shared = rotated_intersection(a, b);
  const double iou = lesser(shared / (a.area() + b.area() - shared), 1.0);
  return shared > 0 ? iou : 0.0;
}

}  // namespace toolkit
