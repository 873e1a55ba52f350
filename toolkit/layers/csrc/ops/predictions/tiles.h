// Tell which detections in overlapping views of an image are one object. See `merge_detections`.
#pragma once

#include <cstdint>
#include <vector>

namespace toolkit::predictions {

// All values are finite, and in the image's frame.
struct Sightings {
  int64_t count;
  int columns;  // of `boxes`: 4 corners, or 5 for a rotated box
  const double *boxes, *scores;
  const int64_t *classes, *views;
  int64_t view_count;
  const double* windows;  // (view_count, 4) corners
};

// Objects, best first. Object k has the shape of the detections parts[offsets[k]] to before parts[offsets[k + 1]].
struct Objects {
  std::vector<double> scores;
  std::vector<int64_t> parts, offsets;
};

Objects merge_views(const Sightings& found, double iou_threshold);

}  // namespace toolkit::predictions
