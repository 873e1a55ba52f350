// The overlap of every box of one set with every box of another. All arrays are contiguous.
#pragma once

#include "ops/boxes/box.h"
#include "common/device.h"
#include "common/simd.h"

namespace toolkit {

// (n, 4) and (m, 4) to (n, m).
TOOLKIT_SIMD_DECLARE(void box_overlap(Cpu, Dtype, const void* first, int64_t n, const void* second, int64_t m,
                                      Overlap kind, void* out);)
// (n, 5) and (m, 5) to (n, m).
TOOLKIT_SIMD_DECLARE(void box_iou_rotated(Cpu, Dtype, const void* first, int64_t n, const void* second, int64_t m,
                                          void* out);)

namespace cuda {
void box_overlap(Gpu, Dtype, const void* first, int64_t n, const void* second, int64_t m, Overlap kind, void* out);
void box_iou_rotated(Gpu, Dtype, const void* first, int64_t n, const void* second, int64_t m, void* out);
}  // namespace cuda

}  // namespace toolkit
