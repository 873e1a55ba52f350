#include "ops/predictions/fusion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/boxes/rotated_iou.h"

namespace toolkit::predictions {
namespace {

using Bounds = std::array<double, 4>;

Bounds bounds_of(const double* box, int columns) {
  if (columns == 4) return {box[0], box[1], box[2], box[3]};
  const auto turned = RotatedBox::from(box);
  const double x = turned.reach_x(), y = turned.reach_y();
  return {box[0] - x, box[1] - y, box[0] + x, box[1] + y};
}

// One label's clusters, filed by the centres of their bounds, so that a box meets only those near it.
class Grid {
 public:
  struct Entry {
    Bounds bounds;
    int64_t cluster;
  };

  // Empties it for `count` boxes within `extent`.
  void reset(Bounds extent, int64_t count) {
    extent_ = extent;
    side_ = 1 + int64_t(std::sqrt(double(count)) / 6);
    cells_.resize(side_ * side_);
    for (auto& cell : cells_) cell.clear();
  }

  void add(Bounds bounds, int64_t cluster) { cell_of(bounds).push_back({bounds, cluster}); }

  void move(Bounds from, Bounds to, int64_t cluster) {
    auto& cell = cell_of(from);
    const auto is_it = [&](const Entry& entry) { return entry.cluster == cluster; };
    *std::find_if(cell.begin(), cell.end(), is_it) = cell.back();
    cell.pop_back();
    add(to, cluster);
  }

  // Calls visit(entry) for at least the clusters whose centres lie in `region`.
  template <class Visit>
  void search(Bounds region, Visit&& visit) const {
    const int64_t left = place(region[0], 0), right = place(region[2], 0), bottom = place(region[3], 1);
    for (int64_t y = place(region[1], 1); y <= bottom; ++y)
      for (int64_t x = left; x <= right; ++x)
        for (const Entry& entry : cells_[y * side_ + x]) visit(entry);
  }

 private:
  int64_t place(double value, int axis) const {
    const double at = (value - extent_[axis]) / (extent_[axis + 2] - extent_[axis]) * double(side_);
    return at > 0 ? int64_t(std::min(at, double(side_ - 1))) : 0;
  }

  std::vector<Entry>& cell_of(Bounds b) {
    return cells_[place((b[1] + b[3]) / 2, 1) * side_ + place((b[0] + b[2]) / 2, 0)];
  }

  Bounds extent_{};
  int64_t side_ = 1;
  std::vector<std::vector<Entry>> cells_;
};

// Where the centre of a box must lie for it to overlap the one within `own` by more than `threshold`.
Bounds reach_of(Bounds own, int columns, double threshold) {
  // A box that is more than half covered has its centre covered.
  if (threshold >= 0.5) return own;
  if (columns == 5 || !(threshold > 0)) return {-HUGE_VAL, -HUGE_VAL, HUGE_VAL, HUGE_VAL};
  // It is at most 1 / threshold times as wide, and that share of its width is covered.
  const double margin = 0.5 / threshold - 1, x = (own[2] - own[0]) * margin, y = (own[3] - own[1]) * margin;
  return {own[0] - x, own[1] - y, own[2] + x, own[3] + y};
}

// Of two boxes whose bounds are known to meet.
double overlap(const double* a, const double* b, int columns) {
  if (columns == 5) return rotated_iou(RotatedBox::from(a), RotatedBox::from(b));
  const double shared =
      (std::min(a[2], b[2]) - std::max(a[0], b[0])) * (std::min(a[3], b[3]) - std::max(a[1], b[1]));
  return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

// Moves `mean` towards `box` by `share`.
void blend(double* mean, const double* box, int columns, double share) {
  double own[5];
  std::copy_n(box, columns, own);
  if (columns == 5) {
    // A quarter turn with swapped sides is the same rectangle. Average the spelling nearest to the mean.
    const double quarters = std::round((own[4] - mean[4]) / 90);
    own[4] -= 90 * quarters;
    if (std::fmod(quarters, 2) != 0) std::swap(own[2], own[3]);
  }
  for (int c = 0; c < columns; ++c) mean[c] += (own[c] - mean[c]) * share;
}

}  // namespace

Clusters fuse(const double* boxes, int columns, const double* weights, const int64_t* labels, int64_t count,
              double threshold) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return labels[a] != labels[b] ? labels[a] < labels[b] : weights[a] > weights[b];
  });

  Clusters out;
  out.of_box.resize(count);
  // Rounding must not hide a cluster that is just over the threshold.
  const double lenient = std::max(0.999 * threshold, 0.0);
  Grid grid;
  std::vector<Bounds> filed;  // by cluster
  for (int64_t next = 0, label_end = 0; next < count; ++next) {
    const int64_t row = order[next], known = out.sizes.size();
    const double* box = boxes + row * columns;
    const Bounds own = bounds_of(box, columns);
    if (next == label_end) {
      Bounds extent = own;
      for (; label_end < count && labels[order[label_end]] == labels[row]; ++label_end) {
        const Bounds b = bounds_of(boxes + order[label_end] * columns, columns);
        extent = {std::min(extent[0], b[0]), std::min(extent[1], b[1]), std::max(extent[2], b[2]),
                  std::max(extent[3], b[3])};
      }
      grid.reset(extent, label_end - next);
    }
    const double area = columns == 5 ? box[2] * box[3] : (box[2] - box[0]) * (box[3] - box[1]);
    int64_t best = known;
    double most = threshold;
    grid.search(reach_of(own, columns, lenient), [&](const Grid::Entry& other) {
      const Bounds& b = other.bounds;
      const double across = std::min(own[2], b[2]) - std::max(own[0], b[0]);
      const double down = std::min(own[3], b[3]) - std::max(own[1], b[1]);
      if ((across + std::fabs(across)) / 2 * down <= lenient * area) return;
      const double iou = overlap(box, &out.boxes[other.cluster * columns], columns);
      const bool earlier_tie = iou == most && best != known && other.cluster < best;
      if (iou > most || earlier_tie) most = iou, best = other.cluster;
    });
    out.of_box[row] = best;
    if (best == known) {
      out.boxes.insert(out.boxes.end(), box, box + columns);
      out.weights.push_back(weights[row]);
      out.sizes.push_back(1);
      out.leaders.push_back(row);
      grid.add(filed.emplace_back(own), known);
      continue;
    }
    out.weights[best] += weights[row];
    out.sizes[best] += 1;
    double* mean = &out.boxes[best * columns];
    if (weights[row] > 0) blend(mean, box, columns, weights[row] / out.weights[best]);
    const Bounds moved = bounds_of(mean, columns);
    grid.move(filed[best], moved, best);
    filed[best] = moved;
  }
  return out;
}

}  // namespace toolkit::predictions
