// ROIAlign and its gradient. Bins are contiguous (rois, channels, bins_y, bins_x); boxes are in Real<T>.
#pragma once

#include "common/device.h"
#include "ops/roi_align/roi.h"

namespace toolkit {

// For float and double, and forward also from flags to floats. Both write all of their output, and
// their results do not depend on the threads.
TOOLKIT_SIMD_DECLARE(void roi_align(Cpu, Dtype, RoiAlignShape, double scale, const void* rois, const void* map,
                                    void* bins);
                     void roi_align_backward(Cpu, Dtype, RoiAlignShape, double scale, const void* rois,
                                             const void* bins, void* map);)

namespace cuda {
// A box that names no image gives NaN, since raising an error would mean waiting for the GPU.
void roi_align(Gpu, Dtype, RoiAlignShape, double scale, const void* rois, const void* map, void* bins);
// Adds to `sums`: see with_sums in common/gpu.cuh.
void roi_align_backward(Gpu, Dtype, RoiAlignShape, double scale, const void* rois, const void* bins, void* sums,
                        const double* sum_scale);
}  // namespace cuda

}  // namespace toolkit
