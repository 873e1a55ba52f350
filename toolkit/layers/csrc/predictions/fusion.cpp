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

// The area that `own` shares with each of `others` from `first` on, or a number of at most 0.
void measure_shared(Bounds own, const std::array<std::vector<double>, 4>& others, size_t first,
                    std::vector<double>& shared) {
  const auto low = [](double a, double b) { return a < b ? a : b; };
  const auto high = [](double a, double b) { return a > b ? a : b; };
  const double *left = others[0].data(), *top = others[1].data();
  const double *right = others[2].data(), *bottom = others[3].data();
  double* __restrict out = shared.data();
  for (size_t c = first, end = others[0].size(); c < end; ++c) {
    const double across = low(own[2], right[c]) - high(own[0], left[c]);
    out[c] = (across + std::fabs(across)) / 2 * (low(own[3], bottom[c]) - high(own[1], top[c]));
  }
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
  // Each side of the clusters' bounds in an array of its own, which lets the search vectorise.
  std::array<std::vector<double>, 4> bounds;
  std::vector<double> shared(count);
  int64_t label_start = 0;
  for (const int64_t row : order) {
    const int64_t known = out.sizes.size();
    if (known && labels[out.leaders.back()] != labels[row]) label_start = known;
    const double* box = boxes + row * columns;
    const Bounds own = bounds_of(box, columns);
    const double area = columns == 5 ? box[2] * box[3] : (box[2] - box[0]) * (box[3] - box[1]);
    const double least_shared = std::max(0.999 * threshold * area, 0.0);
    int64_t best = known;
    double most = threshold;
    measure_shared(own, bounds, label_start, shared);
    for (int64_t c = label_start; c < known; ++c) {
      if (shared[c] <= least_shared) continue;
      const double iou = overlap(box, &out.boxes[c * columns], columns);
      if (iou > most) most = iou, best = c;
    }
    out.of_box[row] = best;
    if (best == known) {
      out.boxes.insert(out.boxes.end(), box, box + columns);
      out.weights.push_back(weights[row]);
      out.sizes.push_back(1);
      out.leaders.push_back(row);
      for (int side = 0; side < 4; ++side) bounds[side].push_back(own[side]);
      continue;
    }
    out.weights[best] += weights[row];
    out.sizes[best] += 1;
    double* mean = &out.boxes[best * columns];
    if (weights[row] > 0) blend(mean, box, columns, weights[row] / out.weights[best]);
    const Bounds moved = bounds_of(mean, columns);
    for (int side = 0; side < 4; ++side) bounds[side][best] = moved[side];
  }
  return out;
}

}  // namespace toolkit::predictions
