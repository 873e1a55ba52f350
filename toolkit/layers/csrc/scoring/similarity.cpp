#include "scoring/similarity.h"

#include <algorithm>
#include <cfloat>
#include <numeric>
#include <stdexcept>
#include <string>

#include "masks/polygon.h"

namespace toolkit::scoring {
namespace {

// The side of the canvas that polygons are drawn on, at most, when nothing gives the image's size.
constexpr double kLargestCanvas = 46000;

// Positions at which a mask switches on and off in turn, in column-major order.
using Edges = std::vector<int64_t>;

// The positions that are set, and that are also set `shift` positions earlier.
void intersect_shifted(const Edges& edges, int64_t shift, Edges& out) {
  out.resize(2 * edges.size() + 2);
  size_t count = 0;
  for (size_t a = 0, b = 0; a < edges.size() && b < edges.size();) {
    const int64_t own_end = edges[a + 1], shifted_end = edges[b + 1] + shift;
    out[count] = std::max(edges[a], edges[b] + shift), out[count + 1] = std::min(own_end, shifted_end);
    count += 2 * (out[count] < out[count + 1]);
    a += 2 * (own_end <= shifted_end), b += 2 * (shifted_end <= own_end);
  }
  out.resize(count);
}

// Erosion by a square of side 2 * radius + 1, with background beyond the image.
void erode(const Edges& edges, int64_t height, int64_t radius, Edges& out, Edges& spare) {
  out.clear();
  int64_t column_end = height;
  for (size_t i = 0; i < edges.size(); i += 2) {
    for (int64_t begin = edges[i]; begin < edges[i + 1]; begin = column_end) {
      while (column_end <= begin) column_end += height;
      const int64_t end = std::min(edges[i + 1], column_end);
      if (end - begin > 2 * radius) out.push_back(begin + radius), out.push_back(end - radius);
      if (end == edges[i + 1]) break;
    }
  }
  // Each pass doubles the number of neighbouring columns that must all be set.
  for (int64_t columns = 1; columns <= 2 * radius && !out.empty();) {
    const int64_t step = std::min(columns, 2 * radius + 1 - columns);
    intersect_shifted(out, step * height, spare);
    out.swap(spare);
    columns += step;
  }
  for (int64_t& edge : out) edge -= radius * height;
}

// Adds in NumPy's order, so that a similarity at a threshold falls on the same side as in pycocotools.
double pairwise_sum(const double* terms, size_t count) {
  if (count < 8) return std::accumulate(terms, terms + count, 0.0);
  if (count > 128) {
    const size_t half = count / 16 * 8;
    return pairwise_sum(terms, half) + pairwise_sum(terms + half, count - half);
  }
  double s[8] = {};
  const size_t whole = count / 8 * 8;
  for (size_t i = 0; i < whole; ++i) s[i % 8] += terms[i];
  return std::accumulate(terms + whole, terms + count,
                         ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7])));
}

}  // namespace

RotatedBox Shapes::rotated_box(int64_t row) const {
  if (rotated) return RotatedBox::from(rotated + 5 * row);
  const double* box = boxes + 4 * row;
  const double upright[5] = {box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3], 0};
  return RotatedBox::from(upright);
}

Bounds RotatedSimilarity::bounds(const RotatedBox& box) {
  return {box.x - box.reach_x(), box.y - box.reach_y(), box.x + box.reach_x(), box.y + box.reach_y()};
}

double RotatedSimilarity::compare(int object, bool crowd, double floor) const {
  const RotatedBox& other = objects_[object];
  const double most = std::min({box_.area(), other.area(), bounds(box_).shared_area(bounds(other))});
  if (overlap_ratio(most, box_.area(), other.area(), crowd) * kSlack < floor) return 0;
  return overlap_ratio(rotated_intersection(box_, other), box_.area(), other.area(), crowd);
}

void MaskSimilarity::start(const Scene& scene) {
  object_count_ = 0;
  height_ = scene.height, width_ = scene.width;
  if (height_ > 0 && width_ > 0) return;
  double right = 1, bottom = 1;
  for (const auto& [shapes, rows] : {std::pair(&truth_, scene.objects), std::pair(&predicted_, scene.predictions)}) {
    for (const int64_t row : rows) {
      if (shapes->has_rle(row)) {
        height_ = shapes->mask_sizes[2 * row], width_ = shapes->mask_sizes[2 * row + 1];
        return;
      }
      const Bounds box = Bounds::of(shapes->boxes + 4 * row);
      right = std::fmax(right, box.right), bottom = std::fmax(bottom, box.bottom);
    }
  }
  height_ = int64_t(std::fmin(bottom, kLargestCanvas)) + 2, width_ = int64_t(std::fmin(right, kLargestCanvas)) + 2;
}

void MaskSimilarity::load(const Shapes& shapes, int64_t row, Mask& mask) const {
  const auto fail = [&](const char* fault) {
    throw std::invalid_argument((&shapes == &truth_ ? "annotation " : "prediction ") + std::to_string(row) + fault);
  };
  if (!masks::valid_size(height_, width_)) fail(" is on an image with too many pixels for a mask.");
  if (shapes.has_polygon(row)) {
    const int64_t first = shapes.polygon_offsets[row], parts = shapes.polygon_offsets[row + 1] - first;
    masks::polygon_runs({shapes.vertices, shapes.part_offsets + first, parts}, height_, width_, mask.runs);
  } else if (shapes.has_rle(row)) {
    if (shapes.mask_sizes[2 * row] != height_ || shapes.mask_sizes[2 * row + 1] != width_)
      fail(" has a mask whose size is not its image's.");
    const int64_t first = shapes.count_offsets[row], length = shapes.count_offsets[row + 1] - first;
    if (!masks::decompress({shapes.counts + first, size_t(length)}, height_ * width_, mask.runs))
      fail(" has a malformed RLE.");
  } else {
    const Bounds b = Bounds::of(shapes.boxes + 4 * row);
    const double corners[8] = {b.left, b.top, b.left, b.bottom, b.right, b.bottom, b.right, b.top};
    if (!std::isfinite(b.right) || !std::isfinite(b.bottom)) fail(" has a box that is not finite.");
    const int64_t offsets[2] = {0, 8};
    masks::polygon_runs({corners, offsets, 1}, height_, width_, mask.runs);
  }
  const masks::Extent extent = masks::extent(mask.runs, height_);
  mask.area = double(extent.area), mask.bounds = Bounds::of(extent.box.data());
  mask.boundary.clear();
}

