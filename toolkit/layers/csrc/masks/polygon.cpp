// COCO's rule: vertices are rounded to a grid five times finer than the pixels, each edge is a digital line on
// that grid, and a column of pixels changes value wherever such a line steps over the column's centre. The
// steps are computed here one column at a time, so that no line is ever walked.
#include "masks/polygon.h"

#include <algorithm>
#include <cmath>

#include "masks/dense.h"

namespace toolkit::masks {
namespace {

constexpr int64_t kFine = 5;
constexpr double kFarthest = 1e9;

struct Point {
  int64_t x, y;
};

Point on_fine_grid(double x, double y) {
  if (!(std::abs(x) <= kFarthest && std::abs(y) <= kFarthest)) {
    // Bring the vertex closer in the same direction, to where the arithmetic is still exact enough.
    const double shrink = kFarthest / std::max(std::abs(x), std::abs(y));
    x *= shrink, y *= shrink;
    if (!std::isfinite(x) || !std::isfinite(y)) x = y = 0;
  }
  return {int64_t(kFine * x + .5), int64_t(kFine * y + .5)};
}

// The number of columns whose centre is left of fine position x. That of column c is between 5c+2 and 5c+3.
int64_t columns_before(int64_t x, int64_t width) { return std::clamp<int64_t>((x + 2) / kFine, 0, width); }

// Calls step(column, fine_y) for each column in [first, last), all of whose centres the edge crosses.
template <class Step>
void cross_columns(Point a, Point b, int64_t first, int64_t last, Step&& step) {
  if (std::abs(b.x - a.x) >= std::abs(b.y - a.y)) {
    if (a.x > b.x) std::swap(a, b);
    const double slope = double(b.y - a.y) / double(b.x - a.x);
    const int64_t upper_side = (slope < 0 ? 3 : 2) - a.x;
    for (int64_t c = first; c < last; ++c) step(c, int64_t(double(a.y) + slope * double(kFine * c + upper_side) + .5));
    return;
  }
  if (a.y > b.y) std::swap(a, b);
  const int64_t length = b.y - a.y;
  const double slope = double(b.x - a.x) / double(length), inverse = 1 / slope;
  for (int64_t c = first; c < last; ++c) {
    const double right_side = double(kFine * c + 3);
    const auto crossed = [&](int64_t t) { return (double(a.x) + slope * double(t) + .5 >= right_side) == (slope > 0); };
    // The estimate is off by a step at most, where rounding decides.
    int64_t t = std::clamp<int64_t>(int64_t((right_side - .5 - double(a.x)) * inverse), 0, length - 1);
    while (t > 0 && crossed(t)) --t;
    while (t < length - 1 && !crossed(t + 1)) ++t;
    step(c, a.y + t);
  }
}

struct Scratch {
  std::vector<Point> points;
  std::vector<int64_t> ends;
  std::vector<uint32_t> changes;
  std::vector<std::pair<uint32_t, uint32_t>> intervals;
  Runs runs;
};

Scratch& scratch() {
  static thread_local Scratch own;
  return own;
}

// Leaves in s.changes the sorted positions at which one part's mask changes value. They come in pairs.
void find_changes(const double* xy, int64_t count, int64_t height, int64_t width, Scratch& s) {
  s.changes.clear();
  s.points.resize(count + 1);
  int64_t left = width, right = 0;
  for (int64_t i = 0; i < count; ++i) {
    s.points[i] = on_fine_grid(xy[2 * i], xy[2 * i + 1]);
    left = std::min(left, columns_before(s.points[i].x, width));
    right = std::max(right, columns_before(s.points[i].x, width));
  }
  if (left >= right) return;
  s.points[count] = s.points[0];
  const auto columns_of = [&](int64_t edge) -> std::pair<int64_t, int64_t> {
    return std::minmax({columns_before(s.points[edge].x, width), columns_before(s.points[edge + 1].x, width)});
  };

  // A counting sort by column. Each edge adds one change to a range of columns.
  s.ends.assign(right - left + 1, 0);
  for (int64_t edge = 0; edge < count; ++edge) {
    const auto [first, last] = columns_of(edge);
    ++s.ends[first - left], --s.ends[last - left];
  }
  int64_t total = 0, in_column = 0;
  for (int64_t& end : s.ends) in_column += end, end = total, total += in_column;
  s.changes.resize(total);
  for (int64_t edge = 0; edge < count; ++edge) {
    const auto [first, last] = columns_of(edge);
    if (first == last) continue;
    cross_columns(s.points[edge], s.points[edge + 1], first, last, [&](int64_t column, int64_t fine_y) {
      const int64_t row = std::clamp<int64_t>((fine_y + 2) / kFine, 0, height);
      s.changes[s.ends[column - left]++] = uint32_t(column * height + row);
    });
  }
  uint32_t* begin = s.changes.data();
  for (const int64_t offset : s.ends) {
    uint32_t* end = s.changes.data() + offset;
    if (end - begin == 2) {
      const uint32_t a = begin[0], b = begin[1];
      begin[0] = std::min(a, b), begin[1] = std::max(a, b);
    } else {
      std::sort(begin, end);
    }
    begin = end;
  }
}

}  // namespace

void polygon_runs(PolygonView polygon, int64_t height, int64_t width, Runs& out) {
  Scratch& s = scratch();
  RunWriter writer(out);
  s.intervals.clear();
  for (int64_t part = 0; part < polygon.parts && height > 0; ++part) {
    const int64_t begin = polygon.offsets[part], end = polygon.offsets[part + 1];
    find_changes(polygon.xy + begin, (end - begin) / 2, height, width, s);
    for (size_t i = 0; i + 1 < s.changes.size(); i += 2) {
      if (polygon.parts == 1) writer.add(s.changes[i], s.changes[i + 1]);
      else s.intervals.emplace_back(s.changes[i], s.changes[i + 1]);
    }
  }
  std::sort(s.intervals.begin(), s.intervals.end());
  for (const auto& [begin, end] : s.intervals) writer.add(begin, end);
  writer.finish(height * width);
}

void polygon_bitmask(PolygonView polygon, int64_t height, int64_t width, uint8_t* mask) {
  Runs& runs = scratch().runs;
  polygon_runs(polygon, height, width, runs);
  decode_row_major(runs, height, width, mask);
}

}  // namespace toolkit::masks
