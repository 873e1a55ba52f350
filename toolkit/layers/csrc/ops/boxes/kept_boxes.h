// The boxes that NMS has kept, arranged so that a new one is compared with few of them, on the CPU.
//
// IoU > t is the same as shared area > share * (area + other area), where share = t / (1 + t). The core
// of a box is its upright bounds less that share of their length at each end. No more than that share
// of the box lies beyond a side of its core, so two boxes whose cores are apart cannot share enough.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "ops/boxes/nms.h"
#include "common/vector.h"

namespace toolkit::TOOLKIT_PATH {

// What rules out most pairs, for one box or a vector of them. `quota` is the box's share of its area.
template <class Shape, class V>
struct Sketch {
  Box<V> bounds;
  V quota;
};

// `along` is the direction of the longer side, divided by the length of the shorter.
template <class V>
struct Sketch<RotatedBox, V> {
  Box<V> bounds;
  V quota;
  Box<V> core;
  V along_x, along_y;
};

// Cuts one axis into cells about as wide as a core, so that a large scene costs no more per box than a small one.
struct Axis {
  double origin = 0, scale = 0;
  int cells = 1;

  // `span(i)` gives both ends of core i.
  template <class Span>
  Axis(size_t n, Span&& span) {
    if (n < 256) return;
    // Quantiles of a sample, so that a few stray boxes cannot stretch the grid.
    std::vector<double> starts;
    for (size_t i = 0; i < n; i += n / 32) starts.push_back(clamp(span(i).first, -1e300, 1e300));
    std::sort(starts.begin(), starts.end());
    const double extent = starts.end()[-2] - starts[1];
    // The mean, because a large box is entered in every cell that it touches.
    double sides = 0;
    for (size_t i = 0; i < n; ++i) sides += lesser(span(i).second - span(i).first, extent);
    cells = int(clamp(extent * n / sides, 1.0, std::sqrt(n / 32.0)));
    origin = starts[1], scale = cells / extent;
  }

  int cell(double position) const { return int(clamp((position - origin) * scale, 0.0, cells - 1.0)); }
};

template <class Shape>
class KeptBoxes {
 public:
  KeptBoxes(const std::vector<Shape>& shapes, double threshold)
      : shapes_(shapes),
        threshold_(threshold),
        // A little low, so that rounding never hides a pair from the exact test.
        share_(lesser(threshold, 1.0) / (1 + lesser(threshold, 1.0)) * (1 - 1e-9)),
        across_(shapes.size(), [&](size_t i) { return std::pair(core(shapes[i]).x1, core(shapes[i]).x2); }),
        down_(shapes.size(), [&](size_t i) { return std::pair(core(shapes[i]).y1, core(shapes[i]).y2); }),
        cells_(across_.cells * down_.cells) {
    blocks_.reserve(cells_.size() + shapes.size() / 8);
  }

  // Keeps box i and returns true, unless a kept one overlaps it by more than the threshold.
  bool offer(int64_t i) {
    const Shape& shape = shapes_[i];
    if (shape.area() == 0) return true;
    const Box<double> c = core(shape);
    const int left = across_.cell(c.x1), right = across_.cell(c.x2), top = down_.cell(c.y1), bottom = down_.cell(c.y2);
    const One own = sketch(shape);
    for (int y = top; y <= bottom; ++y)
      for (int x = left; x <= right; ++x)
        for (int64_t at = cells_[y * across_.cells + x].last; at >= 0; at = blocks_[at].previous)
          for (unsigned hits = candidates(blocks_[at], own); hits; hits &= hits - 1)
            if (iou(shapes_[blocks_[at].box[__builtin_ctz(hits)]], shape) > threshold_) return false;
    for (int y = top; y <= bottom; ++y)
      for (int x = left; x <= right; ++x) add(cells_[y * across_.cells + x], own, i);
    return true;
  }

 private:
  using V = Vector<double>;
  using One = Sketch<Shape, double>;
  static constexpr bool kRotated = std::is_same_v<Shape, RotatedBox>;
  static constexpr int kLanes = 16;

  // Some of the boxes whose cores touch one cell. Unused lanes are zeros, which share nothing.
  struct Block {
    Sketch<Shape, V> sketches[kLanes / kWidth<double>];
    int64_t box[kLanes], previous;
  };

  struct Cell {
    int64_t last = -1, size = 0;
  };

  Box<double> core(const Shape& shape) const {
    const Box<double> b = bounds_of(shape);
    // Cutting less than may be cut leaves room for the rounding of the bounds.
    const double cut = lesser(share_, 0.4), x = cut * (b.x2 - b.x1), y = cut * (b.y2 - b.y1);
    return {b.x1 + x, b.y1 + y, b.x2 - x, b.y2 - y};
  }

  One sketch(const Shape& s) const {
    if constexpr (kRotated) {
      const double thin = 0.5 / lesser(s.half_w, s.half_h);
      const bool wide = s.half_w > s.half_h;
      return {bounds_of(s), share_ * s.area(), core(s), (wide ? s.cos : s.sin) * thin, (wide ? -s.sin : s.cos) * thin};
    } else {
      return {s, share_ * s.area()};
    }
  }

  void add(Cell& cell, const One& own, int64_t box) {
    const int lane = int(cell.size++ % kLanes);
    if (lane == 0) blocks_.emplace_back().previous = cell.last, cell.last = blocks_.size() - 1;
    Block& block = blocks_[cell.last];
    char* column = (char*)&block.sketches[lane / kWidth<double>] + lane % kWidth<double> * sizeof(double);
    for (size_t k = 0; k < sizeof own / sizeof(double); ++k)
      memcpy(column + k * sizeof(V), (const char*)&own + k * sizeof(double), sizeof(double));
    block.box[lane] = box;
  }

  // A bit for each box of the block that may share enough with `own`.
  static unsigned candidates(const Block& block, const One& own) {
    unsigned bits = 0;
    for (int k = 0; k < kLanes / kWidth<double>; ++k) {
      const auto& kept = block.sketches[k];
      const V needed = kept.quota + own.quota;
      const auto [w, h] = common_sides(kept.bounds, own.bounds);
      unsigned hits = lanes_above(greater(w, V()) * h, needed);
      if constexpr (kRotated) {
        const auto [core_w, core_h] = common_sides(kept.core, own.core);
        // Two strips that cross share the product of their widths, over the sine of their angle.
        const V crossing = magnitude(kept.along_x * own.along_y - kept.along_y * own.along_x);
        hits &= ~(lanes_above(V(), lesser(core_w, core_h)) | lanes_above(crossing * needed, splat<V>(1.0)));
      }
      bits |= hits << k * kWidth<double>;
    }
    return bits;
  }

  // Negative where the two are apart.
  static std::array<V, 2> common_sides(const Box<V>& a, const Box<double>& b) {
    return {lesser(a.x2, splat<V>(b.x2)) - greater(a.x1, splat<V>(b.x1)),
            lesser(a.y2, splat<V>(b.y2)) - greater(a.y1, splat<V>(b.y1))};
  }

  const std::vector<Shape>& shapes_;
  const double threshold_, share_;
  const Axis across_, down_;
  std::vector<Cell> cells_;
  std::vector<Block> blocks_;
};

}  // namespace toolkit::TOOLKIT_PATH
