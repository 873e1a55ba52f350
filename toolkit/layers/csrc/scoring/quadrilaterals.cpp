#include "scoring/similarity.h"

namespace toolkit::scoring {
namespace {

template <class... Points>
double area_within(const Corners& corners, Points... window) {
  return Outline(corners).clip(std::array{window...}).area();
}

Corners quadrilateral(const Shapes& shapes, int64_t row) {
  if (shapes.has_polygon(row) && shapes.polygon_offsets[row + 1] - shapes.polygon_offsets[row] == 1) {
    const int64_t* part = shapes.part_offsets + shapes.polygon_offsets[row];
    const double* v = shapes.vertices + part[0];
    if (part[1] - part[0] == 8) return {{{v[0], v[1]}, {v[2], v[3]}, {v[4], v[5]}, {v[6], v[7]}}};
  }
  return corners_of(shapes.rotated_box(row));
}

}  // namespace

QuadrilateralSimilarity::Shape QuadrilateralSimilarity::load(const Shapes& shapes, int64_t row) {
  Corners p = quadrilateral(shapes, row);
  const double area = Outline(p).area();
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
  const double shared = other.convex ? area_within(shape_.corners, a, b, c, d)
                                     : area_within(shape_.corners, a, b, c) + area_within(shape_.corners, a, c, d);
  return overlap_ratio(lesser(shared, most), shape_.area, other.area, crowd);
}

}  // namespace toolkit::scoring
