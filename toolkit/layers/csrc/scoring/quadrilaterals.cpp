#include "scoring/similarity.h"

namespace toolkit::scoring {
namespace {

using Point = QuadrilateralSimilarity::Point;

// Twice the signed area of a triangle.
double turn(Point a, Point b, Point c) { return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x); }

double signed_area(const Point* ring, int count) {
  double twice = 0;
  for (int i = 2; i < count; ++i) twice += turn(ring[0], ring[i - 1], ring[i]);
  return twice / 2;
}

// The area of the part of any quadrilateral that lies within a convex `window` of three or four corners.
double area_within(const std::array<Point, 4>& corners, std::initializer_list<Point> window) {
  Point rings[2][64];  // each side at most doubles the corners
  Point *ring = rings[0], *cut = rings[1];
  int count = 4;
  std::copy(corners.begin(), corners.end(), ring);
  Point from = window.end()[-1];
  for (const Point to : window) {
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      const Point a = ring[i], b = ring[i + 1 < count ? i + 1 : 0];
      const double depth_a = turn(from, to, a), depth_b = turn(from, to, b), span = depth_a - depth_b;
      if (depth_a >= 0) cut[kept++] = a;
      if (depth_a * depth_b < 0) cut[kept++] = {a.x + (b.x - a.x) * depth_a / span, a.y + (b.y - a.y) * depth_a / span};
    }
    std::swap(ring, cut), count = kept, from = to;
  }
  return signed_area(ring, count);
}

std::array<Point, 4> corners_of(const Shapes& shapes, int64_t row) {
  if (shapes.has_polygon(row) && shapes.polygon_offsets[row + 1] - shapes.polygon_offsets[row] == 1) {
    const int64_t* part = shapes.part_offsets + shapes.polygon_offsets[row];
    const double* v = shapes.vertices + part[0];
    if (part[1] - part[0] == 8) return {{{v[0], v[1]}, {v[2], v[3]}, {v[4], v[5]}, {v[6], v[7]}}};
  }
  const RotatedBox box = shapes.rotated_box(row);
  const auto corner = [&](int along, int across) {
    const double u = along * box.half_w, v = across * box.half_h;
    return Point{box.x + u * box.cos + v * box.sin, box.y - u * box.sin + v * box.cos};
  };
  return {corner(-1, -1), corner(1, -1), corner(1, 1), corner(-1, 1)};
}

}  // namespace

QuadrilateralSimilarity::Shape QuadrilateralSimilarity::load(const Shapes& shapes, int64_t row) {
  std::array<Point, 4> p = corners_of(shapes, row);
  const double area = signed_area(p.data(), 4);
  if (area < 0) std::reverse(p.begin(), p.end());
  int concave = 0;
  while (concave < 4 && turn(p[(concave + 3) % 4], p[concave], p[(concave + 1) % 4]) >= 0) ++concave;
  std::rotate(p.begin(), p.begin() + concave % 4, p.end());
  const auto [left, right] = std::minmax({p[0].x, p[1].x, p[2].x, p[3].x});
  const auto [top, bottom] = std::minmax({p[0].y, p[1].y, p[2].y, p[3].y});
  return {p, concave == 4, std::fabs(area), {left, top, right, bottom}};
}

double QuadrilateralSimilarity::compare(int object, bool crowd, double floor) const {
  const Shape& other = objects_[object];
  const double most = std::min({shape_.area, other.area, shape_.bounds.shared_area(other.bounds)});
  if (overlap_ratio(most, shape_.area, other.area, crowd) * kSlack < floor) return 0;
  const auto& [a, b, c, d] = other.corners;
  const double shared = other.convex ? area_within(shape_.corners, {a, b, c, d})
                                     : area_within(shape_.corners, {a, b, c}) + area_within(shape_.corners, {a, c, d});
  return overlap_ratio(lesser(shared, most), shape_.area, other.area, crowd);
}

}  // namespace toolkit::scoring
