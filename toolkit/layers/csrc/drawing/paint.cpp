#include "drawing/paint.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace toolkit::drawing {
namespace {

// Points are pulled in to here, so that no product of two coordinates overflows.
constexpr double kFar = 1e12;
constexpr int kSubrows = 4;

struct Segment {
  double x0, y0, x1, y1;
  double length, travelled;  // `travelled` is the length of the ring before this segment.
  double top() const { return std::min(y0, y1); }
  double bottom() const { return std::max(y0, y1); }
  double x_at(double y) const { return x0 + (x1 - x0) * std::clamp((y - y0) / (y1 - y0), 0.0, 1.0); }
};

std::vector<Segment> segments_of(Rings rings, bool closed) {
  std::vector<Segment> segments;
  for (int64_t ring = 0; ring < rings.count; ++ring) {
    const double* xy = rings.xy + 2 * rings.offsets[ring];
    const int64_t n = rings.offsets[ring + 1] - rings.offsets[ring];
    if (!std::all_of(xy, xy + 2 * n, [](double v) { return std::isfinite(v); })) continue;
    const auto at = [&](int64_t i) { return std::clamp(xy[i], -kFar, kFar); };
    double travelled = 0;
    for (int64_t i = 0; i < (closed ? n : n - 1); ++i) {
      const int64_t j = i + 1 < n ? i + 1 : 0;
      Segment s{at(2 * i), at(2 * i + 1), at(2 * j), at(2 * j + 1), 0, travelled};
      s.length = std::sqrt((s.x1 - s.x0) * (s.x1 - s.x0) + (s.y1 - s.y0) * (s.y1 - s.y0));
      travelled += s.length;
      segments.push_back(s);
    }
  }
  return segments;
}

int64_t floor_within(double value, int64_t limit) { return int64_t(std::clamp(value, 0.0, double(limit))); }

// Calls paint_row(y, segments) for each row of the canvas that has segments within `reach` of it.
template <class PaintRow>
void sweep(std::vector<Segment> segments, double reach, int64_t height, PaintRow&& paint_row) {
  std::sort(segments.begin(), segments.end(), [](auto& a, auto& b) { return a.top() < b.top(); });
  std::vector<Segment> near;
  auto next = segments.begin();
  for (int64_t y = 0; y < height && (next != segments.end() || !near.empty()); ++y) {
    while (next != segments.end() && next->top() - reach < y + 1) near.push_back(*next++);
    const auto passed = [&](const Segment& s) { return s.bottom() + reach <= y; };
    near.erase(std::remove_if(near.begin(), near.end(), passed), near.end());
    if (!near.empty()) paint_row(y, near);
  }
}

class Brush {
 public:
  explicit Brush(Color color) : opacity_(color[3] * 256) {
    for (int i = 0; i < kBlock; ++i) pattern_[i] = uint8_t(color[i % 3] * 255 + 0.5);
  }

  void paint(uint8_t* rgb, int64_t pixels, double coverage) const {
    const uint16_t weight = uint16_t(coverage * opacity_ + 0.5), kept = 256 - weight;
    if (weight == 0) return;
    // Whole blocks of a repeated colour vectorise, which a loop over three channels does not.
    for (int64_t done = 0; done < 3 * pixels; done += kBlock) {
      uint8_t* block = rgb + done;
      const int n = int(std::min<int64_t>(3 * pixels - done, kBlock));
      for (int i = 0; i < n; ++i) block[i] = uint16_t(block[i] * kept + pattern_[i] * weight + 128) >> 8;
    }
  }

 private:
  static constexpr int kBlock = 192;
  uint8_t pattern_[kBlock];
  double opacity_;
};

bool in_dash(const std::vector<double>& dashes, double period, double travelled) {
  double left = std::fmod(travelled, period);
  size_t i = 0;
  while (i + 1 < dashes.size() && left >= dashes[i]) left -= dashes[i++];
  return i % 2 == 0;
}

}  // namespace