Bounds MaskSimilarity::add_object(int32_t row) {
  if (object_count_ == objects_.size()) objects_.emplace_back();
  load(truth_, row, objects_[object_count_]);
  return objects_[object_count_++].bounds;
}

Bounds MaskSimilarity::set_prediction(int32_t row) {
  load(predicted_, row, mask_);
  return mask_.bounds;
}

void MaskSimilarity::trace_boundary(Mask& mask) {
  if (!mask.boundary.empty()) return;
  outline_.clear();
  int64_t position = 0;
  for (size_t i = 0; i + 1 < mask.runs.size(); i += 2) {
    position += mask.runs[i];
    // Erosion needs whole runs, which an empty gap must not split.
    if (!outline_.empty() && outline_.back() == position) outline_.pop_back();
    else outline_.push_back(position);
    outline_.push_back(position += mask.runs[i + 1]);
  }
  const double diagonal = std::sqrt(double(height_ * height_ + width_ * width_));
  erode(outline_, height_, std::max<int64_t>(std::llrint(band_ * diagonal), 1), core_, spare_);
  // The core lies within the mask, so the boundary switches wherever either of them does.
  spare_.resize(outline_.size() + core_.size() + 1);
  *std::merge(outline_.begin(), outline_.end(), core_.begin(), core_.end(), spare_.begin()) = height_ * width_;
  mask.boundary.resize(spare_.size());
  std::adjacent_difference(spare_.begin(), spare_.end(), mask.boundary.begin());
  mask.boundary_area = double(masks::area(mask.boundary));
}

double MaskSimilarity::compare(int object, bool crowd, double floor) {
  Mask& other = objects_[object];
  const double most = std::min({mask_.area, other.area, mask_.bounds.shared_area(other.bounds)});
  if (overlap_ratio(most, mask_.area, other.area, crowd) < floor) return 0;
  const double shared = double(masks::intersection_area(mask_.runs, other.runs));
  const double iou = overlap_ratio(shared, mask_.area, other.area, crowd);
  if (band_ <= 0 || crowd || iou < floor || iou == 0) return iou;
  trace_boundary(mask_), trace_boundary(other);
  const double shared_boundary = double(masks::intersection_area(mask_.boundary, other.boundary));
  return std::min(iou, overlap_ratio(shared_boundary, mask_.boundary_area, other.boundary_area, false));
}

KeypointSimilarity::KeypointSimilarity(const Shapes& truth, const Shapes& predicted, const std::vector<double>& sigmas)
    : truth_(truth), predicted_(predicted), terms_(sigmas.size()) {
  for (const double sigma : sigmas) variances_.push_back((sigma * 2) * (sigma * 2));
}

Bounds KeypointSimilarity::add_object(int32_t row) {
  const size_t first = labelled_.size();
  const double* points = truth_.keypoints + truth_.keypoint_offsets[row];
  const int64_t count = (truth_.keypoint_offsets[row + 1] - truth_.keypoint_offsets[row]) / 3;
  for (int64_t i = 0; i < count; ++i)
    if (points[3 * i + 2] > 0) labelled_.push_back({points[3 * i], points[3 * i + 1], i});
  objects_.push_back({row, first, labelled_.size() - first});
  return kEverywhere;
}

Bounds KeypointSimilarity::set_prediction(int32_t row) {
  points_ = predicted_.keypoints + predicted_.keypoint_offsets[row];
  return kEverywhere;
}

double KeypointSimilarity::compare(int index, bool, double floor) {
  const Object& object = objects_[index];
  const double area = truth_.areas[object.row] + DBL_EPSILON;
  const size_t count = object.count ? object.count : variances_.size();
  if (object.count) {
    for (size_t i = 0; i < count; ++i) {
      const Point& point = labelled_[object.first + i];
      const double dx = points_[3 * point.index] - point.x, dy = points_[3 * point.index + 1] - point.y;
      terms_[i] = (dx * dx + dy * dy) / variances_[point.index];
    }
  } else {
    // With no labelled point, what counts is the distance from the box, widened by its own size.
    const double* box = truth_.boxes + 4 * object.row;
    const auto outside = [](double at, double start, double side) {
      return greater(start - side - at, 0.0) + greater(at - (start + side * 2), 0.0);
    };
    for (size_t i = 0; i < count; ++i) {
      const double dx = outside(points_[3 * i], box[0], box[2]), dy = outside(points_[3 * i + 1], box[1], box[3]);
      terms_[i] = (dx * dx + dy * dy) / variances_[i];
    }
  }
  // Most pairs are far apart, which exp(-e) <= 1 / (1 + e) shows without an exponential.
  double most = 0;
  for (size_t i = 0; i < count; ++i) most += 2 * area / (2 * area + terms_[i]);
  if (most * kSlack < floor * double(count)) return 0;
  for (size_t i = 0; i < count; ++i) terms_[i] = std::exp(-(terms_[i] / area / 2));
  return pairwise_sum(terms_.data(), count) / double(count);
}

}  // namespace toolkit::scoring
