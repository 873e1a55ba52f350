// Moves images between the planar and the channels-last layout.
#pragma once

#include "common/device.h"

namespace toolkit::cuda {

// (count, rows, columns) to (count, columns, rows), both contiguous.
void transpose(Gpu, Dtype, const void* in, int64_t count, int64_t rows, int64_t columns, void* out);

}  // namespace toolkit::cuda
