// How alike a prediction and an object are, in [0, 1], for each kind of shape.
//
// A similarity serves one thread. For each image it is told to `start`, is given the objects by `add_object`,
// which numbers them from 0, and then one prediction at a time by `set_prediction`. A similarity is at most
// the area that the two shapes' bounds share, over `predicted_area`. `compare` may give 0 for any value below
// `floor`, which saves work.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "ops/boxes/convex.h"
#include "ops/boxes/rotated_iou.h"
#include "masks/rle.h"

namespace toolkit::scoring {

// The columns of ground truth or of predictions. A pointer is null where the table lacks that column.
struct Shapes {
  int64_t size;
  const int32_t *image, *category;
  const double *boxes, *areas, *scores, *rotated;
  const double* keypoints;
  const int64_t* keypoint_offsets;
  const double* vertices;
  const int64_t *part_offsets, *polygon_offsets;
  const char* counts;
  const int64_t* count_offsets;
  const int32_t* mask_sizes;

  bool has_rle(int64_t row) const { return counts && count_offsets[row + 1] > count_offsets[row]; }
  bool has_polygon(int64_t row) const { return polygon_offsets && polygon_offsets[row + 1] > polygon_offsets[row]; }
  RotatedBox rotated_box(int64_t row) const;  // upright in a table without rotated boxes
};

struct Rows {
  const int32_t *first, *last;
  const int32_t* begin() const { return first; }
  const int32_t* end() const { return last; }
};

// One image: its size, or zeros where that is unknown, and its rows in both tables, ascending.
struct Scene {
  int32_t image;
  int64_t height, width;
  Rows objects, predictions;
};

// Room for rounding, where a cheap upper bound is compared with the floor.
constexpr double kSlack = 1 + 1e-9;

struct Bounds {
  double left, top, right, bottom;
  static Bounds of(const double* box) { return {box[0], box[1], box[2] + box[0], box[3] + box[1]}; }
  // Not positive if they are apart.
  double shared_area(const Bounds& other) const {
    const double width = lesser(right, other.right) - greater(left, other.left);
    const double height = lesser(bottom, other.bottom) - greater(top, other.top);
    return lesser(width, height) * std::fabs(greater(width, height));
  }
};

constexpr Bounds kEverywhere{-1e150, -1e150, 1e150, 1e150};

// Any part of a crowd is a match for it, so its own area does not count.
inline double overlap_ratio(double shared, double predicted_area, double object_area, bool crowd) {
  return shared > 0 ? shared / (crowd ? predicted_area : predicted_area + object_area - shared) : 0;
}

class BoxSimilarity {
 public:
  BoxSimilarity(const Shapes& truth, const Shapes& predicted) : truth_(truth), predicted_(predicted) {}
  void start(const Scene&) { objects_.clear(); }
  Bounds add_object(int32_t row) { return Bounds::of(objects_.emplace_back(truth_.boxes + 4 * int64_t(row))); }
  Bounds set_prediction(int32_t row) { return Bounds::of(box_ = predicted_.boxes + 4 * int64_t(row)); }
  double predicted_area() const { return box_[2] * box_[3]; }
  double compare(int object, bool crowd, double) const {
    const double* other = objects_[object];
    const double shared = Bounds::of(box_).shared_area(Bounds::of(other));
    return overlap_ratio(shared, predicted_area(), other[2] * other[3], crowd);
  }

 private:
  const Shapes &truth_, &predicted_;
  std::vector<const double*> objects_;
  const double* box_ = nullptr;
};

class RotatedSimilarity {
 public:
  RotatedSimilarity(const Shapes& truth, const Shapes& predicted) : truth_(truth), predicted_(predicted) {}
  void start(const Scene&) { objects_.clear(); }
  Bounds add_object(int32_t row) { return bounds(objects_.emplace_back(truth_.rotated_box(row))); }
  Bounds set_prediction(int32_t row) { return bounds(box_ = predicted_.rotated_box(row)); }
  double predicted_area() const { return box_.area(); }
  double compare(int object, bool crowd, double floor) const;

 private:
  static Bounds bounds(const RotatedBox& box);

