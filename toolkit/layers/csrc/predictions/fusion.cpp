#include "predictions/fusion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "boxes/rotated_iou.h"

namespace toolkit::predictions {
namespace {

using Bounds = std::array<double, 4>;

Bounds bounds_of(const double* box, int columns) {
  if (columns == 4) return {box[0], box[1], box[2], box[3]};
  const auto turned = RotatedBox::from(box);
  const double x = turned.reach_x(), y = turned.reach_y();
  return {box[0] - x, box[1] - y, box[0] + x, box[1] + y};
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
  std::vector<Bounds> bounds;
  int64_t label_start = 0;
  for (const int64_t row : order) {
    const int64_t known = bounds.size();
    if (known && labels[out.leaders.back()] != labels[row]) label_start = known;
    const double* box = boxes + row * columns;
    const Bounds own = bounds_of(box, columns);
    int64_t best = known;
    double most = threshold;
    for (int64_t c = label_start; c < known; ++c) {
      const Bounds& other = bounds[c];
      // One branch for the four tests, since each alone is unpredictable and nearly all pairs fail one.
      if (!((own[0] < other[2]) & (other[0] < own[2]) & (own[1] < other[3]) & (other[1] < own[3]))) continue;
      const double iou = overlap(box, &out.boxes[c * columns], columns);
      if (iou > most) most = iou, best = c;
    }
    out.of_box[row] = best;
    if (best == known) {
      out.boxes.insert(out.boxes.end(), box, box + columns);
      out.weights.push_back(weights[row]);
      out.sizes.push_back(1);
      out.leaders.push_back(row);
      bounds.push_back(own);
      continue;
    }
    out.weights[best] += weights[row];
    out.sizes[best] += 1;
    double* mean = &out.boxes[best * columns];
    if (weights[row] > 0) blend(mean, box, columns, weights[row] / out.weights[best]);
    bounds[best] = bounds_of(mean, columns);
  }
  return out;
}

}  // namespace toolkit::predictions
