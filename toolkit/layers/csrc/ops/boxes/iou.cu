#include "ops/boxes/iou.h"
#include "ops/boxes/rotated_iou.h"
#include "common/gpu.cuh"

namespace toolkit::cuda {
namespace {

constexpr int kRows = 32, kColumns = 64, kThreads = 256, kBands = kThreads / kColumns;

__device__ bool near(const RotatedBox& a, const RotatedBox& b) {
  return fabs(b.x - a.x) <= a.reach_x() + b.reach_x() && fabs(b.y - a.y) <= a.reach_y() + b.reach_y();
}

// A block fills one tile of the matrix, and prepares each of the tile's boxes once.
template <class Shape, class T>
__global__ void __launch_bounds__(kThreads)
    measure_tiles(const T* first, int64_t n, const T* second, int64_t m, int numbers, Overlap kind, T* out) {
  __shared__ Shape rows[kRows], columns[kColumns];
  int64_t top = blockIdx.x;
  const int64_t left = split_off(top, ceil_div(m, kColumns)) * kColumns;
  top *= kRows;
  const int x = threadIdx.x % kColumns, band = threadIdx.x / kColumns;
  if (band == 0 && left + x < m) columns[x] = Shape::from(second + numbers * (left + x));
  if (band == 1 && x < kRows && top + x < n) rows[x] = Shape::from(first + numbers * (top + x));
  out += top * m + left;
  const int height = left + x < m ? int(lesser(n - top, int64_t(kRows))) : 0;

  if constexpr (std::is_same_v<Shape, RotatedBox>) {
    // Few pairs are near, but nearly every warp has one. Gathered, they keep all its threads busy.
    __shared__ uint16_t pairs[kRows * kColumns];
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for (int y = band; y < height; y += kBands) {
      if (near(rows[y], columns[x]))
        pairs[atomicAdd(&count, 1)] = uint16_t(y * kColumns + x);
      else
        out[y * m + x] = 0;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const int row = pairs[i] / kColumns, column = pairs[i] % kColumns;
      out[row * m + column] = T(rotated_iou(rows[row], columns[column]));
    }
  } else {
    __syncthreads();
    for (int y = band; y < height; y += kBands) out[y * m + x] = overlap(rows[y], columns[x], kind);
  }
}

int64_t tiles(int64_t n, int64_t m) { return ceil_div(n, kRows) * ceil_div(m, kColumns); }

}  // namespace

void box_overlap(Gpu gpu, Dtype dtype, const void* first, int64_t n, const void* second, int64_t m, Overlap kind,
                 void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, measure_tiles<Box<T>, T>, tiles(n, m), kThreads, (const T*)first, n, (const T*)second, m, 4, kind,
           (T*)out);
  });
}

void box_iou_rotated(Gpu gpu, Dtype dtype, const void* first, int64_t n, const void* second, int64_t m, void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, measure_tiles<RotatedBox, T>, tiles(n, m), kThreads, (const T*)first, n, (const T*)second, m, 5,
           Overlap::of_union, (T*)out);
  });
}

}  // namespace toolkit::cuda