void fill(Canvas canvas, Rings rings, Color color) {
  const Brush brush(color);
  std::vector<std::pair<int64_t, double>> steps;  // From this column on, the winding changes by this much.
  sweep(segments_of(rings, true), 0, canvas.height, [&](int64_t y, const std::vector<Segment>& near) {
    steps.clear();
    for (const Segment& s : near) {
      const double turn = (s.y1 > s.y0 ? 1.0 : -1.0) / kSubrows;
      for (int subrow = 0; subrow < kSubrows; ++subrow) {
        const double level = y + (subrow + 0.5) / kSubrows;
        if (level < s.top() || level >= s.bottom()) continue;
        const double x = std::clamp(s.x_at(level), 0.0, double(canvas.width));
        const int64_t column = int64_t(x);
        steps.emplace_back(column, turn * (column + 1 - x));
        steps.emplace_back(std::min(column + 1, canvas.width), turn * (x - column));
      }
    }
    std::sort(steps.begin(), steps.end());
    double winding = 0;
    for (size_t i = 0; i + 1 < steps.size(); ++i) {
      winding += steps[i].second;
      brush.paint(canvas.rgb + 3 * (y * canvas.width + steps[i].first), steps[i + 1].first - steps[i].first,
                  std::min(std::abs(winding), 1.0));
    }
  });
}

void stroke(Canvas canvas, Rings rings, bool closed, double width, const std::vector<double>& dashes,
            Color color) {
  const Brush brush(color);
  const double reach = width / 2 + 0.5, period = std::accumulate(dashes.begin(), dashes.end(), 0.0);
  // Segments meet and cross. Taking each pixel's greatest coverage first keeps those places from darkening.
  std::vector<float> coverage(canvas.width);
  std::vector<int64_t> touched;
  sweep(segments_of(rings, closed), reach, canvas.height, [&](int64_t y, const std::vector<Segment>& near) {
    const double level = y + 0.5;
    for (const Segment& s : near) {
      const double dx = s.x1 - s.x0, dy = s.y1 - s.y0;
      const double inverse = s.length > 1e-9 ? 1 / (s.length * s.length) : 0;
      const double a = dy == 0 ? s.x0 : s.x_at(level - reach), b = dy == 0 ? s.x1 : s.x_at(level + reach);
      const int64_t end = floor_within(std::max(a, b) + reach + 0.5, canvas.width);
      for (int64_t x = floor_within(std::min(a, b) - reach + 0.5, canvas.width); x < end; ++x) {
        const double px = x + 0.5 - s.x0, py = level - s.y0;
        const double t = std::clamp((px * dx + py * dy) * inverse, 0.0, 1.0);
        const double ex = px - t * dx, ey = py - t * dy;
        const float covered = float(std::min({reach - std::sqrt(ex * ex + ey * ey), width, 1.0}));
        if (covered <= coverage[x]) continue;
        if (period > 0 && !in_dash(dashes, period, s.travelled + t * s.length)) continue;
        if (coverage[x] == 0) touched.push_back(x);
        coverage[x] = covered;
      }
    }
    for (const int64_t x : touched) {
      brush.paint(canvas.rgb + 3 * (y * canvas.width + x), 1, coverage[x]);
      coverage[x] = 0;
    }
    touched.clear();
  });
}

void stamp(Canvas canvas, const uint8_t* ink, int64_t left, int64_t top, int64_t height, int64_t width,
           Color color) {
  const Brush brush(color);
  const int64_t right = std::min(left + width, canvas.width), bottom = std::min(top + height, canvas.height);
  for (int64_t y = std::max<int64_t>(top, 0); y < bottom; ++y) {
    for (int64_t x = std::max<int64_t>(left, 0); x < right; ++x) {
      if (const uint8_t level = ink[(y - top) * width + x - left])
        brush.paint(canvas.rgb + 3 * (y * canvas.width + x), 1, level * (1.0f / 255));
    }
  }
}

}  // namespace toolkit::drawing