  const Shapes &truth_, &predicted_;
  std::vector<RotatedBox> objects_;
  RotatedBox box_{};
};

// The IoU of quadrilaterals, convex or not. A row has its polygon if that has four corners, or else its rotated box.
class QuadrilateralSimilarity {
 public:
  QuadrilateralSimilarity(const Shapes& truth, const Shapes& predicted) : truth_(truth), predicted_(predicted) {}
  void start(const Scene&) { objects_.clear(); }
  Bounds add_object(int32_t row) { return objects_.emplace_back(load(truth_, row)).bounds; }
  Bounds set_prediction(int32_t row) { return (shape_ = load(predicted_, row)).bounds; }
  double predicted_area() const { return shape_.area; }
  double compare(int object, bool crowd, double floor) const;

 private:
  struct Shape {
    Corners corners;  // in the order that makes the area positive, from the concave one if any
    bool convex;
    double area;
    Bounds bounds;
  };
  static Shape load(const Shapes& shapes, int64_t row);

  const Shapes &truth_, &predicted_;
  std::vector<Shape> objects_;
  Shape shape_{};
};

// Mask IoU. With a positive `band`, the lesser of that and the IoU of the masks' inner boundaries, which are
// `band` times the image's diagonal wide. A row without a mask stands for its box.
class MaskSimilarity {
 public:
  MaskSimilarity(const Shapes& truth, const Shapes& predicted, double band)
      : truth_(truth), predicted_(predicted), band_(band) {}
  void start(const Scene& scene);
  Bounds add_object(int32_t row);
  Bounds set_prediction(int32_t row);
  double predicted_area() const { return mask_.area; }
  double compare(int object, bool crowd, double floor);

 private:
  struct Mask {
    masks::Runs runs, boundary;  // the boundary is traced on first use
    double area, boundary_area;
    Bounds bounds;
  };
  void load(const Shapes& shapes, int64_t row, Mask& mask) const;
  void trace_boundary(Mask& mask);

  const Shapes &truth_, &predicted_;
  double band_;
  int64_t height_ = 0, width_ = 0;
  std::vector<Mask> objects_;  // never shrinks, so that their memory is reused
  size_t object_count_ = 0;
  Mask mask_;
  std::vector<int64_t> outline_, core_, spare_;
};

// Object keypoint similarity. Predictions have one point for each sigma, and objects as many or none.
class KeypointSimilarity {
 public:
  KeypointSimilarity(const Shapes& truth, const Shapes& predicted, const std::vector<double>& sigmas);
  void start(const Scene&) { objects_.clear(), labelled_.clear(); }
  Bounds add_object(int32_t row);
  Bounds set_prediction(int32_t row);
  double predicted_area() const { return 0; }
  double compare(int object, bool crowd, double floor);

 private:
  struct Point {
    double x, y;
    int64_t index;
  };
  struct Object {
    int64_t row;
    size_t first, count;  // in labelled_
  };

  const Shapes &truth_, &predicted_;
  std::vector<double> variances_, terms_;
  std::vector<Object> objects_;
  std::vector<Point> labelled_;
  const double* points_ = nullptr;
};

// Whatever `source` gives for an image: a matrix with a row for each prediction and a column for each object.
class GivenSimilarity {
 public:
  using Source = std::function<std::vector<double>(const Scene&)>;

  explicit GivenSimilarity(const Source& source) : source_(source) {}
  void start(const Scene& scene) {
    predictions_.assign(scene.predictions.begin(), scene.predictions.end());
    columns_ = scene.objects.end() - scene.objects.begin();
    if (columns_) matrix_ = source_(scene);
  }
  Bounds add_object(int32_t) { return kEverywhere; }
  Bounds set_prediction(int32_t row) {
    row_ = std::lower_bound(predictions_.begin(), predictions_.end(), row) - predictions_.begin();
    return kEverywhere;
  }
  double predicted_area() const { return 0; }
  double compare(int object, bool, double) const { return matrix_[row_ * columns_ + object]; }

 private:
  const Source& source_;
  std::vector<int32_t> predictions_;
  std::vector<double> matrix_;
  int64_t columns_ = 0, row_ = 0;
};

}  // namespace toolkit::scoring
