// Greedy non-maximum suppression of upright boxes (4 columns) or rotated ones (5).
#pragma once

#include "ops/boxes/box.h"
#include "ops/boxes/rotated_iou.h"
#include "common/device.h"

namespace toolkit {

// Every decision is taken on these, in doubles, so that it cannot depend on the type of the input.
TOOLKIT_HOST_DEVICE double iou(const Box<double>& a, const Box<double>& b) { return overlap(a, b, Overlap::of_union); }
TOOLKIT_HOST_DEVICE double iou(const RotatedBox& a, const RotatedBox& b) { return rotated_iou(a, b); }

TOOLKIT_HOST_DEVICE Box<double> bounds_of(const Box<double>& box) { return box; }
TOOLKIT_HOST_DEVICE Box<double> bounds_of(const RotatedBox& box) {
  // The last term covers the rounding of the sums below, for a small box far from the origin.
  const double x = box.reach_x() + ::fabs(box.x) * 0x1p-51, y = box.reach_y() + ::fabs(box.y) * 0x1p-51;
  return {box.x - x, box.y - y, box.x + x, box.y + y};
}

// Writes the indices of the kept boxes to `keep`, best first, and returns their number. Boxes meet only
// those with the same entry in `groups`, which may be null.
TOOLKIT_SIMD_DECLARE(int64_t nms(Cpu, Dtype box_type, const void* boxes, int columns, Dtype score_type,
                                 const void* scores, const int64_t* groups, int64_t n, double threshold,
                                 int64_t* keep);)

namespace cuda {
// The same, given the `order` of the boxes from best to worst. It waits for the stream.
int64_t nms(Gpu, Dtype box_type, const void* boxes, int columns, const int64_t* order, const int64_t* groups, int64_t n,
            double threshold, void* workspace, int64_t* keep);
int64_t nms_workspace_bytes(Gpu, int64_t n);
}  // namespace cuda

}  // namespace toolkit
